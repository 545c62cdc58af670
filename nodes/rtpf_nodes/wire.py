"""The wire format: a UTF-8 topic, then a msgpack map."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import msgpack

from rtpf.errors import Refused

Fields: TypeAlias = dict[str, Any]
Message: TypeAlias = tuple[str, Fields]

LARGEST_MESSAGE = 1 << 20  # bytes
LONGEST_TOPIC = 256  # bytes


def decode(frames: Sequence[bytes]) -> Message:
    """Raises `Refused`."""
    if len(frames) != 2:
        raise Refused("frames", f"a message has two frames, not {len(frames)}")
    name, body = frames
    if len(name) > LONGEST_TOPIC or len(body) > LARGEST_MESSAGE:
        raise Refused("too_large", f"a topic of {len(name)} bytes with a body of {len(body)}")
    try:
        topic = name.decode()
    except UnicodeDecodeError:
        raise Refused("topic", "the topic is not UTF-8") from None
    try:
        fields = msgpack.unpackb(body)
    except (ValueError, TypeError, msgpack.UnpackException):
        raise Refused("not_msgpack", f"{topic!r} is not msgpack with string keys") from None
    if type(fields) is not dict:
        raise Refused("not_a_map", f"{topic!r} holds a {type(fields).__name__}, not a map")
    return topic, fields
