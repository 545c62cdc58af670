"""Starting a model from calibrations that `rtpf calibrate` has saved."""

import copy
import itertools
from pathlib import Path

from rtpf import Calibration, Gaussian, Model, Refused
from rtpf.noise import Noise
from rtpf_nodes import messages
from rtpf_nodes.errors import UsageError
from rtpf_nodes.stored import CALIBRATION


def with_saved(model: Model, name: str, path: Path) -> Model:
    """A model whose sensor `name` has the saved calibration as its prior.

    As a prior it reaches the filter and the calibrator alike, and the calibrator refines it.
    """
    sensor, fields = copy.copy(model.sensor(name)), CALIBRATION.read(path)
    if (status := fields.get("status")) not in ("converged", "converging"):
        raise UsageError(f"{path} holds a fit with the status {status!r}, which is no start")
    prior = sensor.prior
    try:
        saved = messages.to_calibration(fields | {"version": 0})
        nominal = Calibration(0, sensor.nominal._asdict(), prior.cov)
        nominal.updated(saved)  # checks the names and the covariance
    except Refused as error:
        raise UsageError(f"{path} does not fit the sensor {name!r}: {error}") from None
    std = saved.std
    parts = dict(zip(prior.names, prior.parts, strict=True))
    parts |= {each: Gaussian(value, std[each]) for each, value in saved.value.items()}
    correlation = {
        (a, b): float(saved.cov[i, j]) / (std[a] * std[b])
        for (i, a), (j, b) in itertools.combinations(enumerate(saved.names), 2)
        if std[a] and std[b]
    }
    sensor.prior = Noise(parts, correlation, path.name)
    sensor.nominal = sensor.parameter_type._make(sensor.prior.mean.tolist())
    sensors = model.sensors | {name: sensor}
    twin = copy.copy(model)  # a subclass keeps what it has added
    Model.__init__(
        twin, model.state, model.motion, sensors, inputs=model.inputs, correlation=model.correlation
    )
    return twin
