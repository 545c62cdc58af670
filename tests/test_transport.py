import asyncio
import contextlib
import itertools
import json
import os
import socket
import subprocess
from collections import Counter
from pathlib import Path

import msgpack
import pytest
import zmq

from harness import PATIENCE, eventually
from rtpf.errors import Refused
from rtpf_nodes import endpoints, wire
from rtpf_nodes.errors import UsageError
from rtpf_nodes.transport import Publisher, Subscriber, peers
from rtpf_nodes.transport import publisher as publishing
from rtpf_nodes.transport import subscriber as subscribing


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


@contextlib.contextmanager
def stalled_reader(bench, publisher_endpoint, prefix=""):
    reader = bench.socket(zmq.SUB)
    reader.rcvhwm, reader.rcvbuf = 1, 4096
    reader.subscribe(prefix)
    reader.connect(publisher_endpoint)
    yield reader
    reader.close()


def test_n5_a_source_that_is_held_back_ends_in_good_order_on_sigterm(bench):
    log = bench.write_log("l.jsonl", [("meas/a", {"t": 0, "pad": "x" * 5000})] * 4000)
    with stalled_reader(bench, bench.endpoints[0], "meas") as reader:
        player = bench.start("play", log, "--publish", bench.endpoints[0], "--speed=0")
        reader.recv_multipart()
        player.terminate()
        assert player.wait(PATIENCE) == 0


async def test_n6_large_frames_and_many_frames_cost_only_themselves(pair):
    publisher, subscriber = pair
    publisher.socket.send_multipart([b"meas/a", bytes(8 << 20)])
    publisher.socket.send_multipart([b"meas/a", *[b""] * 50_000])
    publisher.send("meas/a", {"t": 1})
    for reason in ("too_large", "frames"):
        frames = await subscriber.receive()
        assert len(frames) + sum(map(len, frames)) < wire.LARGEST_MESSAGE + 10
        with pytest.raises(Refused) as caught:
            wire.decode(frames)
        assert caught.value.reason == reason
    assert wire.decode(await subscriber.receive())[1]["t"] == 1


@pytest.mark.parametrize("kind", ["tcp", "ipc"])
async def test_n6_a_frame_above_the_cap_is_counted_and_the_link_rebuilt(bench, monkeypatch, kind):
    monkeypatch.setattr(subscribing, "LARGEST_FRAME", 1 << 21)
    monkeypatch.chdir(bench.folder)
    publisher = Publisher(bench.context, bench.endpoints[0] if kind == "tcp" else "ipc://link")
    subscriber = Subscriber(bench.context)
    subscriber.connect([publisher.endpoint], ["meas/", "~node/reader"])
    seen = 0
    for breaks in range(3):
        await eventually(lambda seen=seen: publisher.arrivals("node").get("reader", 0) > seen)
        seen = publisher.arrivals("node")["reader"]
        assert subscriber.tally.refused["broken_link"] == breaks
        publisher.send("meas/a", {"t": breaks})
        publisher.socket.send_multipart([b"meas/a", bytes(3 << 20)])
        assert wire.decode(await subscriber.receive())[1]["t"] == breaks
    publisher.close()
    subscriber.close()


def test_a_host_name_is_matched_to_the_address_that_libzmq_reports():
    given = ["tcp://bench:1", "tcp://127.0.0.2:2", "tcp://localhost:2"]
    assert endpoints.meant_by("tcp://127.0.0.9:1", given) == given[0]
    assert endpoints.meant_by("tcp://127.0.0.1:2", given) == given[2]


async def test_n8_an_ipc_path_is_private_and_taken_only_if_stale(bench, monkeypatch):
    monkeypatch.chdir(bench.folder)
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind("link")
    publisher = Publisher(bench.context, "ipc://link")
    before = os.stat("link")
    assert before.st_mode & 0o777 == 0o600
    os.symlink("nowhere", "dangling")
    for path, cause in [
        ("link", "another node"),
        (bench.write("notes", "kept"), "ordinary file"),
        ("dangling", "ordinary file"),
        ("absent/link", "No such file"),
        ("x" * 300, "longer than"),
        ("a\0b", "not an endpoint"),
    ]:
        with pytest.raises(UsageError, match=cause):
            Publisher(bench.context, f"ipc://{path}")
    assert os.stat("link").st_ino == before.st_ino
    assert (bench.folder / "notes").read_text() == "kept"
    publisher.close()


async def test_a_killed_publisher_is_replaced_at_once_and_heard_again(bench):
    endpoint, subscriber = bench.endpoints[0], Subscriber(bench.context)
    subscriber.connect([endpoint], ["status/", "~node/reader"])
    player = bench.start(
        "play", bench.write_log("l", [("meas/a", {"t": 0})]), "--publish", endpoint
    )
    assert (await subscriber.receive())[0] == b"status/player"
    player.kill()
    player.wait()
    publisher = Publisher(bench.context, endpoint)
    await eventually(lambda: publisher.marks("node"))
    publisher.send("status/heir", {})
    while (await subscriber.receive())[0] != b"status/heir":
        pass
    assert not subscriber.tally.refused["broken_link"]
    publisher.close()
    subscriber.close()


async def test_connections_are_probed_by_the_kernel(pair):
    publisher, subscriber = pair
    publisher.send("meas/a", {})
    subscriber.socket.rcvtimeo = 1000 * PATIENCE
    descriptor = subscriber.socket.recv(copy=False).get(zmq.SRCFD)
    with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as connection:
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 2


async def test_a_mark_is_seen_anew_while_its_old_holder_lingers(pair, bench):
    publisher, _ = pair
    first = publisher.arrivals("node")["reader"]
    (heir := Subscriber(bench.context)).connect([publisher.endpoint], ["~node/reader"])
    await asyncio.wait_for(
        publisher.until(lambda: publisher.arrivals("node")["reader"] > first), 30
    )
    heir.close()


async def test_thousands_of_subscriptions_arrive_and_topics_are_bounded(pair, bench, monkeypatch):
    publisher, _ = pair
    prefixes = [f"uav{number}/" for number in range(0, 10_000, 2)]
    (many := Subscriber(bench.context)).connect([publisher.endpoint], [*prefixes, "~node/many"])
    assert not publisher.wanted("uav10/estimate")
    await eventually(lambda: "many" in publisher.marks("node"))
    assert all(publisher.wanted(f"uav{n}/estimate") == (n % 2 == 0) for n in range(10_000))
    many.close()
    await eventually(lambda: len(publisher.prefixes) == 2)
    assert not publisher.wanted("uav10/estimate")
    monkeypatch.setattr(peers, "MOST_TOPICS", 2000)
    for number in range(5000):
        publisher.send(f"uav{number}/estimate", {})
        publisher.send("status/filter", {})
    assert len(publisher.sent) <= 2000
    assert publisher.sent["status/filter"] == 5000


@pytest.mark.parametrize("reason", ["flood", "subscriptions"])
async def test_a_client_that_floods_is_dropped_and_others_are_served(pair, bench, reason):
    publisher, subscriber = pair
    flooder = bench.socket(zmq.XSUB)
    flooder.sndhwm, flooder.reconnect_ivl = 0, -1
    flooder.connect(publisher.endpoint)
    for number in range(30_000):
        flooder.send(b"request" if reason == "flood" else b"\x01topic%d" % number)
    await eventually(lambda: publisher.tally.refused[reason] and len(publisher.prefixes) == 2)
    assert len(publisher.requests) <= 100
    publisher.send("meas/a", {"t": 1})
    assert (await subscriber.receive())[0] == b"meas/a"


async def test_odd_upstream_messages_hide_no_subscription_or_later_request(pair, bench):
    publisher, _ = pair
    client = bench.socket(zmq.XSUB)
    client.connect(publisher.endpoint)
    good = [b"command/filter", msgpack.packb({"action": "on"})]
    for frames in ([b""], [b"a"] * 9, [b"a", b"\x01meas/"], [b"a", b"\x01~node/odd"], good):
        client.send_multipart(frames)
    await eventually(lambda: good in publisher.requests)
    assert list(publisher.requests) == [[b""], [b"a"] * 3, good]
    assert "odd" in publisher.marks("node")


@pytest.mark.parametrize("lossless", [False, True])
async def test_large_messages_for_a_stalled_reader_are_bounded(bench, monkeypatch, lossless):
    monkeypatch.setattr(publishing, "_MOST_HELD", 8 << 20)
    publisher = Publisher(bench.context, bench.endpoints[0], lossless=lossless)
    witness, fields = Subscriber(bench.context), {"pad": bytes(1 << 19)}
    witness.connect([publisher.endpoint], ["journal", "~node/witness"])
    with stalled_reader(bench, publisher.endpoint) as reader:
        await eventually(lambda: len(publisher.prefixes) == 3)
        while not publisher.tally.refused and publisher.send("journal", dict(fields)):
            seq = wire.decode(await witness.receive())[1]["seq"]
            assert seq + 1 == publisher.sent["journal"] < 100
        assert publisher.tally.refused == ({} if lossless else {"stalled": 1})
        for _ in range(publisher.sent["journal"] if lossless else 0):
            reader.recv_multipart()
        await eventually(lambda: publisher.send("journal", dict(fields)))
        assert wire.decode(await witness.receive())[1]["seq"] == seq + 1
    publisher.close()
    witness.close()


def test_echo_shows_or_counts_whatever_msgpack_can_hold(bench):
    (source := bench.socket(zmq.XPUB)).bind(bench.endpoints[0])
    echo = bench.start("echo", bench.endpoints[0], "--count=1", stdout=subprocess.PIPE)
    source.recv()
    odd = {"t": msgpack.Timestamp(5, 500_000_000), "e": msgpack.ExtType(3, b"x"), "b": b"\x1b"}
    refused = [msgpack.packb({1: 2}), msgpack.packb({b"t": 2}), b"\x81\xa1a" * 1000 + b"\0"]
    for body in [*refused, msgpack.packb(odd | {"m": {b"k": 1}})]:
        source.send_multipart([b"odd", body])
    shown = json.loads(echo.communicate(timeout=PATIENCE)[0])
    assert (shown["t"], shown["e"], echo.returncode) == (5.5, None, 0)


async def test_n8_a_port_that_is_taken_stays_with_its_node(pair, bench):
    publisher, subscriber = pair
    with pytest.raises(UsageError, match=f"{publisher.endpoint}: Address already in use"):
        Publisher(bench.context, publisher.endpoint)
    publisher.send("meas/a", {})
    assert (await subscriber.receive())[0] == b"meas/a"


SIX_STATES = """
from rtpf import Gaussian, Model, Motion, Sensor, State

names = "abcdef"
model = Model(
    state={name: State(Gaussian(0, 1)) for name in names},
    motion=Motion(
        lambda x, noise, step: {n: getattr(x, n) + getattr(noise, n) for n in names},
        noise={name: Gaussian(0, 1) for name in names},
    ),
    sensors={"s": Sensor(lambda x, step: {"z": x.a + x.f}, noise={"z": Gaussian(0, 1)})},
)
"""


def test_n9_a_node_works_on_one_core_unless_asked(bench, monkeypatch):
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    bench.write("six.py", SIX_STATES)
    link = bench.node(
        "filter", bench.write("r.toml", 'model = "six.py:model"'), "--particles=20000"
    )

    def ticks():
        threads = Path(f"/proc/{link.process.pid}/task").iterdir()
        return Counter({t.name: int((t / "stat").read_text().split()[13]) for t in threads})

    before, stamps = ticks(), itertools.count()
    while (spent := ticks() - before).total() < 50:
        assert link.ask("meas/s", t=next(stamps), z=0.0)["n"] == 20_000
    assert spent[str(link.process.pid)] > 0.8 * spent.total()
