"""ZeroMQ sockets under asyncio.

They are plain sockets watched with `loop.add_reader`, which has half the latency of
`zmq.asyncio`. The descriptor is edge-triggered and any call on the socket may consume the edge,
so code here always asks the socket itself before it waits.

A subscriber tells a publisher things by subscribing to a *mark*, a topic that starts with "~".
Subscriptions arrive in order, and in byte order after a reconnection, so a mark also shows that
the subscriber's real subscriptions have arrived.
"""

from rtpf_nodes.transport.publisher import ONLOOKER, Publisher
from rtpf_nodes.transport.subscriber import PATIENCE, Requester, Subscriber

__all__ = ["ONLOOKER", "PATIENCE", "Publisher", "Requester", "Subscriber"]
