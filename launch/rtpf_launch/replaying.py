"""Replaying a recording's journals, if the rig is the one that made them."""

import json
from collections.abc import Sequence
from pathlib import Path

from rtpf import Model
from rtpf_launch import assembly
from rtpf_launch.rig import Rig, load_rig
from rtpf_nodes import recording, topics
from rtpf_nodes.errors import UsageError
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.replay import Replay, Unrepeatable
from rtpf_nodes.offline import Collector
from rtpf_nodes.wire import Fields

_WITHOUT_EFFECT = {
    "deadline",
    "horizon",
    "position",
    "max_age",
    "rate",
    "state",
    "publish",
    "subscribe",
    "core",
}
_CARRIED_OVER = ("seed", "filter.", "calibrator.sensors", "calibrator.memory", "calibrator.drift")
_MOST_NODES = 256


def setup_of(rig: Rig, deadline: float | None) -> Fields:
    """What a journal says of the rig. A model that differs shows in the estimates' checksum."""
    exact = {"deadline": deadline, "most": rig.fleet.most}
    return exact | {"settings": _settings(rig), "changes": _carried_over(rig.changes)}


def _carried_over(changes: Sequence[str]) -> list[str]:
    ignored = tuple(f"filter.{key}" for key in _WITHOUT_EFFECT - {"position"})
    return [
        c
        for c in map(str.strip, changes)
        if c.startswith(_CARRIED_OVER) and not c.startswith(ignored)
    ]


def _settings(rig: Rig) -> dict[str, str]:
    """Defaults are left out, so that a new key does not outdate recordings."""
    tables = {
        "filter.": rig.filter.model_dump(exclude=_WITHOUT_EFFECT, exclude_defaults=True),
        "calibrator.": rig.calibrator.model_dump(
            include={"sensors", "memory", "drift"}, exclude_defaults=True
        ),
        "": rig.model_dump(include={"seed"}, exclude_defaults=True),
    }
    return {
        start + key: json.dumps(value, sort_keys=True, separators=(",", "="), default=str)
        for start, table in tables.items()
        for key, value in table.items()
    }


def replay(
    rig: Rig, model: Model, log: Path, deadline: float | None, collector: Collector
) -> dict[str, Fields]:
    """Returns each filter's counters: none if there is no journal. Raises `Unrepeatable`."""

    def build(setup: Fields) -> Filtering:
        if deadline is not None and deadline != setup["deadline"]:
            raise Unrepeatable("the deadline is another")
        recorded = _as_recorded(rig, setup)
        recorded.fleet.most = int(setup["most"])
        return assembly.build_filtering(recorded, model, setup["deadline"], collector)

    nodes: dict[str, Replay] = {}
    for _, topic, fields in recording.read(log):
        _, kind, name, _ = topics.parse(topic)
        if kind == "journal" and (name in nodes or len(nodes) < _MOST_NODES):
            nodes.setdefault(name, Replay(build)).take(fields)
        if kind in ("journal", "scene") or kind not in topics.RESULTS:
            collector.keep(topic, fields)
    counters = {}
    for name, node in nodes.items():
        if node.filtering:
            node.filtering.tally.counts["journal_gaps"] = node.gaps
            counters[name] = node.filtering.tally.fields()
    return counters


def _as_recorded(rig: Rig, setup: Fields) -> Rig:
    """The rig with the options that the recorded run was given, under those given now."""
    try:
        recorded = load_rig(str(rig.path), [*_carried_over(setup["changes"]), *rig.changes])
    except UsageError as error:
        raise Unrepeatable(f"its options do not fit ({error})") from None
    own, now, then = _settings(rig), _settings(recorded), setup["settings"]
    for key in sorted(now.keys() | then.keys()):
        # A colon names Python, which no recording may have run.
        if now.get(key) != then.get(key) or (now[key] != own.get(key) and ":" in now[key]):
            raise Unrepeatable(f"{key} is not as it was")
    return recorded
