"""Which calibrations the filter may use."""

from collections.abc import Collection

from rtpf import Calibration, Model
from rtpf_nodes import messages
from rtpf_nodes.wire import Fields


def usable(
    model: Model, ready_made: Collection[str], sensor: str, fields: Fields
) -> Calibration | None:
    """The sensors in `ready_made` are fitted by their kind, not by the model. Raises `Refused`."""
    calibration = messages.to_calibration(fields)
    if sensor not in ready_made:
        return calibration
    prior, std = model.priors.get(sensor), calibration.std
    if prior is None or set(prior.names) != set(calibration.names):
        return None
    # The fit began without the model's prior, and must first know as much.
    wider = any(std[name] > known for name, known in zip(prior.names, prior.std, strict=True))
    if wider and calibration.status != "converged":
        return None
    if prior.std.any():
        return calibration
    return messages.to_calibration(fields | {"cov": None, "std": None, "factors": None})
