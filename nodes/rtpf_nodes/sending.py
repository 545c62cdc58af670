"""The client's side of a command: sending it until the node acknowledges it."""

import contextlib
import secrets
import time
from typing import Any

from rtpf.errors import Refused
from rtpf_nodes import topics, wire
from rtpf_nodes.errors import NodeFailed, UsageError
from rtpf_nodes.node import SOURCES, Turns
from rtpf_nodes.transport import Requester
from rtpf_nodes.transport.publisher import LARGEST_REQUEST
from rtpf_nodes.wire import Fields

_REPEAT = 0.4  # s; a little under a heartbeat


async def command(
    requester: Requester,
    endpoint: str,
    node: str | None,
    vehicle: str,
    fields: Fields,
    timeout: float,
) -> Fields:
    """The acknowledgement: `node`, `id`, `action`, `ok` and, if not, `error`.

    It is sent only in answer to a status, so none is left queued for a node that starts later.
    """
    if "/" in vehicle or vehicle in topics.KINDS or not vehicle.isprintable():
        raise UsageError(f"{vehicle!r} cannot be a vehicle's name")
    if len(text := f"{vehicle}{fields}") > LARGEST_REQUEST // 4 or "\\udc" in text:
        raise UsageError("the command is too long, or is not UTF-8 text")
    fields = fields | {"id": secrets.token_hex(8)}
    requester.connect([endpoint], ["status/"])
    give_up, again, heard, turns = time.monotonic() + timeout, 0.0, False, Turns()
    while (left := give_up - time.monotonic()) > 0:
        await turns.take()
        if not (found := _status(await requester.within(min(left, _REPEAT)))):
            continue
        (name, status), heard = found, True
        if name != (node := node or name):
            raise UsageError(f"the node at {endpoint} is {name}, not {node}")
        if name in SOURCES:
            raise UsageError(f"the {name} at {endpoint} takes no commands")
        if answer := _answer(status, fields):
            return {"node": name, "id": fields["id"], "action": fields["action"]} | answer
        if time.monotonic() >= again:
            again = time.monotonic() + _REPEAT
            topic = topics.of(vehicle, f"command/{name}")
            requester.request(topic, fields | {"t": status.get("t", 0.0)})
    if heard:
        raise NodeFailed(f"{node} did not acknowledge within {timeout:g} s; it may yet obey")
    cause = ", since the handshake failed" if requester.tally.refused["handshake"] else ""
    raise NodeFailed(f"no node answered at {endpoint} within {timeout:g} s{cause}")


def _status(frames: list[bytes] | None) -> wire.Message | None:
    with contextlib.suppress(Refused):
        topic, fields = wire.decode(frames or [])
        return topic.removeprefix("status/"), fields
    return None


def _answer(status: Fields, sent: Fields) -> Fields | None:
    if sent["id"] in _listed(status, "denied"):
        why = "this client may only read; see access.operators and access.open_commands"
        return {"ok": False, "error": why}
    for each in _listed(status, "commands"):
        if type(each) is dict and each.get("id") == sent["id"]:
            ok = each.get("ok") is True
            return {"ok": True} if ok else {"ok": False, "error": str(each.get("error"))}
    return None


def _listed(status: Fields, key: str) -> list[Any]:
    return found if type(found := status.get(key)) is list else []
