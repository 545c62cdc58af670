"""What the writer and the reader of recordings agree on.

A metadata record named "rtpf" comes first, with the `format` and a random name for the
`recording`, which its later parts share. Messages are in no chunks, so that a cut costs none
before it and the writer keeps no index in memory. MCAP then has no checksum for them, and each
carries its own in place of a sequence number.
"""

import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path

FORMAT = 1
NAME = "rtpf"
MOST_CHANNELS = 65_535  # MCAP numbers them in 16 bits


def checksum(topic_checksum: int, log_time: int, data: bytes) -> int:
    return zlib.crc32(data, topic_checksum) ^ log_time % 0xFFFF_FFFB


def parts(path: Path) -> Iterator[Path]:
    """flight.mcap, flight.2.mcap, flight.3.mcap and so on."""
    yield path
    yield from (path.with_suffix(f".{number}{path.suffix}") for number in count(2))
