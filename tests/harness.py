"""Real processes and sockets on loopback. The test's side uses only pyzmq and msgpack."""

import asyncio
import json
import subprocess
import sys
import time

import msgpack
import zmq

from rtpf_nodes.endpoints import free_endpoints

RTPF = [sys.executable, "-m", "rtpf_launch"]
PATIENCE = 90  # s; a cold cache on a slow machine


class Bench:
    def __init__(self, folder):
        self.folder, self.context = folder, zmq.Context()
        self.processes, self.sockets = [], []
        self.endpoints = free_endpoints(4)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def write_log(self, name, messages):
        return self.write(name, "".join(json.dumps({"topic": t} | f) + "\n" for t, f in messages))

    def run(self, *arguments):
        command = [*RTPF, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=2 * PATIENCE
        )

    def summary(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def start(self, *arguments, **options):
        command = [*RTPF, *map(str, arguments)]
        self.processes.append(subprocess.Popen(command, cwd=self.folder, text=True, **options))
        return self.processes[-1]

    def socket(self, kind):
        socket = self.context.socket(kind)
        socket.linger, socket.rcvtimeo = 0, PATIENCE * 1000
        self.sockets.append(socket)
        return socket

    def listen(self, endpoint):
        socket = self.socket(zmq.SUB)
        socket.rcvhwm, socket.reconnect_ivl = 0, 10
        socket.subscribe("")
        socket.connect(endpoint)
        return socket

    def node(self, kind, rig, *options):
        """Start a node, and return a link to it once both directions are connected."""
        out = self.socket(zmq.XPUB)
        out.bind(self.endpoints[0])
        return self.restart(Link(out, None), kind, rig, *options)

    def restart(self, link, kind, rig, *options):
        """Start a node in the place of one that has stopped."""
        (source, sink), out = self.endpoints[:2], link.out
        process = self.start(kind, rig, "--subscribe", source, "--publish", sink, *options)
        link = Link(out, self.listen(sink), process)
        while out.recv() != f"\x01~node/{kind}".encode():
            pass
        link.next(f"status/{kind}")
        return link

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        self.context.destroy(linger=0)


class Link:
    def __init__(self, out, back, process=None):
        self.out, self.back, self.process = out, back, process

    def send(self, topic, **fields):
        self.out.send_multipart([topic.encode(), msgpack.packb(fields)])

    def next(self, topic, condition=lambda fields: True):
        give_up = time.monotonic() + PATIENCE
        while time.monotonic() < give_up:
            name, body = self.back.recv_multipart()
            if name.decode() == topic and condition(fields := msgpack.unpackb(body)):
                return fields
        raise TimeoutError(topic)

    def ask(self, topic, **fields):
        self.send(topic, **fields)
        return self.next("estimate")


async def eventually(condition):
    """Let the event loop run until a condition holds."""
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.001)
