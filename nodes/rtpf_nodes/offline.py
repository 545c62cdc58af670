"""A log through the filter and the calibrators, with no sockets."""

from collections.abc import Iterable

from rtpf import ModelError, Refused
from rtpf_nodes import messages
from rtpf_nodes.calibrator.fleet import Calibrators
from rtpf_nodes.filtering import Filtering
from rtpf_nodes.results import Results
from rtpf_nodes.wire import Fields


def run_offline(
    lines: Iterable[tuple[int, str, Fields]],
    source: str,
    filtering: Filtering | None,
    calibrating: Calibrators,
    results: Results,
) -> None:
    """Each calibration reaches the filter before the next message, so a seed fixes the result."""
    changed = calibrating.all()  # they may have been resumed
    for number, topic, fields in lines:
        if filtering:
            _pass_on(changed, filtering, calibrating)
        changed = []
        if topic == "command/calibrator":
            try:
                changed = calibrating.obey(topic, fields)
                calibrating.tally.counts["commands"] += 1
            except Refused as error:
                calibrating.tally.refuse(error, f"{source} line {number}")
            continue
        try:
            if filtering:
                changed = _filter(topic, fields, filtering, calibrating, results)
        except (Refused, ModelError) as error:
            assert filtering is not None
            filtering.tally.refuse(error, f"{source} line {number}")
        try:
            if calibrating.wants(topic):
                changed = [*changed, *calibrating.take(topic, fields)]
        except Refused as error:
            calibrating.tally.refuse(error, f"{source} line {number}")
    calibrating.settle()
    for topic in calibrating.all():
        results.take(topic, calibrating.fields(topic))


def _pass_on(changed: Iterable[str], filtering: Filtering, calibrating: Calibrators) -> None:
    for topic in changed:
        try:
            filtering.calibrate(topic.partition("/")[2], calibrating.calibration(topic))
        except Refused as error:
            filtering.tally.refuse(error, topic)


def _filter(
    topic: str, fields: Fields, filtering: Filtering, calibrating: Calibrators, results: Results
) -> list[str]:
    """Returns the sensors whose calibrations the filter's innovation has changed."""
    kind, _, name = topic.partition("/")
    if topic.startswith(filtering.TOPICS):
        if estimate := filtering.take_whole(topic, fields):
            results.take("estimate", messages.from_estimate(estimate))
        wanted = kind == "meas" and f"innovation/{name}" in calibrating.topics
        if wanted and (innovation := filtering.pf.innovation()):
            return calibrating.take_innovation(f"innovation/{name}", innovation)
    elif topic == "truth":
        results.take(topic, fields)
    elif topic not in calibrating.topics:
        raise Refused("unknown_topic", f"{topic!r} is not meas/<sensor>, input/<name> or truth")
    return []
