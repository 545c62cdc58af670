"""When a source that was told to wait for nobody in particular may start."""

import asyncio
import contextlib
from collections.abc import Callable

from rtpf_nodes.transport import ONLOOKER, Publisher

RECORDER = "recorder"
_SETTLE = 0.1  # s without a new subscription, after which a stranger has made all of its own
_ALONE = 3.0  # s after which a recorder that listens to nothing else is taken to be all there is


async def await_audience(
    publisher: Publisher, first_topic: str, say: Callable[[str], None]
) -> None:
    """Wait for a subscriber to the stream. A recorder or a page is none: they start first."""

    def present() -> bool:
        if publisher.marks("hold"):  # a launch has nodes that are not ready yet
            return False
        prefixes, nodes = publisher.prefixes, publisher.marks("node")
        if nodes == {RECORDER}:
            prefixes = prefixes - {prefix.encode() for prefix in publisher.marks("records")}
        if publisher.marks(ONLOOKER):
            prefixes = {each for each in prefixes if not each.endswith((b"truth", b"calibration/"))}
        return (
            bool(nodes - {RECORDER, "calibrator"})  # a filter, by any name
            or first_topic.encode().startswith(tuple(prefixes))
            or any(prefix.startswith((b"meas", b"input")) for prefix in prefixes)
        )

    while True:
        await publisher.until(lambda: present() or RECORDER in publisher.marks("node"))
        known: set[bytes] = set()
        while known != publisher.prefixes:
            known = set(publisher.prefixes)
            await asyncio.sleep(_SETTLE)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ALONE):
                await publisher.until(present)
        if present():
            if known == publisher.prefixes:
                return
        elif publisher.marks("hold"):
            await publisher.until(lambda: not publisher.marks("hold"))
        elif RECORDER in publisher.marks("alone"):
            say("starts with only a recorder listening; --wait-for filter would wait for a filter")
            return
        elif RECORDER in publisher.marks("node"):
            say("waits for a filter; --wait-for recorder would start with the recorder alone")
            await publisher.until(lambda: present() or RECORDER not in publisher.marks("node"))
