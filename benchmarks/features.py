"""What each feature costs, against a plain step of as many particles.

Times are microseconds of thread CPU time a message, in the quickest of several passes over one
simulated record. A plain step is a reading fused by `Fixed(n)` with the default settings. Rules
are tuned to need about n particles where they can be, and are set against `Fixed` at their mean n.
"""

import argparse
import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import rtpf
from rtpf import Calibrator, Fixed, Gaussian, Input, Model, ParticleFilter, Refused, Rule
from rtpf.models import radar
from rtpf.rules import default_rule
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


def near(x: Any, step: Any) -> dict[str, Any]:
    return {"x": x.x, "y": x.y}


PLAIN, NOISE = radar.model, radar.model.sensors["radar"].noise
UNCERTAIN = Model(
    PLAIN.state,
    PLAIN.motion,
    {
        "radar": rtpf.Sensor(
            scaled_radar,
            dict(zip(NOISE.names, NOISE.parts, strict=True)),
            angles=["bearing"],
            parameters={"scale": Gaussian(1, 0.002), "offset": Gaussian(0, 0.002)},
        )
    },
)
LINEAR = Model(
    PLAIN.state, PLAIN.motion, {"radar": rtpf.Sensor(near, dict.fromkeys("xy", Gaussian(0, 5)))}
)
DRIVING = copy.copy(PLAIN.motion)
DRIVING.function = pushed
DRIVEN: dict[Model, Model] = {
    each: Model(each.state, DRIVING, each.sensors, inputs={"imu": Input("push")})
    for each in (PLAIN, UNCERTAIN)
}


class Case(NamedTuple):
    """`act(pf, calibrator, reading, truth)` handles so many `messages`."""

    title: str
    act: Callable[..., Any]
    model: Model = PLAIN
    options: Mapping[str, Any] = {}
    rule: Rule | None = None
    messages: int = 1


def fuse(pf: ParticleFilter, calibrator: Any, reading: Fields, truth: Fields) -> Any:
    return pf.update("radar", reading, t=reading["t"])


def then(more: Callable[[ParticleFilter, float], Any]) -> Callable[..., Any]:
    def act(pf: ParticleFilter, calibrator: Any, reading: Fields, truth: Fields) -> Any:
        estimate = fuse(pf, calibrator, reading, truth)
        more(pf, reading["t"])
        return estimate

    return act


def wild(pf: ParticleFilter, t: float) -> None:
    pf.update("radar", t=t + 0.5, range=1e5, bearing=0.0)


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


def cases(n: int) -> Iterator[Case]:
    times, fine = n / 1000, {"epsilon": 0.15 * 1000 / n}
    rules = {
        "default": default_rule(PLAIN),
        "EffectiveSize": rtpf.EffectiveSize(n / 3),
        "Gradual": rtpf.Gradual(),
        "KLD": rtpf.KLD(**fine),
        "CorrectedKLD": rtpf.CorrectedKLD(epsilon=4 * fine["epsilon"]),
        "CorrectedKLD, cheap": rtpf.CorrectedKLD(cheap=True, **fine),
        "AsymptoticNormal": rtpf.AsymptoticNormal(0.6 / times**0.5, rtol=0),
        "DensityQuality": rtpf.DensityQuality(0.25 / times**0.5),
        "Entropy": rtpf.Entropy(0.025 * times),
        "Entropy, gaussian": rtpf.Entropy(0.025 * times, gaussian=True),
        "LikelihoodSum": rtpf.LikelihoodSum(n / 10),
        "Localisation": rtpf.Localisation(n / 3),
    }
    for title, rule in rules.items():
        yield Case(f"rule: {title}", fuse, PLAIN, {"n_max": 4 * n}, rule)
    for name in ("auxiliary", "linearised"):
        yield Case(f"proposal: {name}", fuse, PLAIN, {"proposal": name})
    for name in ("optimal", "adapted"):
        yield Case(f"proposal: {name}", fuse, LINEAR, {"proposal": name})
    yield Case("marginalised", fuse, PLAIN, {"marginalise": ["vx", "vy"]})
    yield Case("+ smoothed, lag 10", then(lambda pf, t: pf.smoothed()), PLAIN, {"lag": 10})
    yield Case("+ forecast, 5 steps", then(lambda pf, t: pf.forecast(t + 5)))
    yield Case("+ innovation", then(lambda pf, t: pf.innovation()))
    yield Case("+ a gated reading", then(wild))
    yield Case("+ snapshot", then(lambda pf, t: pf.snapshot()))
    yield Case(f"{INPUTS} inputs a reading", then(inputs), DRIVEN[PLAIN], messages=INPUTS + 1)
    yield Case("uncertain parameters", fuse, UNCERTAIN)
    yield Case("+ calibrator, filter", against_filter, UNCERTAIN)
    yield Case("+ calibrator, reference", against_truth, UNCERTAIN)
    yield Case(f"with {INPUTS} inputs", then(inputs), DRIVEN[UNCERTAIN], messages=INPUTS + 1)


@cache
def record(model: Model) -> list[tuple[Fields, Fields]]:
    """Each reading with the truth at its time. The inputs are all zero, and so need no record."""
    source = next((plain for plain, driven in DRIVEN.items() if driven is model), model)
    messages = list(Simulation(source, {"radar": 1.0}, seed=1).messages(BEFORE + STEPS - 1))
    truths = {fields["t"]: fields for topic, fields in messages if topic == "truth"}
    return [(fields, truths[fields["t"]]) for topic, fields in messages if topic != "truth"]


def measure(case: Case, n: int, passes: int) -> tuple[float, int]:
    """Seconds a message, and the mean number of particles."""
    pf, least = ParticleFilter(case.model, case.rule or Fixed(n), seed=1, **case.options), math.inf
    start, pairs = pf.snapshot(), record(case.model)
    for _ in range(passes):
        pf.restore(start)
        calibrator = Calibrator(UNCERTAIN) if case.model is UNCERTAIN else None
        for pair in pairs[:BEFORE]:
            case.act(pf, calibrator, *pair)
        began = time.thread_time()
        sizes = [case.act(pf, calibrator, *pair).n for pair in pairs[BEFORE:]]
        least = min(least, (time.thread_time() - began) / len(sizes) / case.messages)
    return least, round(float(np.mean(sizes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer particles and passes")
    parser.add_argument("--only", default="", help="the features whose titles hold this text")
    options = parser.parse_args()
    threadpool_limits(1)
    print(f"{'feature':28} {'mean n':>8} {'us':>9} {'plain us':>9} {'ratio':>6}")
    for n, passes in ((1000, 4), (10_000, 2)) if options.quick else ((1000, 20), (100_000, 3)):
        for case in cases(n):
            if options.only in case.title:
                seconds, mean = measure(case, n, passes)
                plain, _ = measure(Case("", fuse), mean, passes)
                figures = f"{seconds * 1e6:9.0f} {plain * 1e6:9.0f} {seconds / plain:6.1f}"
                print(f"{case.title:28} {mean:8} {figures}", flush=True)


if __name__ == "__main__":
    main()
