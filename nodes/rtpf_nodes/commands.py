"""Operators' commands, and the acknowledgements that a node's status carries."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

from rtpf.errors import Refused
from rtpf_nodes.errors import printable
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields

Result = TypeVar("Result")

_KEPT = 8  # acknowledgements, for a client that missed the first


class Acknowledgements:
    def __init__(self) -> None:
        self.latest = deque[Fields](maxlen=_KEPT)

    def carry_out(
        self, obey: Callable[[str, Fields], Result], tally: Tally, topic: str, fields: Fields
    ) -> Result | None:
        """Returns what `obey` does. A `Refused` from it is acknowledged and raised again.

        A command whose `id` is among the latest has been carried out, and is sent again only
        because its acknowledgement was missed.
        """
        given = fields.get("id")
        identity = given if type(given) is int or (type(given) is str and len(given) < 80) else None
        action = printable(fields.get("action"))[:80]
        done = [(each["id"], each["action"]) for each in self.latest]
        if identity is not None and (identity, action) in done:
            return None
        self.latest.append(answer := {"id": identity, "action": action, "ok": True})
        try:
            result = obey(topic, fields)
        except Refused as error:
            answer |= {"ok": False, "error": printable(error)[:500]}
            raise
        tally.counts["commands"] += 1
        return result


def action_of(fields: Fields, known: tuple[str, ...]) -> str:
    """Raises `Refused`."""
    action = fields.get("action")
    if action not in known:
        raise Refused("unknown_command", f"'action' must be one of {list(known)}, not {action!r}")
    return str(action)
