"""An aircraft's position and velocity from a satellite receiver. Add your own sensors to it."""

from rtpf import Gaussian, Model, Motion, Sensor, State

AXES = {"north": "north_speed", "east": "east_speed", "height": "climb"}


def motion(x, noise, step):
    """Each speed wanders, and each position follows the mean of its speed over the step."""
    moved = {}
    for place, speed in AXES.items():
        change = getattr(noise, speed) * step.dt**0.5
        moved[place] = getattr(x, place) + (getattr(x, speed) + change / 2) * step.dt
        moved[place] += getattr(noise, place) * step.dt**0.5
        moved[speed] = getattr(x, speed) + change
    return moved


def gnss(x, step):
    return {name: getattr(x, name) for name in (*AXES, *AXES.values())}


def each(place, speed):
    return dict.fromkeys(AXES, place) | dict.fromkeys(AXES.values(), speed)


model = Model(
    state=each(State(Gaussian(0, 5000), unit="m"), State(Gaussian(0, 150), unit="m/s")),
    motion=Motion(motion, noise=each(Gaussian(0, 1), Gaussian(0, 3))),
    sensors={"gnss": Sensor(gnss, noise=each(Gaussian(0, 3), Gaussian(0, 0.5)))},
)
