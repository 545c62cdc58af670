"""What an operator does to a rig from outside it."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rtpf_launch.options import Json, Key, Trust, access_from
from rtpf_nodes.errors import UsageError


def keygen(
    name: Annotated[Path, Argument(metavar="NAME", help="Such as keys/bench.")],
) -> None:
    """Write a key pair: NAME.key to hand out, and NAME.key_secret to keep."""
    from rtpf_nodes import keys

    public, secret = keys.create(name)
    print(f"Wrote {public} to hand out, and {secret} to keep on this host.")


def send(
    target: Annotated[
        str, Argument(metavar="EP", help="Where the node publishes, or a rig that says so.")
    ],
    action: Annotated[
        str,
        Argument(
            metavar="ACTION",
            help="Filter: reset [NAME=VALUE NAME_std=VALUE ...], off SENSOR, on SENSOR. "
            "Calibrator: freeze, thaw or reset, each for all or for one SENSOR.",
        ),
    ],
    words: Annotated[list[str] | None, Argument(metavar="[SENSOR | NAME=VALUE...]")] = None,
    vehicle: Annotated[str, Option(help="By default, all of them.")] = "",
    node: Annotated[str | None, Option(help="By default, the one that is heard at EP.")] = None,
    timeout: Annotated[float, Option(min=0, help="Seconds to wait for the answer.")] = 10.0,
    key: Key = None,
    trust: Trust = None,
    as_json: Json = False,
) -> None:
    """Command a running node, and wait until it has obeyed."""
    from rtpf_launch.processes import Sockets, serve
    from rtpf_nodes.errors import NodeFailed, printable
    from rtpf_nodes.sending import command

    fields, access = _fields(action, words or []), access_from(key, trust=trust)
    if "://" not in target:
        from rtpf_launch.rig import load_rig

        rig = load_rig(target)
        calibrating = action in ("freeze", "thaw") or (action == "reset" and "sensor" in fields)
        node = node or ("calibrator" if calibrating else "filter")
        if node not in ("filter", "calibrator"):
            raise UsageError(f"a rig does not say where {node} publishes; give its endpoint")
        if not (target := getattr(rig, node).publish):
            raise rig.error(f"{node}.publish", "is not set; set it, or give the node's endpoint")
        access = access if key else rig.load_access()

    async def work(sockets: Sockets) -> None:
        answer.update(await command(sockets.requester(), target, node, vehicle, fields, timeout))

    answer: dict[str, Any] = {}
    serve(work, access=access)
    if not answer:
        raise NodeFailed("stopped before the node had answered")
    if as_json:
        print(json.dumps(answer))
    if not answer["ok"]:
        raise UsageError(f"{answer['node']} refused {action}: {answer['error']}")
    if not as_json:
        print(printable(f"{answer['node']}: {action}: done"))


def _fields(action: str, words: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"action": action}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or name == "sensor":
            if "sensor" in fields:
                raise UsageError(f"{word}: a command names one sensor at most")
            fields["sensor"] = text if equals else name
            continue
        try:
            numbers = [float(each) for each in text.strip("[]").split(",")]
        except ValueError:
            numbers = [math.nan]
        if not (name and all(map(math.isfinite, numbers))):
            raise UsageError(f"{word}: write NAME=NUMBER, with a finite number")
        part = fields.setdefault("std" if name.endswith("_std") else "state", {})
        part[name.removesuffix("_std")] = numbers if numbers[1:] else numbers[0]
    return fields
