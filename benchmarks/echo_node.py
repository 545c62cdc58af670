"""A bare `zmq.asyncio` node, which sends each reading's bytes back unread."""

import argparse
import asyncio

import zmq
import zmq.asyncio


async def echo(source: str, sink: str) -> None:
    context = zmq.asyncio.Context()
    inbox, outbox = context.socket(zmq.SUB), context.socket(zmq.XPUB)
    outbox.bind(sink)
    inbox.subscribe("meas/")
    inbox.subscribe("~node/filter")
    inbox.connect(source)
    while await outbox.recv() != b"\x01status/":
        pass
    await outbox.send_multipart([b"status/echo", b""])
    while True:
        _, body = await inbox.recv_multipart()
        await outbox.send_multipart([b"estimate", body])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subscribe", required=True)
    parser.add_argument("--publish", required=True)
    arguments = parser.parse_args()
    asyncio.run(echo(arguments.subscribe, arguments.publish))
