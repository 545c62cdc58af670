"""What a launch tells the author of a source that is not the rig's own."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

from rtpf.errors import Refused
from rtpf.fields import required
from rtpf_nodes import wire
from rtpf_nodes.node import Turns
from rtpf_nodes.transport import Subscriber

_SILENCE = 2.0  # s without a reading, after which it says where it listens
_SAMPLE = 1.0  # s of readings, whose stamps are compared with the clock
_UNITS = {1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}


async def advise(
    subscriber: Subscriber,
    endpoints: Sequence[str],
    say: Callable[[str], None],
    heard: Callable[[], bool],
    clock: Callable[[], float] = time.monotonic,
) -> None:
    """Listens to the first readings only. `heard` says whether the nodes have had any."""

    def remind() -> None:
        if not heard():
            say(
                f"waiting for readings from {', '.join(endpoints)}, which the sender must bind; "
                "in Python, use rtpf_nodes.feeder.Feeder"
            )

    subscriber.connect(endpoints, ["meas/"])
    reminder = asyncio.get_running_loop().call_later(_SILENCE, remind)
    try:
        topic, first = await _stamp(subscriber, "meas/")
        reminder.cancel()
        began, last, waited, turns = clock(), first, 0.0, Turns()
        while waited < _SAMPLE:
            last, waited = (await _stamp(subscriber, topic))[1], clock() - began
            await turns.take()
    finally:
        reminder.cancel()
    subscriber.socket.unsubscribe("meas/")
    for factor, unit in _UNITS.items():
        if 0.8 < (last - first) / waited / factor < 1.25:
            say(f"`t` runs {factor:,.0f} times as fast as the clock; it is in seconds, not {unit}")


async def _stamp(subscriber: Subscriber, wanted: str) -> tuple[str, float]:
    """The topic and time of the next reading of a topic, or with "meas/" of any."""
    while True:
        with contextlib.suppress(Refused):  # the nodes report garbage
            topic, fields = wire.decode(await subscriber.receive())
            if wanted in (topic, "meas/"):
                return topic, required(fields, "t")
        await asyncio.sleep(0)
