"""The models that the benchmarks share, and simulated records of them."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from rtpf import Gaussian, Model, Motion, Sensor, State
from rtpf.arrays import Floats
from rtpf.models import growth, radar
from rtpf.models.terrain import Terrain
from rtpf_sims import terrain
from rtpf_sims.examples.systems import quadratic_motion
from rtpf_sims.simulation import Script, Simulation

GRAVITY = 9.81


def strapdown(x, noise, step):
    """Inertial navigation in north, east and down, in a gentle weave that the IMU reports."""
    dt, root = step.dt, step.dt**0.5
    forward, right, down = 0.5 * math.cos(0.3 * step.t), math.sin(0.2 * step.t), -GRAVITY
    p, q, r = 0.02 * math.cos(step.t), 0.01 * math.cos(0.7 * step.t), 0.05
    sin_roll, cos_roll = np.sin(x.roll), np.cos(x.roll)
    sin_pitch, cos_pitch = np.sin(x.pitch), np.cos(x.pitch)
    sin_yaw, cos_yaw = np.sin(x.yaw), np.cos(x.yaw)
    sideways, below = cos_roll * right - sin_roll * down, sin_roll * right + cos_roll * down
    ahead = cos_pitch * forward + sin_pitch * below
    sinking = cos_pitch * below - sin_pitch * forward
    turning = (q * sin_roll + r * cos_roll) / cos_pitch
    return {
        "north": x.north + dt * x.v_north + root * noise.north,
        "east": x.east + dt * x.v_east + root * noise.east,
        "down": x.down + dt * x.v_down + root * noise.down,
        "v_north": x.v_north + dt * (cos_yaw * ahead - sin_yaw * sideways) + root * noise.v_north,
        "v_east": x.v_east + dt * (sin_yaw * ahead + cos_yaw * sideways) + root * noise.v_east,
        "v_down": x.v_down + dt * (sinking + GRAVITY) + root * noise.v_down,
        "roll": x.roll + dt * (p + turning * sin_pitch) + root * noise.roll,
        "pitch": x.pitch + dt * (q * cos_roll - r * sin_roll) + root * noise.pitch,
        "yaw": x.yaw + dt * turning + root * noise.yaw,
    }


def navigator() -> Model:
    """Nine states, with a position fix and the two level axes of a magnetometer."""

    def fix(x, step):
        return {
            "north": x.north,
            "east": x.east,
            "down": x.down,
            "field_x": np.cos(x.yaw),
            "field_y": -np.sin(x.yaw),
        }

    place, speed = ["north", "east", "down"], ["v_north", "v_east", "v_down"]
    attitude = ["roll", "pitch", "yaw"]
    return Model(
        state={name: State(Gaussian(0, 3), unit="m") for name in place}
        | {name: State(Gaussian(0, 0.5), unit="m/s") for name in speed}
        | {name: State(Gaussian(0, 0.02), angle=name == "yaw") for name in attitude},
        motion=Motion(
            strapdown,
            noise=dict.fromkeys(place, Gaussian(0, 0.5))
            | dict.fromkeys(speed, Gaussian(0, 0.3))
            | dict.fromkeys(attitude, Gaussian(0, 0.005)),
        ),
        sensors={
            "fix": Sensor(
                fix,
                noise=dict.fromkeys(place, Gaussian(0, 5))
                | dict.fromkeys(["field_x", "field_y"], Gaussian(0, 0.1)),
            )
        },
    )


def calibrated_terrain() -> Model:
    """The `terrain` model with a known scale, since the peers carry no uncertain parameters."""
    model = Terrain(terrain.hills())
    altimeter = Sensor(
        model.sensors["radar"].function.function,
        noise={"clearance": Gaussian(0, 4)},
        context=["north", "east", "altitude"],
        parameters={"scale": 1.0},
    )
    return Model(model.state, model.motion, {"radar": altimeter})


def sharp() -> Model:
    """The sensor's deviation is a hundredth of the motion's."""

    def motion(x, noise, step):
        return {"x": np.sin(x.x) + noise.w}

    return Model(
        {"x": State(Gaussian(0, 1))},
        Motion(motion, {"w": Gaussian(0, 1)}, period=1),
        {"sensor": Sensor(lambda x, step: {"y": x.x}, {"y": Gaussian(0, 0.01)})},
    )


@dataclass(frozen=True)
class Record:
    """The readings of a model's one sensor, and the true states, (steps, states)."""

    name: str
    model: Model
    readings: list[dict[str, float]]
    truth: Floats


@dataclass(frozen=True)
class Case:
    """A model read at `rate` (Hz). Runs in which a state falls to `lowest` are left out."""

    model: Model
    rate: float = 1.0
    script: Script | None = None
    lowest: float = -math.inf


_EXAMPLE = quadratic_motion()
CASES = {
    "growth": Case(growth.model),
    "radar": Case(radar.model),
    "terrain": Case(calibrated_terrain(), 10.0, terrain.flight),
    "navigator": Case(navigator(), 10.0),
    "sharp": Case(sharp()),
    "example1": Case(_EXAMPLE.model, lowest=_EXAMPLE.lowest),
}


def records(name: str, steps: int, count: int = 1) -> list[Record]:
    """The first `count` runs that are not left out, from seed 0 on."""
    runs = (_record(name, steps, seed) for seed in itertools.count())
    return list(itertools.islice(filter(None, runs), count))


def _record(name: str, steps: int, seed: int) -> Record | None:
    case, readings, truth = CASES[name], [], []
    rates = dict.fromkeys(case.model.sensors, case.rate)
    messages = Simulation(case.model, rates, seed=seed, script=case.script).messages()
    for topic, fields in itertools.islice(messages, 2 * steps):
        if topic != "truth":
            readings.append(fields)
            continue
        truth.append([fields[state] for state in case.model.names])
        if min(truth[-1]) <= case.lowest:
            return None
    return Record(name, case.model, readings, np.array(truth))
