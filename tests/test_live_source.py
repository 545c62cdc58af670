"""The live source node, on a UDP port and on a pseudo-terminal."""

import asyncio
import json
import math
import os
import socket
import subprocess
from contextlib import asynccontextmanager, closing

import msgpack
import psutil
import pytest
import zmq
import zmq.asyncio

from harness import PATIENCE, Link, eventually
from rtpf_launch.options import listen_change
from rtpf_launch.rig import load_rig
from rtpf_nodes.endpoints import free_endpoints
from rtpf_nodes.errors import UsageError
from rtpf_nodes.sources.entries import Entry
from rtpf_nodes.sources.links import open_link
from rtpf_nodes.sources.live import Listening, LiveNode
from rtpf_nodes.sources.mapping import Mapper
from rtpf_nodes.sources.records import Record
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Publisher
from rtpf_sims.faults import Injector


class Bytes:
    """Each byte is a record."""

    def feed(self, data):
        return [Record("byte", {"value": each}, float(each)) for each in data]


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def send(port, *datagrams):
    with socket.socket(type=socket.SOCK_DGRAM) as out:
        for each in datagrams:
            out.sendto(each, ("127.0.0.1", port))


@asynccontextmanager
async def running(listening, faults=()):
    """The node, a subscriber's socket, and a function that awaits a topic's next message."""
    tally, (endpoint,) = Tally("source"), free_endpoints(1)
    fields = {"latitude": "value [deg]", "longitude": {"offset": 7, "unit": "deg"}}
    mapper = Mapper([Entry({"topic": "meas/a", "fields": fields})], tally)

    async def heard(topic):
        while (frames := await back.recv_multipart())[0] != topic.encode():
            pass
        return msgpack.unpackb(frames[1])

    with zmq.Context() as context, closing(open_link(listening.address, tally)) as link:
        publisher = Publisher(context, endpoint)
        node = LiveNode(listening, publisher, link, Bytes(), mapper, Injector(faults))
        back = zmq.asyncio.Socket.from_socket(plain := context.socket(zmq.SUB))
        back.subscribe("")
        back.connect(endpoint)
        task = asyncio.create_task(node.run())
        try:
            async with asyncio.timeout(PATIENCE):
                await heard("status/source")
                yield node, back, heard
        finally:
            task.cancel()
            await asyncio.wait([task])
            back.close(0)
            plain.close(0)
            publisher.close()


def test_early_messages_are_held_faults_strike_and_the_origin_outlives_a_restart(tmp_path):
    port = free_port()
    address, memory = f"udp://127.0.0.1:{port}", tmp_path / "source.json"

    async def main():
        faults = ["outage a from 41 to 42"]
        async with running(Listening(address, ["late"], memory=memory), faults) as (
            node,
            back,
            heard,
        ):
            send(port, bytes([40, 41]), b"", bytes([200, 42]))
            await eventually(lambda: node.tally.counts["records"] == 4)
            assert not node.tally.counts["sent"]
            back.subscribe("~node/late")
            first, second = await heard("meas/a"), await heard("meas/a")
            assert (first["t"], first["north"], second["t"], second["seq"]) == (40, 0, 42, 1)
            assert node.tally.refused == {"out_of_range": 1}
        async with running(Listening(address, memory=memory)) as (node, back, heard):
            send(port, bytes([42]))
            assert (await heard("meas/a"))["north"] == second["north"] > 222_000
            assert (await heard("origin"))["latitude"] == math.radians(40)  # with a heartbeat

    asyncio.run(main())


def test_a_serial_port_may_vanish_and_return(tmp_path):
    def plug():
        master, slave = os.openpty()
        port.symlink_to(os.ttyname(slave))
        os.close(slave)
        return master

    async def main():
        master = plug()
        async with running(Listening(f"serial://{port}?baud=115200")) as (node, _, heard):
            os.write(master, b"\r\x11")  # which a terminal that is not raw would change
            assert [(await heard("meas/a"))["t"] for _ in range(2)] == [13, 17]
            port.unlink()
            os.close(master)
            await eventually(lambda: node.tally.counts["disconnected"])
            master = plug()
            await eventually(lambda: node.tally.counts["reconnected"])
            os.write(master, bytes([20]))
            assert (await heard("meas/a"))["t"] == 20
        os.close(master)

    port = tmp_path / "port"
    asyncio.run(main())


RIG = """calibrator.sensors.radio.kind = "affine"
source = {{ format = "text", fields = ["time", "lat", "lon", "far"], publish = "{}" }}
[[map]]
topic = "meas/radio"
t = "time [ms]"
local = ["y", "x"]
fields = {{ latitude = "lat [deg]", longitude = "lon [deg]", reading = "far [ft]", reference = 30 }}
"""


def test_a_launched_source_is_restarted_with_its_origin_and_ends_after_a_silence(bench):
    port, rig = free_port(), bench.write("rig.toml", RIG.format(*bench.endpoints))
    source = Link(None, bench.listen(bench.endpoints[0]))
    options = [f"--listen=udp://127.0.0.1:{port}", "--set=source.silence=2", "--json"]
    launch = bench.start("launch", rig, *options, stdout=subprocess.PIPE)
    first = source.next("status/source", lambda fields: "start" in fields["subscribers"])
    send(port, b"1000,45,7,100\n")
    assert source.next("meas/radio")["reading"] == pytest.approx(30.48)
    (node,) = [each for each in psutil.Process(launch.pid).children() if "source" in each.cmdline()]
    node.kill()
    source.next(
        "status/source", lambda f: f["started"] != first["started"] and "start" in f["subscribers"]
    )
    send(port, b"short\n", b"2000,45.0001,7,100\n")
    assert source.next("meas/radio")["y"] == pytest.approx(11.113, abs=1e-3)
    nodes = json.loads(launch.communicate(timeout=PATIENCE)[0])["nodes"]
    assert (launch.returncode, nodes["source"]["restarts"]) == (0, 1)
    assert sum(nodes["source"]["refused"].values()) == 1
    assert nodes["calibrator"]["counters"]["used"] >= 1
    assert not nodes["calibrator"]["refused"]


def test_a_wrong_address_is_named(tmp_path):
    tally, taken = Tally("test"), f"udp://127.0.0.1:{free_port()}"
    wrong = {
        taken: "Address already in use",
        "udp://127.0.0.1": "not an address like",
        f"serial://{tmp_path}/none?speed=1": "not an address like",
        f"serial://{tmp_path}/none": "No such file",
    }
    with closing(open_link(taken, tally)):
        for address, words in wrong.items():
            with pytest.raises(UsageError, match=words):
                open_link(address, tally)


def test_only_loopback_is_listened_on_unless_the_rig_allows_more(monkeypatch):
    monkeypatch.setattr("rtpf_nodes.sources.links.UdpLink", lambda *given: given[1:])
    with pytest.raises(UsageError, match="insecure = true"):
        open_link("udp://*:14550", Tally("test"))
    assert open_link("udp://*:14550", Tally("test"), insecure=True) == ("0.0.0.0", 14550)


def test_a_link_takes_the_place_of_a_rigs_own_flight(bench):
    address = "udp://127.0.0.1:14550"
    source = load_rig("airdata", listen_change("airdata", address)).source
    assert (source.format, source.listen, source.model_extra) == ("mavlink", address, {})
    both = bench.run("inspect", "airdata", "--set", f"source.listen={address}")
    assert (both.returncode, "listens to nothing" in both.stderr) == (2, True)
