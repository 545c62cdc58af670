import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import zmq
from zmq.auth import load_certificate
from zmq.utils.monitor import recv_monitor_message

from harness import PATIENCE, eventually
from rtpf_launch.options import access_from
from rtpf_launch.rig import load_rig
from rtpf_nodes import keys, wire
from rtpf_nodes.access import Access
from rtpf_nodes.errors import UsageError
from rtpf_nodes.transport import Publisher, Requester, Subscriber

RIG = """
model = "radar"
[filter]
fuse = false
publish = "{publish}"
core = {core}
[access]
key = "rig.key_secret"
clients = ["reader.key"]
operators = ["operator.key"]
publishers = {{ "{source}" = "sensor.key" }}
"""


@pytest.fixture
def folder(bench):
    for name in ("rig", "reader", "operator", "sensor", "stranger"):
        keys.create(bench.folder / name)
    return bench.folder


def holder(folder, name, trusts="rig"):
    return Access(folder / f"{name}.key_secret", publishers={"": folder / f"{trusts}.key"})


def test_keygen_keeps_the_secret_to_its_owner_and_never_overwrites(bench):
    done = bench.run("keygen", "keys/a.b")
    public, secret = load_certificate(path := bench.folder / "keys/a.b.key_secret")
    assert path.stat().st_mode & 0o777 == 0o600
    assert load_certificate(bench.folder / "keys/a.b.key") == (zmq.curve_public(secret), None)
    assert secret.decode() not in done.stdout + done.stderr
    (bench.folder / "keys/a.b.key").unlink()
    with pytest.raises(UsageError, match="overwritten"):
        keys.create(bench.folder / "keys/a.b")
    assert load_certificate(path) == (public, secret)
    assert list(path.parent.iterdir()) == [path]


def test_a_wrong_key_file_is_named_and_not_quoted(folder):
    public, secret = load_certificate(folder / "rig.key_secret")
    other = load_certificate(folder / "reader.key")[0]
    contents = [b"", b"public-key", b"public-key = short", b"public-key = " + b"#" * 40, b"\0\xff"]
    contents += [b"public-key = " + public, b"public-key = %b\nsecret-key = %b" % (other, secret)]
    for content in contents:
        (folder / "bad").write_bytes(content)
        with pytest.raises(UsageError, match="bad") as caught:
            Access(folder / "bad")
        assert secret.decode() not in str(caught.value)
    for path in (folder, folder / "absent", folder / "a\0b"):
        with pytest.raises(UsageError, match="no key file"):
            Access(path)
    with pytest.raises(UsageError, match="one of our own"):
        Access(clients=[folder / "reader.key"])


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.1", "eth0"])
def test_binding_beyond_loopback_needs_a_key_or_insecure(folder, host):
    endpoint = f"tcp://{host}:5600"
    with pytest.raises(UsageError, match=r"keygen.*insecure"):
        Access().check_bind(endpoint)
    Access(folder / "rig.key_secret").check_bind(endpoint)
    (insecure := Access(insecure=True)).check_bind(endpoint)
    far, near = {"Peer-Address": "192.0.2.7"}.get, {"Peer-Address": "127.0.0.1"}.get
    assert insecure.may_command(endpoint, near)
    assert not insecure.may_command(endpoint, far)
    assert Access(insecure=True, open_commands=True).may_command(endpoint, far)


def test_the_supervisor_passes_on_files_and_no_key(folder, bench):
    rig = bench.write("r.toml", RIG.format(publish="", source="tcp://127.0.0.1:1", core=0))
    access = load_rig(str(folder / rig)).load_access()
    own, trust = f"--key={folder}/rig.key_secret", f"tcp://127.0.0.1:1={folder}/sensor.key"
    allowed = [f"--allow={folder}/{name}.key" for name in ("reader", "operator")]
    assert access.arguments() == [own, *allowed, f"--trust={trust}"]
    again = access_from(folder / "rig.key_secret", trust=[trust])
    assert again.arguments() == [own, f"--trust={trust}"]


async def test_only_listed_keys_read_and_only_operators_command(folder, bench, caplog):
    files = {"clients": [folder / "reader.key"], "operators": [folder / "operator.key"]}
    access = Access(folder / "rig.key_secret", **files)
    publisher = Publisher(bench.context, bench.endpoints[0], access=access)
    holders = {name: holder(folder, name) for name in ("rig", "reader", "operator", "stranger")}
    holders |= {"keyless": Access(), "misled": holder(folder, "operator", trusts="sensor")}
    clients = {name: Requester(bench.context, each) for name, each in holders.items()}
    for name, client in clients.items():
        client.connect([publisher.endpoint], ["", f"~node/{name}"])
        client.request("command/filter", {"id": name})
    inside, outside = ("rig", "reader", "operator"), ("stranger", "keyless", "misled")
    # Twice, so each has tried again since it was first turned away.
    await eventually(lambda: all(clients[n].tally.refused["handshake"] >= 2 for n in outside))
    await eventually(lambda: len(publisher.requests) == 2 and publisher.denied)
    assert publisher.marks("node") == set(inside)
    assert {wire.decode(each)[1]["id"] for each in publisher.requests} == {"rig", "operator"}
    assert list(publisher.denied) == ["reader"]
    publisher.send("estimate", {"t": 1})
    for name in inside:
        assert (await clients[name].receive())[0] == b"estimate"
    assert not any(clients[name].readable() for name in outside)
    assert publisher.tally.refused["handshake"] >= 3
    assert caplog.text.count("counted as handshake") == 1 + len(outside)
    for socket in (publisher, *clients.values()):
        socket.close()


async def test_a_publisher_with_the_wrong_key_or_none_is_not_heard(folder, bench):
    publishers = [bench.socket(zmq.XPUB) for _ in range(3)]
    for socket, endpoint, name in zip(
        publishers, bench.endpoints, ("sensor", "stranger", ""), strict=False
    ):
        if name:
            socket.curve_secretkey = load_certificate(folder / f"{name}.key_secret")[1]
            socket.curve_server = True
        socket.bind(endpoint)
    subscriber = Subscriber(bench.context, holder(folder, "rig", trusts="sensor"))
    subscriber.connect(bench.endpoints[:3], [""])
    await eventually(lambda: subscriber.tally.refused["handshake"] >= 4)
    assert publishers[0].recv() == b"\x01"
    for number, socket in reversed(list(enumerate(publishers))):
        socket.send(bytes([number]))
    assert await subscriber.receive() == [b"\0"]
    assert not subscriber.readable()
    assert not any(socket.poll(0) for socket in publishers)
    subscriber.close()


async def test_a_client_is_admitted_while_the_event_loop_stands_still(folder, bench):
    access = Access(folder / "rig.key_secret")
    publisher = Publisher(bench.context, bench.endpoints[0], access=access)
    access.introduce(client := bench.socket(zmq.SUB), publisher.endpoint)
    monitor = client.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
    client.connect(publisher.endpoint)
    assert monitor.poll(1000 * PATIENCE)
    assert recv_monitor_message(monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED
    client.disable_monitor()
    monitor.close()
    publisher.close()


def test_a_closed_pinned_filter_obeys_its_operators(folder, bench):
    (source, sink), core = bench.endpoints[:2], max(os.sched_getaffinity(0))
    rig = bench.write("r.toml", RIG.format(publish=sink, source=source, core=core))
    log = bench.write_log("l.jsonl", [("meas/radar", {"t": 0, "range": 1414, "bearing": 0.785})])
    node = bench.start("filter", rig, "--subscribe", source)
    as_reader = ("--key", "reader.key_secret", "--trust", "rig.key")
    echo = bench.start("echo", sink, *as_reader, stdout=subprocess.PIPE)
    heard = map(json.loads, echo.stdout)
    next(heard)
    bench.start("play", log, "--publish", source, "--key=sensor.key_secret", "--allow=rig.key")
    assert next(m for m in heard if m["topic"] == "estimate")["source"] == "meas/radar"
    threads = os.listdir(f"/proc/{node.pid}/task")
    assert all(os.sched_getaffinity(int(thread)) == {core} for thread in threads)

    assert bench.summary("send", rig, "reset", "x=100", "x_std=10")["ok"]
    sent = next(m for m in heard if m["topic"] == "command/filter")
    assert (sent["state"], sent["std"]) == ({"x": 100}, {"x": 10})
    as_operator = ("--key", "operator.key_secret", "--trust", f"{sink}=rig.key")
    for arguments, status, words in [
        (("off", "sonar", *as_operator), 2, "sonar"),
        (("off", "radar", *as_reader), 2, "may only read"),
        (("off", "radar", "--timeout=1"), 1, "no node answered"),
    ]:
        done = bench.run("send", sink, *arguments)
        assert done.returncode == status
        assert words in done.stderr.splitlines()[-1]
    status = next(m for m in heard if m.get("refused", {}).get("handshake"))
    assert status["counters"]["commands"] == 1
    assert status["refused"]["forbidden"]


def test_the_manuals_client_commands_a_node(bench):
    page = (Path(__file__).parents[1] / "docs/access.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    link = bench.node("filter", "radar", "--set=filter.fuse=false")
    assert names["command"](bench.endpoints[1], "filter", action="off", sensor="radar")["ok"]
    assert "dance" in names["command"](bench.endpoints[1], "filter", action="dance")["error"]
    assert link.next("command/filter")["sensor"] == "radar"


def test_a_launched_rig_with_a_key_needs_no_other_setting(folder, bench):
    rig = bench.write(
        "r.toml", 'model = "radar"\nfilter.fuse = false\naccess.key = "rig.key_secret"'
    )
    reading = {"range": 1414, "bearing": 0.785}
    log = bench.write_log("l.jsonl", [("meas/radar", {"t": t / 100} | reading) for t in range(5)])
    node = bench.summary("launch", rig, "--log", log)["nodes"]["filter"]
    assert (node["counters"]["fused"], node["refused"]) == (5, {})


def test_a_core_that_is_not_there_is_refused(bench):
    done = bench.run("play", "absent", "--publish", bench.endpoints[0], "--core", 10**20)
    assert done.returncode == 2
    assert f"cannot pin a node to core {10**20}" in done.stderr


STUCK = """
import re, sys
from rtpf_launch.processes import serve
from rtpf_nodes.access import LOCAL

async def work(sockets):
    sockets.subscriber()
    print(flush=True)
    {}

serve(work, supervised=True, access=LOCAL)
"""


def test_a_stuck_node_ends_on_sigterm_and_with_its_supervisor(bench):
    ways = ["while True: pass", "sum(range(10**15))"]  # the second never lets Python in
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    for way in ways * 2:
        script = STUCK.format(f"os.nice(19); {way}".replace("; ", "\n    "))
        bench.processes.append(
            subprocess.Popen([sys.executable, "-c", f"import os{script}"], **pipes)
        )
    for number, node in enumerate(bench.processes):
        node.stdout.readline()
        if number < len(ways):
            node.terminate()
        else:
            node.stdin.close()
            node.stdin = None
    assert [node.wait(PATIENCE) for node in bench.processes] == [-signal.SIGALRM] * 4
