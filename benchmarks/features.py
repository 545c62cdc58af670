"""What each feature costs, against a plain step of as many particles.

Times are microseconds of thread CPU time a message, in the quickest of several passes over one
simulated record. A plain step is a `radar` reading fused by `Fixed(n)` with the default settings.
"""

import argparse
import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from rtpf import Calibrator, Fixed, Gaussian, Input, Model, ParticleFilter, Refused, Sensor
from rtpf.models import radar
from rtpf_sims.simulation import Simulation

STEPS, BEFORE = 40, 10  # readings that are timed, and those before them
INPUTS = 20  # between two readings
Fields = Mapping[str, float]


def scaled_radar(x: Any, step: Any) -> dict[str, Any]:
    true = radar.radar(x, step)
    return {"range": step.p.scale * true["range"], "bearing": true["bearing"] + step.p.offset}


def pushed(x: Any, noise: Any, step: Any) -> dict[str, Any]:
    moved = radar.motion(x, noise, step)
    return moved | {"vx": moved["vx"] + step.dt * step.u.push}


PLAIN, NOISE = radar.model, radar.model.sensors["radar"].noise
UNCERTAIN = Model(
    PLAIN.state,
    PLAIN.motion,
    {
        "radar": Sensor(
            scaled_radar,
            dict(zip(NOISE.names, NOISE.parts, strict=True)),
            angles=["bearing"],
            parameters={"scale": Gaussian(1, 0.002), "offset": Gaussian(0, 0.002)},
        )
    },
)
DRIVING = copy.copy(PLAIN.motion)
DRIVING.function = pushed
DRIVEN = Model(PLAIN.state, DRIVING, PLAIN.sensors, inputs={"imu": Input("push")})


class Case(NamedTuple):
    """`act(pf, calibrator, reading, truth)` handles so many `messages`."""

    title: str
    act: Callable[..., Any]
    model: Model = PLAIN
    options: Mapping[str, Any] = {}
    messages: int = 1


def fuse(pf: ParticleFilter, calibrator: Any, reading: Fields, truth: Fields) -> Any:
    return pf.update("radar", reading, t=reading["t"])


def then(more: Callable[[ParticleFilter, float], Any]) -> Callable[..., Any]:
    def act(pf: ParticleFilter, calibrator: Any, reading: Fields, truth: Fields) -> Any:
        estimate = fuse(pf, calibrator, reading, truth)
        more(pf, reading["t"])
        return estimate

    return act


def inputs(pf: ParticleFilter, t: float) -> None:
    for index in range(1, INPUTS + 1):
        pf.input("imu", t=t + index / (INPUTS + 1), push=0.0)


def against_filter(pf: ParticleFilter, calibrator: Any, reading: Fields, truth: Fields) -> Any:
    estimate = fuse(pf, calibrator, reading, truth)
    with contextlib.suppress(Refused):
        for name, calibration in calibrator.against_filter(pf.innovation()).items():
            pf.calibrate(name, calibration)
    return estimate


def against_truth(pf: ParticleFilter, calibrator: Any, reading: Fields, truth: Fields) -> Any:
    calibrator.against_reference("radar", reading, truth, t=reading["t"])
    return fuse(pf, calibrator, reading, truth)


def cases() -> Iterator[Case]:
    yield Case("marginalised", fuse, PLAIN, {"marginalise": ["vx", "vy"]})
    yield Case("+ smoothed, lag 10", then(lambda pf, t: pf.smoothed()), PLAIN, {"lag": 10})
    yield Case("+ forecast, 5 steps", then(lambda pf, t: pf.forecast(t + 5)))
    yield Case("+ innovation", then(lambda pf, t: pf.innovation()))
    yield Case(f"{INPUTS} inputs a reading", then(inputs), DRIVEN, messages=INPUTS + 1)
    yield Case("uncertain parameters", fuse, UNCERTAIN)
    yield Case("+ calibrator, filter", against_filter, UNCERTAIN)
    yield Case("+ calibrator, reference", against_truth, UNCERTAIN)


@cache
def record(model: Model) -> list[tuple[Fields, Fields]]:
    """Each reading with the truth at its time. The inputs are all zero, and so need no record."""
    source = PLAIN if model is DRIVEN else model
    messages = list(Simulation(source, {"radar": 1.0}, seed=1).messages(BEFORE + STEPS - 1))
    truths = {fields["t"]: fields for topic, fields in messages if topic == "truth"}
    return [(fields, truths[fields["t"]]) for topic, fields in messages if topic != "truth"]


def measure(case: Case, n: int, passes: int) -> float:
    """Seconds a message."""
    pf, least = ParticleFilter(case.model, Fixed(n), seed=1, **case.options), math.inf
    start, pairs = pf.snapshot(), record(case.model)
    for _ in range(passes):
        pf.restore(start)
        calibrator = Calibrator(UNCERTAIN) if case.model is UNCERTAIN else None
        for pair in pairs[:BEFORE]:
            case.act(pf, calibrator, *pair)
        began = time.thread_time()
        for pair in pairs[BEFORE:]:
            case.act(pf, calibrator, *pair)
        least = min(least, (time.thread_time() - began) / STEPS / case.messages)
    return least


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer particles and passes")
    sizes = {1000: 2} if parser.parse_args().quick else {1000: 20, 100_000: 3}  # and passes
    threadpool_limits(1)
    print(f"{'feature':28}{'n':>8}{'µs':>9}{'plain µs':>9}{'ratio':>6}")
    for n, passes in sizes.items():
        for case in cases():
            seconds, plain = (measure(each, n, passes) for each in (case, Case("", fuse)))
            figures = f"{seconds * 1e6:9.0f}{plain * 1e6:9.0f}{seconds / plain:6.1f}"
            print(f"{case.title:28}{n:8}{figures}", flush=True)


if __name__ == "__main__":
    main()
