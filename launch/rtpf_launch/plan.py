"""Which nodes a rig has, and how they are connected."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rtpf_launch.rig import Rig
from rtpf_nodes.endpoints import checked, free_endpoints
from rtpf_nodes.errors import UsageError
from rtpf_nodes.node import SOURCES


@dataclass
class Planned:
    """A node, with the arguments of the `rtpf` command that runs it and who must listen to it."""

    name: str
    endpoint: str
    arguments: list[str] = field(default_factory=list)
    subscribers: set[str] = field(default_factory=set)


def plan(rig: Rig, changes: Sequence[str]) -> dict[str, Planned]:
    source = rig.source
    if not (source or rig.outside):
        raise UsageError(f"{rig.path.name} has no [simulator], [player] or filter.subscribe")
    wanted = (source, rig.model and "filter", rig.calibrator.sensors and "calibrator")
    names = [name for name in wanted if name]
    nodes = {
        name: Planned(name, checked(getattr(rig, name).publish or free))
        for name, free in zip(map(str, names), free_endpoints(len(names)), strict=True)
    }
    settings = [str(rig.path), *(f"--set={change}" for change in changes)]
    for name, node in nodes.items():
        if name == "player" and rig.player:
            log = rig.path.parent / rig.player.log
            node.arguments += ["play", str(log), f"--speed={rig.player.speed}"]
            node.arguments += ["--insecure"] * rig.insecure
            node.arguments += [f"--refitted={sensor}" for sensor in rig.calibrator.sensors]
        else:
            node.arguments += ["simulate" if name == "simulator" else name, *settings]
        node.arguments += [f"--publish={node.endpoint}", "--supervised"]
        if name in SOURCES:
            node.arguments.append("--wait-for=start")
            continue
        outside = rig.filter.subscribe if name == "filter" else rig.outside
        if name == "filter" and not (source or outside):
            raise rig.error("filter.subscribe", "the filter has no source")
        node.arguments += [f"--subscribe={each}" for each in outside]
        for other in nodes.values():
            if other is not node:
                other.subscribers.add(name)
                node.arguments.append(f"--subscribe={other.endpoint}")
                node.arguments += [f"--follow={other.name}"] * (other.name != "calibrator")
    return nodes
