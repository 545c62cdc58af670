"""The `mavlink` rig on a real .tlog from RTPF_DATA: false alarms, and the delay to a true one.

A 50 m jump of 5 s is put in every 30 s after the reboot, in changing directions, and in turn into
the receiver's position, the autopilot's and both. Then all is repeated with a third of the rate.
"""

import cmath
import logging
from collections import Counter
from typing import Any

from environments import recorded
from rtpf_launch import assembly, mapped
from rtpf_launch.rig import load_rig
from rtpf_nodes.offline import Collector, Offline
from rtpf_nodes.results import Results
from rtpf_nodes.tally import Tally

LOG = recorded("ardupilot/flight.tlog")
RIG = load_rig("mavlink")
MODEL = assembly.build_model(RIG)
STRUCK = (["gnss"], ["autopilot"], ["gnss", "autopilot"])
JUMPS = {start: STRUCK[start // 30 % 3] for start in range(60, 800, 30)}


class Timed(Collector):
    """Notes the time of the estimate at which each disagreement was first reported."""

    def __init__(self, results: Results) -> None:
        super().__init__(results)
        self.results, self.reported = results, list[float]()

    def send(self, topic: str, fields: dict[str, Any]) -> None:
        super().send(topic, fields)
        self.reported += [fields["t"]] * (self.results.disagreements.count - len(self.reported))


def run(lines: list[Any]) -> Timed:
    collector = Timed(assembly.build_results(MODEL, None))
    filtering = assembly.build_filtering(RIG, MODEL, None, collector)
    Offline(filtering, assembly.build_calibrating(RIG, MODEL), collector).run(lines, LOG.name)
    return collector


def struck(topic: str, fields: dict[str, Any]) -> dict[str, Any]:
    start = int(fields["t"] // 30 * 30)
    if fields["t"] < start + 5 and topic.removeprefix("meas/") in JUMPS.get(start, ()):
        jump = cmath.rect(50, start)
        return fields | {"north": fields["north"] + jump.real, "east": fields["east"] + jump.imag}
    return fields


def main() -> None:
    logging.disable(logging.WARNING)
    whole = [line[:3] for line in mapped.read_any(RIG, MODEL, LOG, Tally("source"))]
    for share in (1, 3):
        seen = Counter[str]()
        lines = [line for line in whole if seen.update([line[1]]) or not seen[line[1]] % share]
        results = run(lines).results
        print(f"1/{share} of the rate: {results.totals.stops.total()} readings,", end=" ")
        print(f"{results.disagreements.count} false alarms", flush=True)
        reboot = next(i for i, line in enumerate(lines) if line[2]["t"] < 30)
        timed = run([(n, topic, struck(topic, fields)) for n, topic, fields in lines[reboot:]])
        reports = list(zip(timed.reported, timed.results.disagreements.kept, strict=True))
        delays = [
            min((t - start for t, d in reports if t >= start and d.sensor in names), default=999)
            for start, names in JUMPS.items()
        ]
        wrong = sum(d.sensor not in JUMPS.get(int(d.start // 30 * 30), ()) for _, d in reports)
        print(f"  {sum(each <= 2 for each in delays)} of {len(delays)} jumps reported within 2 s,")
        print(f"  the slowest after {max(delays):.1f} s; {wrong} reports of another sensor")


if __name__ == "__main__":
    main()
