"""A drive among four beacons, for the `beacons` rig with odometry at 5 Hz and ranges at 2 Hz."""

import math
from collections.abc import Mapping

_BEACONS = ((-40.0, 10.0), (15.0, -35.0), (45.0, 20.0), (-10.0, 50.0))


def drive(t: float, truth: Mapping[str, float]) -> dict[str, float]:
    """Loops to the left and right at 1 m/s; the beacons answer in turn."""
    x, y = _BEACONS[round(2 * t) % len(_BEACONS)]
    turn = 0.016 * math.tanh(4 * math.sin(t / 28))
    return {"distance": 0.2 if t else 0.0, "turn": turn, "beacon_x": x, "beacon_y": y}
