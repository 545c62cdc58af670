"""The library's results as the fields of messages, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from rtpf.calibration.result import Calibration, matrix
from rtpf.errors import Refused
from rtpf.fields import number, required
from rtpf_nodes.wire import Fields

if TYPE_CHECKING:
    from rtpf import Estimate, Model
    from rtpf.innovation import Innovation, Sampled


def from_estimate(estimate: Estimate) -> Fields:
    state, std, mc_error, cov = estimate.plain()
    return {
        "t": estimate.t,
        "state": state,
        "std": std,
        "names": estimate.names,
        "cov": cov,
        "n": estimate.n,
        "ess": estimate.ess,
        "stop": estimate.stop,
        "quality": estimate.quality,
        "mc_error": mc_error,
        "health": int(estimate.health),
        "calibration": estimate.calibration,
    }


def from_calibration(calibration: Calibration, t: float) -> Fields:
    return {
        "t": t,
        "version": calibration.version,
        "value": calibration.value,
        "std": calibration.std,
        "names": calibration.names,
        "cov": calibration.cov.tolist(),
        "status": calibration.status,
        "unobserved": calibration.unobserved,
        "advice": calibration.advice,
        "details": calibration.details,
        "factors": None if calibration.factors is None else calibration.factors.tolist(),
    }


def to_calibration(fields: Fields) -> Calibration:
    """`cov` is in the order of `names`, else of `value`. Without it, `std` gives the errors."""
    value, names, cov = fields.get("value"), fields.get("names"), fields.get("cov")
    std = fields.get("std") or {}
    if not isinstance(value, Mapping) or not isinstance(std, Mapping):
        raise Refused("missing_field", "'value' and 'std' must be maps by parameter")
    if names is not None:
        if not isinstance(names, list | tuple) or sorted(map(repr, names)) != sorted(
            map(repr, value)
        ):
            raise Refused("unknown_parameter", "'names' must list the keys of 'value'")
        value = {name: value[name] for name in names}
    if cov is None or not value:
        stds = np.array([number(std.get(name, 0.0), "std") for name in value])
        cov = np.diag(stds * np.abs(stds))
    version, status = int(required(fields, "version")), str(fields.get("status") or "converged")
    details = given if isinstance(given := fields.get("details"), Mapping) else None
    return Calibration(version, value, cov, status, fields.get("factors"), details=details)


def from_innovation(innovation: Innovation) -> Fields:
    fields = {
        "t": innovation.t,
        "sensor": innovation.sensor,
        "residual": dict(zip(innovation.channels, innovation.residual.tolist(), strict=True)),
        "names": innovation.channels,
        "cov": innovation.cov.tolist(),
        "ratio": innovation.ratio,
        "fused": innovation.fused,
        "version": innovation.version,
        "parameters": innovation.parameters.tolist(),
    }
    if innovation.sensitivity is not None:
        fields["sensitivity"] = innovation.sensitivity.tolist()
    if innovation.sampled:
        readings, mean, cov = innovation.sampled
        fields["sampled"] = {"readings": readings, "mean": mean.tolist(), "cov": cov.tolist()}
    return fields


def to_innovation(fields: Fields, model: Model) -> Innovation:
    from rtpf.innovation import Innovation  # it loads Numba, which `rtpf calibrate` does without

    residual = fields.get("residual")
    if not isinstance(residual, Mapping) or not residual:
        raise Refused("missing_field", "'residual' must be a map by channel")
    rows, columns = len(residual), sum(len(prior.names) for prior in model.priors.values())
    settled = fields.get("sensitivity") is not None
    model.sensor(sensor := str(fields.get("sensor")))
    return Innovation(
        t=required(fields, "t"),
        sensor=sensor,
        channels=tuple(residual),
        residual=np.array([number(value, name) for name, value in residual.items()]),
        cov=matrix(fields.get("cov"), "cov", rows, rows),
        ratio=0.0,
        fused=fields.get("fused") is True,
        version=int(required(fields, "version")),
        parameters=matrix(fields.get("parameters"), "parameters", columns),
        sensitivity=matrix(fields.get("sensitivity"), "sensitivity", rows, columns)
        if settled
        else None,
        sampled=_to_sampled(fields.get("sampled"), model),
    )


def _to_sampled(fields: object, model: Model) -> Sampled | None:
    from rtpf.innovation import Sampled

    if not isinstance(fields, dict):
        return None
    size = sum(int(np.count_nonzero(prior.std)) for prior in model.priors.values())
    mean, cov = (
        matrix(fields.get("mean"), "mean", size),
        matrix(fields.get("cov"), "cov", size, size),
    )
    return Sampled(int(required(fields, "readings")), mean, cov)
