"""Operators' commands, and the acknowledgements that a node's status carries."""

from collections import deque
from collections.abc import Callable

from rtpf.errors import Refused
from rtpf_nodes.errors import printable
from rtpf_nodes.wire import Fields

_KEPT = 8  # acknowledgements, for a client that missed the first


class Acknowledgements:
    def __init__(self) -> None:
        self.latest = deque[Fields](maxlen=_KEPT)

    def carry_out(self, fields: Fields, obey: Callable[[], object]) -> bool:
        """Returns whether it was new. A `Refused` from `obey` is acknowledged and raised again.

        A command whose `id` is among the latest has been carried out, and is sent again only
        because its acknowledgement was missed.
        """
        given = fields.get("id")
        identity = given if type(given) is int or (type(given) is str and len(given) < 80) else None
        action = printable(fields.get("action"))[:80]
        done = [(each["id"], each["action"]) for each in self.latest]
        if identity is not None and (identity, action) in done:
            return False
        self.latest.append(answer := {"id": identity, "action": action, "ok": True})
        try:
            obey()
        except Refused as error:
            answer |= {"ok": False, "error": printable(error)[:500]}
            raise
        return True


def action_of(fields: Fields, known: tuple[str, ...]) -> str:
    """Raises `Refused`."""
    action = fields.get("action")
    if action not in known:
        raise Refused("unknown_command", f"'action' must be one of {list(known)}, not {action!r}")
    return str(action)
