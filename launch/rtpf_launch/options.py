"""The options that several modules' commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from rtpf_nodes.access import Access

RigName = Annotated[
    str, Argument(metavar="RIG", help="A TOML file, or a ready-made rig such as radar or mavlink.")
]
Seed = Annotated[int | None, Option(help="Seeds the random numbers.")]
Particles = Annotated[
    int | None, Option(min=1, help="A fixed number, unless the deadline comes first.")
]
Deadline = Annotated[float | None, Option(help="Seconds from a message to its estimate.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the rig.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON summary on standard output.")]
Plot = Annotated[Path | None, Option(metavar="OUT.html", help="Draw the figures on one page.")]
Log = Annotated[
    Path, Argument(metavar="LOG", help="JSON Lines, a recording (.mcap), or a log for the map.")
]
Output = Annotated[
    Path | None, Option("--output", "-o", help="Estimates as CSV, or all as a .mcap recording.")
]
Duration = Annotated[float | None, Option(help="Seconds to simulate, or to listen.")]
Speed = Annotated[float | None, Option(min=0, help="Times real time; 0 is as fast as possible.")]
Subscribe = Annotated[list[str] | None, Option(metavar="EP", help="May be repeated.")]
Publish = Annotated[str | None, Option(metavar="EP", help="Such as tcp://127.0.0.1:5601.")]
WaitFor = Annotated[
    list[str] | None, Option(metavar="NODE", help="Start once this node has subscribed.")
]
State = Annotated[
    Path | None, Option(metavar="FILE", help="The calibrator, or `filter`, resumes from this file.")
]
Inject = Annotated[
    list[str] | None, Option(metavar="FAULT", help='Such as "outage radar from 10 to 20".')
]
Listen = Annotated[
    str | None, Option(metavar="ADDRESS", help="udp://HOST:PORT or serial://DEVICE?baud=N.")
]
Core = Annotated[int | None, Option(min=0, metavar="N", help="Pin the node to this core.")]
Key = Annotated[Path | None, Option(metavar="FILE", help="This host's secret key, for CURVE.")]
Allow = Annotated[
    list[Path] | None, Option(metavar="FILE", help="The public key of a client that may read.")
]
Trust = Annotated[
    list[str] | None,
    Option(metavar="[EP=]FILE", help="A publisher's public key, if it is not this host's."),
]
Insecure = Annotated[bool, Option("--insecure", help="Allow binding beyond loopback with no key.")]
Follow = Annotated[list[str] | None, Option(hidden=True)]
Supervised = Annotated[bool, Option("--supervised", hidden=True)]


def all_changes(
    changes: list[str] | None, seed: int | None, particles: int | None, deadline: float | None
) -> list[str]:
    fixed = particles and f"{{fixed = {particles}}}"
    own = table_changes("filter", deadline=deadline, rule=fixed, n_max=particles)
    return [*(changes or []), *[f"seed={seed}"] * (seed is not None), *own]


def table_changes(table: str, **options: object) -> list[str]:
    """For the options that were given."""
    return [f"{table}.{key}={value}" for key, value in options.items() if value is not None]


def access_from(
    key: Path | None,
    *,
    allow: list[Path] | None = None,
    trust: list[str] | None = None,
    insecure: bool = False,
) -> "Access":
    """For a command with no rig. One that publishes takes `Allow`, and one that listens `Trust`."""
    from rtpf_nodes.access import Access

    publishers = {}
    for each in trust or []:
        endpoint, _, file = each.partition("=") if "://" in each else ("", "", each)
        publishers[endpoint] = Path(file)
    return Access(key, clients=allow or [], publishers=publishers, insecure=insecure)


def sets(key: str, changes: list[str]) -> bool:
    return any(change.partition("=")[0].strip() == key for change in changes)


def path_change(key: str, path: Path | None) -> list[str]:
    """A path on the command line is relative to the working folder, not to the rig."""
    return [f"{key}={json.dumps(str(path.resolve()), ensure_ascii=False)}"] if path else []


def listen_change(rig: str, address: str | None) -> list[str]:
    """A link takes the place of a flight in JSBSim. It goes before any other changes."""
    if not address:
        return []
    from rtpf_launch.rig import load_rig
    from rtpf_nodes.sources.formats import GENERATED

    source = load_rig(rig).source
    instead = ['source={format="mavlink"}'] if source and source.format in GENERATED else []
    return [*instead, f"source.listen={json.dumps(address, ensure_ascii=False)}"]


def inject_change(source: str, faults: list[str] | None) -> list[str]:
    """The command line's faults take the place of the rig's."""
    return [f"{source}.inject={json.dumps(faults, ensure_ascii=False)}"] if faults else []
