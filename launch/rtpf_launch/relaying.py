"""The `relay` command: a rig's [[output]] tables at work."""

from collections.abc import Sequence

from rtpf_launch import assembly
from rtpf_launch.processes import Sockets, pin, serve
from rtpf_launch.rig import Rig
from rtpf_launch.rig_tables import OutputTable
from rtpf_nodes import endpoints, topics
from rtpf_nodes.consumer import Feed
from rtpf_nodes.errors import UsageError
from rtpf_nodes.outputs import Datagram, offers
from rtpf_nodes.relay import Output, Relay, destination
from rtpf_nodes.sources.entries import is_vehicle

_NEEDS = {"present": "rate", "forecast": "horizon", "smoothed": "lag"}
_KEYS = {"text": {"separator", "terminator"}, "struct": {"byte_order", "aligned"}}


def run_relay(
    rig: Rig, subscribe: Sequence[str], publish: str | None, follow: Sequence[str], supervised: bool
) -> None:
    sources = [endpoints.checked(each) for each in subscribe or [rig.filter.publish or ""] if each]
    if not sources:
        raise UsageError("give --subscribe, or filter.publish in the rig")
    outputs = build_outputs(rig)

    async def work(sockets: Sockets) -> None:
        publisher = sockets.publisher(
            publish or rig.relay.publish or endpoints.free_endpoints(1)[0]
        )
        await Relay(publisher, Feed(sockets.subscriber(), sources, follow), outputs).run()

    pin(rig.relay.core)
    serve(work, supervised, access=rig.load_access())


def build_outputs(rig: Rig) -> list[Output]:
    if not rig.output:
        raise rig.error("output", "there is no [[output]] table")
    model = assembly.build_model(rig)
    states = {name: model.state[name].unit if name in model.state else "" for name in model.names}
    units, outputs = offers(states, placed=bool(rig.filter.position)), []
    for index, table in enumerate(rig.output):
        try:
            outputs.append(_output(rig, table, units))
        except (ValueError, OSError) as error:
            raise rig.error(f"output.{index}", error) from None
    return outputs


def _output(rig: Rig, table: OutputTable, units: dict[str, str]) -> Output:
    if (key := _NEEDS.get(table.topic)) and not getattr(rig.filter, key):
        raise ValueError(f"the topic {table.topic} needs filter.{key}")
    if table.vehicle and not is_vehicle(table.vehicle):
        raise ValueError(f"{table.vehicle!r} cannot be a vehicle's name")
    own = _KEYS[table.format]
    if foreign := table.model_fields_set & (_KEYS["text"] | _KEYS["struct"]) - own:
        raise ValueError(f'{min(foreign)} is not for format = "{table.format}"')
    if table.format == "struct" and not table.byte_order:
        raise ValueError('byte_order is missing; it is "little" or "big"')
    datagram = Datagram(table.fields, units, **table.model_dump(include=own))
    place = destination(table.to, rig.insecure)
    return Output(topics.of(table.vehicle, table.topic), datagram, place)
