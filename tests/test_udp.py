"""Datagrams in and out, and the listings of docs/connecting.md."""

import ctypes
import itertools
import math
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import threading
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from harness import PATIENCE, Link
from rtpf import Refused
from rtpf_launch.commands.rigs import init
from rtpf_launch.relaying import build_outputs
from rtpf_launch.rig import load_rig
from rtpf_nodes.errors import UsageError
from rtpf_nodes.outputs import Datagram, offers
from rtpf_nodes.relay import destination
from rtpf_nodes.sources import formats
from rtpf_nodes.tally import Tally

PAGE = (Path(__file__).parents[1] / "docs" / "connecting.md").read_text()
FOOT = 0.3048


def listing(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def decode(name, datagrams, serial=False, **options):
    decoder = formats.build(name, options, tally=(tally := Tally("test")), serial=serial)
    return [record for data in datagrams for record in decoder.feed(data)], tally.refused


@pytest.fixture
def udp():
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.bind(("127.0.0.1", 0))
        own.settimeout(PATIENCE)
        yield own


def address_of(own):
    return f"udp://127.0.0.1:{own.getsockname()[1]}"


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_text_is_read_however_it_is_padded_and_misfits_are_counted():
    good = [b"t;;alt\n", b" 1 ;x; 2.5e1 \r\n2;;-3;\n\0\0", b"3;0;\n"]
    bad = [b"1;2\n", b"", b"4;0;12", b"1;2;3;4\n", b"\xff\xfe;1;2\n", b"a;b;c\n"]
    options = {"fields": ["t", "", "alt [ft]"], "separator": ";", "terminator": "\n"}
    records, refused = decode("text", good + bad, **options)
    assert [(r.fields["t"], r.fields["alt"]) for r in records] == [(1, 25), (2, -3), (3, None)]
    assert (records[0].units, refused) == ({"alt": "ft"}, {"short": 3, "long": 1, "garbled": 2})
    (record,), _ = decode("text", [b"  1 \t 2"], fields=["a", "b"], separator=" ")
    assert record.fields == {"a": 1, "b": 2}
    (record,), _ = decode("text", [b"B,A\n1,2"], fields=["a", "b"])
    assert record.fields == {"a": 2, "b": 1}
    assert decode("text", [b"1,2\n"]) == ([], {"no_names": 1})


def test_a_serial_line_is_joined_from_pieces_without_its_torn_start():
    pieces = [b"5,1\n10,", b"2", b"0\n11,21\n", b"9" * 70_000, b",1\n12,22\n13,2"]
    records, refused = decode("text", pieces, serial=True, fields=["t", "y"])
    assert [tuple(r.fields.values()) for r in records] == [(10, 20), (11, 21), (12, 22)]
    assert refused == {"long": 1}


@pytest.mark.parametrize("order", ["little", "big"])
def test_a_struct_is_laid_out_as_c_does(order):
    class Sample(getattr(ctypes, f"{order.title()}EndianStructure")):
        _fields_ = (
            ("mode", ctypes.c_uint8),
            ("t", ctypes.c_double),
            ("name", ctypes.c_char * 5),
            ("a", ctypes.c_float * 2),
            ("n", ctypes.c_int16),
        )

    data = bytes(Sample(200, 1.25, b"uav", (0.5, -2), -7))
    fields = ["uint8 mode", "double t", "char name[5]", "float a[2] [g]", "int16 n"]
    options = {"fields": fields, "byte_order": order, "aligned": True}
    (record,), refused = decode("struct", [data, data[:-1], b"", data * 2], **options)
    assert record.fields == {
        "mode": 200,
        "t": 1.25,
        "name": "uav",
        "a[0]": 0.5,
        "a[1]": -2,
        "n": -7,
    }
    assert (record.units["a[1]"], refused) == ("g", {"short": 2, "long": 1})
    assert decode("struct", [data * 2], batched=True, **options)[0] == [record] * 2
    (padded,), _ = decode("struct", [data[:16]], fields=["pad 8", "double t"], byte_order=order)
    assert padded.fields == {"t": 1.25}


def test_x_planes_rows_are_records():
    data = b"DATA*" + struct.pack("<i8fi8f", 17, *range(8), 20, 1.5, *[-999] * 7)
    (first, second), refused = decode("xplane", [data, data[:-1], b"RREF,"])
    assert (first.name, first.fields["7"], second.name) == ("row17", 7, "row20")
    assert (second.fields["0"], second.fields["1"]) == (1.5, None)
    assert refused == {"short": 1, "garbled": 1}


@given(st.binary(min_size=1).filter(lambda data: b"\n" not in data))
def test_any_bytes_give_one_record_or_one_count(data):
    for records, refused in (
        decode("text", [data], fields=["time", "height"]),
        decode("struct", [data], fields=["char name[2]", "float y"], byte_order="big"),
    ):
        assert len(records) + refused.total() == 1


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("text", {"fields": "t,y"}, "a list"),
        ("text", {"fields": ["t", "t [s]"]}, "twice"),
        ("text", {"fields": ["y [foot]"]}, "unit"),
        ("text", {"separator": ""}, "separator"),
        ("struct", {"fields": ["double t"]}, "byte_order"),
        ("struct", {"fields": ["int t"], "byte_order": "big"}, "int32"),
        ("struct", {"fields": ["double t[9999]"], "byte_order": "big"}, "bytes"),
    ],
)
def test_wrong_options_are_named(name, options, words):
    with pytest.raises(ValueError, match=words):
        decode(name, [], **options)


def test_jsbsims_own_socket_output_is_read(udp, tmp_path):
    import jsbsim

    directive = tmp_path / "output.xml"
    directive.write_text(listing("xml").replace("5500", str(udp.getsockname()[1])))
    flight = jsbsim.FGFDMExec(None)
    flight.set_debug_level(0)
    flight.load_model("c172p")
    flight.set_output_directive(str(directive))
    for name, value in {"lat-geod-deg": 36.6, "h-sl-ft": 4000, "vc-kts": 100}.items():
        flight[f"ic/{name}"] = value
    flight.run_ic()
    truth = {}
    for _ in range(120):
        flight.run()
        truth[round(flight.get_sim_time(), 6)] = flight["position/lat-geod-deg"]
    records, refused = decode("text", [udp.recv(9999) for _ in range(20)])
    assert (len(records), refused) == (19, {})
    for record in records[1:]:
        assert record.fields["latitude"] == pytest.approx(truth[round(record.t, 6)], abs=1e-9)


def test_an_estimate_goes_out_in_the_receivers_units():
    units = offers({"height": "m", "yaw": "rad", "heat": "K"}, placed=True)
    state = {"height": 304.8, "yaw": -math.pi / 2, "heat": 283.15}
    estimate = {"t": 1.5, "health": 1, "state": state, "std": {"height": FOOT, "heat": 2.0}}
    heading = {"field": "yaw", "unit": "deg", "modulo": 360, "type": "uint16"}
    fields = ["t", "float -height [ft]", "height_std [ft]", heading, "heat [degC]", 7]
    line = Datagram([*fields, "heat_std [degC]"], units, ";", "\r\n").of(estimate)
    expected = [1.5, -1000, 1, 270, 10, 7]
    assert [float(cell) for cell in line.split(b";")] == pytest.approx([*expected, 2])
    assert line.endswith(b";2\r\n")
    packed = Datagram([*fields, "pad 2"], units, byte_order="big").of(estimate)
    assert struct.unpack(">dfdHdd2x", packed) == pytest.approx(expected)
    for field in ("int8 height", "latitude"):
        with pytest.raises(Refused):
            Datagram([field], units, byte_order="big").of(estimate)


def test_sending_beyond_loopback_must_be_allowed():
    assert destination("udp://localhost:9", insecure=False) == ("127.0.0.1", 9)
    assert destination("udp://192.0.2.1:9", insecure=True) == ("192.0.2.1", 9)
    with pytest.raises(ValueError, match="insecure"):
        destination("udp://192.0.2.1:9", insecure=False)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('fields = ["z"]', "there is no 'z'"),
        ('fields = ["latitude"]', "there is no 'latitude'"),
        ('fields = ["t [ft]"]', "cannot be turned"),
        ('fields = ["x"], topic = "present"', "filter.rate"),
        ('fields = ["x"], format = "struct"', "byte_order is missing"),
        ('fields = ["x"], byte_order = "big"', "is not for"),
    ],
)
def test_a_wrong_output_is_named(keys, words, udp):
    with pytest.raises(UsageError, match=words):
        build_outputs(load_rig("radar", [f'output=[{{to = "{address_of(udp)}", {keys}}}]']))


def test_the_relay_sends_one_vehicles_newest_and_not_its_backlog(bench, udp):
    output = f'{{to = "{address_of(udp)}", vehicle = "b", fields = ["t"]}}'
    link = bench.node("relay", "radar", f"--set=output=[{output}]")
    link.send("b/estimate", t=0, state={}, std={})
    assert udp.recv(99) == b"0\n"
    link.process.send_signal(signal.SIGSTOP)
    for t, vehicle in itertools.product(range(1, 301), "ba"):
        link.send(f"{vehicle}/estimate", t=t + 1000 * (vehicle == "a"), state={}, std={})
    link.process.send_signal(signal.SIGCONT)
    stamps = list(map(int, iter(lambda: udp.recv(99), b"300\n")))
    assert stamps == sorted(stamps)
    assert len(stamps) < 100
    assert max(stamps, default=0) < 300


def test_a_toy_flightgear_is_steered_by_the_estimates_that_come_back(bench, udp):
    init(bench.folder, "flightgear")
    protocol = ElementTree.parse(bench.folder / "rtpf.xml")
    sent, taken = (protocol.findall(f"generic/{way}/chunk") for way in ("output", "input"))
    rig = (bench.folder / "rig.toml").read_text()
    names = [field.split()[0] for field in tomllib.loads(rig)["source"]["fields"]]
    assert names == [chunk.findtext("name") for chunk in sent]
    assert protocol.findtext("generic/output/line_separator") == "newline"
    separator, port = protocol.findtext("generic/output/var_separator"), free_port()
    rig = rig.replace("udp://127.0.0.1:5501", address_of(udp)).replace(":5500", f":{port}")
    bench.write("rig.toml", rig.replace("tcp://127.0.0.1:5601", bench.endpoints[0]))
    changes = ["--seed=1", "--deadline=1", f"--set=source.publish='{bench.endpoints[1]}'"]
    process = bench.start("launch", "rig.toml", *changes, "-o", "out.csv")
    source = Link(None, bench.listen(bench.endpoints[1]))
    source.next("status/source", lambda status: "start" in status["subscribers"])

    # It flies east along the equator, over the date line, and is to climb from 9,000 to 9,300 ft.
    random, altitude, climb = np.random.default_rng(1), 9000.0, 0.0
    for step in range(200):
        t, altitude = 100 + step / 10, altitude + climb / 10
        longitude = math.remainder(179.995 + math.degrees(200 * FOOT * step / 63_781_370), 360)
        properties = {
            "/sim/time/elapsed-sec": t,
            "/position/longitude-deg": longitude,
            "/position/altitude-ft": altitude + random.normal(0, 10),
            "/velocities/speed-east-fps": 200,
            "/velocities/speed-down-fps": -climb,
        }
        cells = [c.findtext("format") % properties.get(c.findtext("node"), 0) for c in sent]
        line = f"{separator.join(cells)}\n".encode()
        for data in (line[:-3], line):
            udp.sendto(data, ("127.0.0.1", port))
        answer = map(float, udp.recv(999).decode().split(separator))
        back = {c.findtext("node"): value for c, value in zip(taken, answer, strict=True)}
        assert back["/rtpf/time-sec"] == pytest.approx(t)
        assert abs(math.remainder(back["/rtpf/longitude-deg"] - longitude, 360)) < 5e-5
        wanted = np.clip(0.5 * (9300 - back["/rtpf/altitude-ft"]), -30, 30)
        climb += 0.2 * (wanted - climb)
    assert abs(altitude - 9300) < 8
    assert (back["/rtpf/health"], longitude < 0) == (0, True)
    source.next("status/source", lambda status: status["refused"] == {"short": 200})
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0
    assert "latitude_deg,longitude_deg\n" in (bench.folder / "out.csv").read_text()


def in_python(bench, names):
    return lambda readings: names["publish"](bench.endpoints[0], readings)


def in_c(bench, names):
    probe = ["cc", "-E", "-include", "zmq.h", "-x", "c", os.devnull]
    usable = shutil.which("cc") and not subprocess.run(probe, capture_output=True).returncode
    if not (usable or os.environ.get("CI")):
        pytest.skip("the publisher in C needs cc and libzmq3-dev")
    bench.write("publish.c", listing("c"))
    build = ["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "publish.c", "-o", "publish", "-lzmq"]
    subprocess.run(build, cwd=bench.folder, check=True)
    return lambda readings: subprocess.run(
        [bench.folder / "publish", bench.endpoints[0]],
        input="".join(f"{t} {altitude}\n" for t, altitude in readings).encode(),
        timeout=PATIENCE,
        check=True,
    )


@pytest.mark.parametrize("language", [in_python, in_c])
def test_the_listings_talk_to_a_real_filter(bench, language, monkeypatch):
    monkeypatch.setattr(zmq.Context, "socket", impatient(zmq.Context.socket))
    exec(listing("python"), names := {})
    publish = language(bench, names)
    init(bench.folder)
    links = "--subscribe", bench.endpoints[0], "--publish", bench.endpoints[1]
    bench.start("filter", "rig.toml", *links, "--seed=1", "--set=filter.max_age=inf")
    messages = names["subscribe"](bench.endpoints[1], ["estimate", "status/"])
    next(messages)
    readings = [(step / 10, 20 + 1.5 * step) for step in range(40)]
    (sender := threading.Thread(target=publish, args=[readings], daemon=True)).start()
    estimates = (fields for topic, fields in messages if topic == "estimate")
    for (t, _), estimate in zip(readings, estimates, strict=False):
        assert (estimate["t"], estimate.get("rejected")) == (t, None)
    sender.join()
    messages.close()
    assert abs(estimate["state"]["climb"] - 15) < 1
    assert abs(estimate["state"]["height"] - readings[-1][1]) < 10


def impatient(make):
    """So that a listing cannot hang the tests."""

    def socket_of(context, kind):
        made = make(context, kind)
        made.rcvtimeo = PATIENCE * 1000
        return made

    return socket_of
