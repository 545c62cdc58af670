"""The benchmarks' models for the peers, and the loop that answers requests.

`xp` is NumPy or `jax.numpy`. States and standard normal draws come as sequences of columns,
and `z` holds a reading's fields. `residuals` are in the sensor's deviations.
"""

import json
import sys

import numpy as np


class Growth:
    mean, std = np.zeros(1), np.array([5**0.5])

    def move(self, xp, x, draws, z):
        (x,) = x
        return [x * (0.5 + 25.0 / (1.0 + x * x)) + 8 * xp.cos(1.2 * z["t"]) + 10**0.5 * draws[0]]

    def residuals(self, xp, x, z):
        return [z["z"] - 0.05 * x[0] * x[0]]


class Example1:
    mean, std = np.zeros(1), np.array([1e-3**0.5])
    drive, noise = 0.1**0.5, 0.01

    def drift(self, x):
        return x - 0.2 * x * x

    def move(self, xp, x, draws, z):
        return [self.drift(x[0]) + self.drive * draws[0]]

    def residuals(self, xp, x, z):
        return [(z["y"] - x[0]) * (1 / self.noise)]


class Linear:
    """The next state is `transition @ x + root @ draws`."""

    def move(self, xp, x, draws, z):
        return [
            sum(factor * column for factor, column in zip(row, [*x, *draws], strict=True) if factor)
            for row in np.hstack([self.transition, self.root]).tolist()
        ]


class Radar(Linear):
    mean, std = np.array([1000.0, 1000, 10, -5]), np.array([10.0, 10, 2, 2])
    transition = np.kron([[1.0, 1.0], [0.0, 1.0]], np.eye(2))
    root = np.linalg.cholesky(np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2)))

    def residuals(self, xp, x, z):
        east, north = x[0].copy(), x[1].copy()  # NumPy's vector loops want them contiguous
        across = z["bearing"] - xp.arctan2(north, east)
        across -= 2 * np.pi * xp.rint(across * (0.5 / np.pi))
        return [(z["range"] - xp.sqrt(east * east + north * north)) * 0.2, across * 200.0]


class Terrain(Linear):
    mean, std = np.zeros(5), np.array([300.0, 300, 1, 1, 20])
    transition = np.eye(5) + np.diag([0.1, 0.1, 0], 2)
    root = 0.1**0.5 * np.diag([1, 1, 0.05, 0.05, 0.2])

    def __init__(self, path):
        with np.load(path) as file:
            self.heights, self.width = file["heights"].ravel(), len(file["heights"])
            self.corner, self.spacing = float(file["corner"]), float(file["spacing"])

    def locate(self, xp, error, inertial):
        place = (error + (inertial - self.corner)) * (1 / self.spacing)
        place = xp.clip(place, 0, self.width - 1.000001)
        cell = place.astype(int)
        return cell, place - cell

    def residuals(self, xp, x, z):
        row, down = self.locate(xp, x[0], z["north"])
        column, across = self.locate(xp, x[1], z["east"])
        heights, corner = xp.asarray(self.heights), row * self.width + column
        a, b, c, d = (
            heights.take(corner + ahead, mode="clip")
            for ahead in (0, 1, self.width, self.width + 1)
        )
        near, far = a + across * (b - a), c + across * (d - c)
        return [(z["clearance"] - z["altitude"] + x[4] + near + down * (far - near)) * 0.25]


class Navigator:
    mean, std = np.zeros(9), np.repeat([3, 0.5, 0.02], 3)
    dt, gravity = 0.1, 9.81
    drive = (dt**0.5 * np.repeat([0.5, 0.3, 0.005], 3)).tolist()

    def move(self, xp, x, draws, z):
        t = z["t"]
        forward, right, down = 0.5 * xp.cos(0.3 * t), xp.sin(0.2 * t), -self.gravity
        p, q, r = 0.02 * xp.cos(t), 0.01 * xp.cos(0.7 * t), 0.05
        sines, cosines = [xp.sin(angle) for angle in x[6:]], [xp.cos(angle) for angle in x[6:]]
        sideways = cosines[0] * right - sines[0] * down
        below = sines[0] * right + cosines[0] * down
        ahead = cosines[1] * forward + sines[1] * below
        turning = (q * sines[0] + r * cosines[0]) / cosines[1]
        rates = [
            *x[3:6],
            cosines[2] * ahead - sines[2] * sideways,
            sines[2] * ahead + cosines[2] * sideways,
            cosines[1] * below - sines[1] * forward + self.gravity,
            p + turning * sines[1],
            q * cosines[0] - r * sines[0],
            turning,
        ]
        return [x[i] + self.dt * rates[i] + self.drive[i] * draws[i] for i in range(9)]

    def residuals(self, xp, x, z):
        place = [(z[name] - x[i]) * 0.2 for i, name in enumerate(["north", "east", "down"])]
        return [*place, (z["field_x"] - xp.cos(x[8])) * 10, (z["field_y"] + xp.sin(x[8])) * 10]


def half_square(columns):
    first, *rest = (column * column for column in columns)
    return 0.5 * sum(rest, first)


def serve(run):
    """A JSON request a line comes in, and `run`'s seconds and means go out."""
    systems = {"growth": Growth(), "example1": Example1(), "radar": Radar()}
    systems |= {"terrain": Terrain(sys.argv[1]), "navigator": Navigator()}
    for line in sys.stdin:
        request = json.loads(line)
        seconds, means = run(systems[request.pop("name")], **request)
        print(json.dumps([seconds, np.asarray(means).tolist()]), flush=True)
