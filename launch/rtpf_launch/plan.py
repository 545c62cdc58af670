"""Which nodes a rig has, and how they are connected."""

import itertools
import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rtpf_launch.listener import Bookmark
from rtpf_launch.options import path_change
from rtpf_launch.rig import Rig
from rtpf_nodes import topics
from rtpf_nodes.endpoints import checked, free_endpoints
from rtpf_nodes.errors import UsageError
from rtpf_nodes.node import FEEDER, SOURCES
from rtpf_nodes.sources.formats import reader_of

_TAKEN = (*SOURCES, FEEDER, "calibrator", "relay", "recorder", "supervisor", "start")


@dataclass
class Planned:
    """A node, with the arguments of the `rtpf` command that runs it and who must listen to it."""

    name: str
    kind: str
    endpoint: str
    arguments: list[str] = field(default_factory=list)
    subscribers: set[str] = field(default_factory=set)

    def command(self, life: int, bookmark: Bookmark, folder: Path) -> list[str]:
        """The arguments for a life, counted from 0.

        No stamp would tell a source where to go on, since stamps repeat, and a simulator would
        take as long to get there as it has computed so far.
        """
        if life and self.kind == "recorder":
            return [*self.arguments, "--resume"]
        if life and self.kind in ("player", "source"):
            return [*self.arguments, f"--skip={bookmark.position}"]
        if life and self.kind == "simulator":
            (file := folder / "truths.json").write_text(json.dumps(bookmark.truths))
            return [*self.arguments, f"--truths={file}", f"--skip={bookmark.since_truth}"]
        return self.arguments


def plan(
    rig: Rig, changes: Sequence[str], folder: Path, recording: Path | None
) -> dict[str, Planned]:
    """State files that the rig does not name are put in `folder`."""
    if not (rig.sender or rig.outside):
        raise UsageError(
            f"{rig.path.name} has no [simulator], [source], [player] or filter.subscribe"
        )
    if rig.model and not (rig.sender or rig.filter.subscribe):
        raise rig.error("filter.subscribe", "the filter has no source")
    kinds = {rig.sender: rig.sender} if rig.sender else {}
    kinds |= dict.fromkeys(filter_names(rig), "filter")
    kinds |= {"calibrator": "calibrator"} if rig.calibrator.sensors else {}
    kinds |= {"relay": "relay"} if rig.output else {}
    kinds |= {"recorder": "recorder"} if recording else {}
    given = {kind: getattr(rig, kind).publish for kind in kinds.values()}
    nodes = {
        name: Planned(name, kind, checked(given.pop(kind, None) or free))
        for (name, kind), free in zip(kinds.items(), free_endpoints(len(kinds)), strict=True)
    }
    settings = [str(rig.path), *(f"--set={change}" for change in changes)]
    for node in nodes.values():
        if node.kind in SOURCES:
            node.arguments += [*_source(rig, settings, folder), "--wait-for=start"]
            if getattr(rig, node.kind).lockstep:
                if not rig.model:
                    raise rig.error(f"{node.kind}.lockstep", "there is no filter to wait for")
                node.arguments += [f"--lockstep={nodes[n].endpoint}" for n in filter_names(rig)]
        elif node.kind == "recorder" and recording:
            node.arguments += ["record", *rig.outside, f"--output={recording}"]
            node.arguments += _without_rig(rig, rig.recorder.core)
        elif node.kind == "relay":
            node.arguments += ["relay", *settings]
        else:
            node.arguments += _estimator(rig, node, settings, folder)
        node.arguments += [f"--publish={node.endpoint}", "--supervised"]
        if node.kind != "relay" and not rig.sender and len(set(rig.outside)) == 1:
            node.arguments.append(f"--follow={FEEDER}")
        for other in nodes.values():
            if _listens(node.kind, other.kind):
                other.subscribers.add(node.name)
                node.arguments.append(f"--subscribe={other.endpoint}")
                if (node.kind, other.kind) != ("filter", "calibrator"):
                    node.arguments.append(f"--follow={other.name}")
    return nodes


def _listens(kind: str, to: str) -> bool:
    if kind == "relay":
        return to == "filter"
    return kind not in SOURCES and to not in (kind, "relay", "recorder")


def _source(rig: Rig, settings: list[str], folder: Path) -> list[str]:
    if rig.player:
        arguments = ["play", str(rig.path.parent / rig.player.log), f"--speed={rig.player.speed}"]
        arguments += _without_rig(rig, rig.player.core)
        arguments += [f"--seed={rig.seed or 0}", *(f"--inject={f}" for f in rig.player.inject)]
        if reader_of(Path(rig.player.log)):
            arguments += ["--rig", *settings]
        return arguments + [f"--refitted={sensor}" for sensor in rig.calibrator.sensors]
    table = rig.source or rig.simulator
    assert table is not None
    command = ["source", f"--memory={folder / 'source.json'}"] if rig.source else ["simulate"]
    # A restarted simulator must draw the same parameters.
    unseeded = table.seed is None and rig.seed is None
    return [*command, *settings, *[f"--seed={secrets.randbits(63)}"] * unseeded]


def _without_rig(rig: Rig, core: int | None) -> list[str]:
    return rig.load_access().arguments() + [f"--core={core}"] * (core is not None)


def _estimator(rig: Rig, node: Planned, settings: list[str], folder: Path) -> list[str]:
    named = getattr(rig, node.kind).state
    state = rig.path.parent / named if named else folder / f"{node.kind}.state"
    arguments = [node.kind, *settings]
    if node.kind == "filter" and rig.fleet.split:
        state = state.with_stem(f"{state.stem}.{node.name}")
        arguments.append(f"--name={node.name}")
        if rig.filter.core is not None:  # on one core, a split would gain nothing
            arguments.append(f"--core={rig.filter.core + [*rig.fleet.split].index(node.name)}")
    arguments += [f"--set={change}" for change in path_change(f"{node.kind}.state", state)]
    outside = rig.filter.subscribe if node.kind == "filter" else rig.outside
    return arguments + [f"--subscribe={each}" for each in outside]


def filter_names(rig: Rig) -> list[str]:
    split = rig.fleet.split
    if not (rig.model and split):
        return ["filter"] if rig.model else []
    for name, patterns in split.items():
        if not re.fullmatch(r"\w[\w-]{0,63}", name, re.ASCII) or name in _TAKEN:
            problem = f"should be up to 64 letters, digits, _ or -, and none of {list(_TAKEN)}"
            raise rig.error("fleet.split", f"the name {name!r} {problem}")
        for pattern in patterns:
            if not pattern or not re.fullmatch(r"[^/*]*\*?", pattern):
                problem = f"{pattern!r} is neither a vehicle's name nor its start and a *"
                raise rig.error(f"fleet.split.{name}", problem)
    if len({name.lower() for name in split}) < len(split):
        raise rig.error("fleet.split", "two names differ only in case, so their files may be one")
    for (one, these), (other, those) in itertools.combinations(split.items(), 2):
        for pair in itertools.product(these, those):
            first, second = sorted(topics.prefixes(pair))
            if second.startswith(first):
                problem = f"{pair[0]!r} of {one} and {pair[1]!r} of {other} overlap"
                raise rig.error("fleet.split", problem)
    return list(split)
