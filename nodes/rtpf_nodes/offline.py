"""A log through the filter and the calibrators, with no sockets."""

from collections.abc import Iterable

from rtpf import ModelError, Refused
from rtpf_nodes import messages
from rtpf_nodes.calibrating import Calibrating
from rtpf_nodes.filtering import Filtering
from rtpf_nodes.results import Results
from rtpf_nodes.wire import Fields


def run_offline(
    lines: Iterable[tuple[int, str, Fields]],
    source: str,
    filtering: Filtering,
    calibrating: Calibrating,
    results: Results,
) -> None:
    """Each calibration reaches the filter before the next message, so a seed fixes the result."""
    for number, topic, fields in lines:
        try:
            _take(topic, fields, filtering, calibrating, results)
        except (Refused, ModelError) as error:
            filtering.tally.refuse(error, f"{source} line {number}")
    for sensor in calibrating.sensors:
        results.take(f"calibration/{sensor}", calibrating.fields(sensor))


def _take(
    topic: str, fields: Fields, filtering: Filtering, calibrating: Calibrating, results: Results
) -> None:
    kind, _, name = topic.partition("/")
    changed = False
    if topic.startswith(filtering.TOPICS):
        if estimate := filtering.take_whole(topic, fields):
            results.take("estimate", messages.from_estimate(estimate))
        wanted = kind == "meas" and f"innovation/{name}" in calibrating.topics
        if wanted and (innovation := filtering.pf.innovation()):
            changed = calibrating.take_innovation(name, innovation)
    elif topic == "truth":
        results.take(topic, fields)
    else:
        raise Refused("unknown_topic", f"{topic!r} is not meas/<sensor>, input/<name> or truth")
    if topic in calibrating.topics:
        changed = calibrating.take(topic, fields)
    for sensor in calibrating.sensors if changed else ():
        filtering.pf.calibrate(sensor, calibrating.calibrator.calibrations[sensor])
