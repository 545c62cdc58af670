import asyncio

import pytest

from rtpf_nodes import wire
from rtpf_nodes.transport import Publisher, Subscriber


@pytest.fixture
async def pair(bench):
    publisher = Publisher(bench.context, bench.endpoints[0], lossless=True)
    subscriber = Subscriber(bench.context)
    subscriber.connect([publisher.endpoint], ["meas/", "~node/reader"])
    await asyncio.wait_for(publisher.until(lambda: publisher.marks("node") == {"reader"}), 30)
    yield publisher, subscriber
    publisher.close()
    subscriber.close()


async def test_a_mark_shows_that_the_real_subscriptions_have_arrived(pair):
    publisher, _ = pair
    assert publisher.wanted("meas/radar")
    assert not publisher.wanted("innovation/radar")


async def test_a_lossless_publisher_holds_back_and_loses_nothing(pair):
    publisher, subscriber = pair
    while publisher.send("meas/a", {"t": 0, "padding": bytes(500)}):
        pass
    for seq in range(publisher.sent["meas/a"]):
        assert wire.decode(await asyncio.wait_for(subscriber.receive(), 30))[1]["seq"] == seq
