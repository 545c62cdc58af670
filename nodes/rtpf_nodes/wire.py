"""The wire format: a UTF-8 topic, then a msgpack map."""

import gc
from collections.abc import Sequence
from typing import Any, TypeAlias

import msgpack

from rtpf.errors import Refused

Fields: TypeAlias = dict[str, Any]
Message: TypeAlias = tuple[str, Fields]

LARGEST_MESSAGE = 1 << 20  # bytes
LONGEST_TOPIC = 256  # bytes
DEEPEST = 32  # maps and lists around a value
_CHECKED_FIRST = 1 << 12  # bytes


def decode(frames: Sequence[bytes]) -> Message:
    """Raises `Refused`. A msgpack timestamp becomes seconds, and any other extension nil."""
    if len(frames) != 2:
        raise Refused("frames", f"a message has two frames, not {'more' if frames[2:] else 'one'}")
    name, body = frames
    if len(name) > LONGEST_TOPIC or len(body) > LARGEST_MESSAGE:
        limits = f"a topic may have {LONGEST_TOPIC} bytes and a body {LARGEST_MESSAGE}"
        raise Refused("too_large", limits)
    try:
        topic = name.decode()
    except UnicodeDecodeError:
        raise Refused("topic", "the topic is not UTF-8") from None
    try:
        if len(body) > _CHECKED_FIRST:
            _check_whole(body)
        fields = msgpack.unpackb(body, timestamp=1, ext_hook=_missing)
        if type(fields) is not dict:
            raise Refused("not_a_map", f"{topic!r} holds a {type(fields).__name__}, not a map")
        "".join(fields)  # msgpack lets bytes be keys
    except Refused:
        raise
    except msgpack.StackError:
        raise _too_deep(topic) from None
    except (ValueError, TypeError, msgpack.UnpackException):
        found = "JSON, not msgpack" if body.startswith(b'{"') else "not msgpack with string keys"
        raise Refused("not_msgpack", f"{topic!r} is {found}") from None
    # The collector lists what maps and lists hold, a level at a time and at the speed of C.
    level, depth = gc.get_referents(fields), 1
    while level := gc.get_referents(*level):
        if (depth := depth + 1) > DEEPEST:
            raise _too_deep(topic)
    return topic, fields


def _check_whole(body: bytes) -> None:
    """Unpacking makes room for all that each list claims to hold, which can take gigabytes."""
    unpacker = msgpack.Unpacker(read_size=len(body), max_buffer_size=len(body))
    unpacker.feed(body)
    unpacker.skip()


def _missing(code: int, content: bytes) -> None:
    return None


def _too_deep(topic: str) -> Refused:
    return Refused("too_deep", f"{topic!r} has maps and lists nested more than {DEEPEST} deep")
