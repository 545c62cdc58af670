"""The commands that run one estimating node: `filter` and `calibrator`."""

from collections.abc import Sequence

from rtpf_launch.processes import Sockets, pin, serve
from rtpf_launch.rig import Rig
from rtpf_nodes import endpoints
from rtpf_nodes.consumer import Consumer, Feed
from rtpf_nodes.errors import UsageError
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields


def run_consumer(
    kind: str,
    name: str,
    rig: Rig,
    subscribe: Sequence[str],
    publish: str | None,
    follows: Sequence[str],
    supervised: bool,
) -> Fields:
    """Run the "filter" or the "calibrator", and return its counters when it is stopped.

    Endpoints that are not given come from the rig.
    """
    sources = [endpoints.checked(each) for each in subscribe or _rig_sources(rig, kind)]
    publish = publish or getattr(rig, kind).publish
    if not publish:
        raise UsageError(f"give --publish, or {kind}.publish in the rig")
    if not sources:
        raise UsageError("give --subscribe, or the other nodes' endpoints in the rig")
    if kind == "calibrator" and not rig.calibrator.sensors:
        raise rig.error("calibrator.sensors", "names no sensor to calibrate")

    async def work(sockets: Sockets) -> None:
        # Bound before the slow imports, so that subscribers are in place for the first estimate.
        publisher = sockets.publisher(publish)

        from rtpf_launch import assembly
        from rtpf_nodes.calibrator.node import CalibratorNode

        feed = Feed(sockets.subscriber(), sources, follows)
        node: Consumer
        if kind == "filter":
            node = _filter_node(name, rig, publisher, feed)
        else:
            calibrating = assembly.build_calibrating(rig, assembly.model_if_any(rig))
            file = assembly.open_state(rig, calibrating)
            fleet = assembly.fleet_of(rig)
            node = CalibratorNode(calibrating, publisher, feed, file, rig.filter.max_age, fleet)
        try:
            await node.run()
        finally:
            summary.update(node.summary())

    summary: Fields = {}
    pin(getattr(rig, kind).core)
    serve(work, supervised, access=rig.load_access())
    return summary


def _filter_node(name: str, rig: Rig, publisher: Publisher, feed: Feed) -> Consumer:
    from rtpf_launch import assembly, replaying
    from rtpf_nodes.filter.checkpoint import Checkpoint
    from rtpf_nodes.filter.node import FilterNode

    table, fleet = rig.filter, rig.fleet
    if fleet.split and name not in fleet.split:
        raise rig.error("fleet.split", f"give --name, as one of {list(fleet.split)}")
    fleet.vehicles = fleet.split.get(name, fleet.vehicles)
    model = assembly.build_model(rig)
    filtering = assembly.build_filtering(rig, model, table.deadline, publisher, Tally(name))
    filtering.warm_up()
    return FilterNode(
        name,
        filtering,
        publisher,
        feed,
        setup=replaying.setup_of(rig, table.deadline),
        max_age=table.max_age,
        rate=table.rate,
        checkpoint=Checkpoint(rig.path.parent / table.state, filtering) if table.state else None,
    )


def _rig_sources(rig: Rig, kind: str) -> list[str]:
    other = rig.calibrator if kind == "filter" else rig.filter
    tables = (rig.sender and getattr(rig, rig.sender), other)
    outside = rig.filter.subscribe if kind == "filter" else rig.outside
    return outside + [table.publish for table in tables if table and table.publish]
