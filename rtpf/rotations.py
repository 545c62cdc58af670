"""Rotations for models: plain arithmetic on triples and quadruples, so that it compiles.

Each entry is a number or an array over the particles. A quaternion is (w, x, y, z), of unit length,
in Hamilton's convention. An attitude takes body axes (forward-right-down) to north-east-down, and
a mounting takes a sensor's axes to the body's. Angles are in radians; roll, pitch and yaw are the
aerospace sequence, with yaw applied first.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from rtpf.fields import number

Vector: TypeAlias = tuple[Any, Any, Any]
Quaternion: TypeAlias = tuple[Any, Any, Any, Any]

_TINY = 1e-40  # under a root, it keeps values and derivatives finite at no rotation


def cross(a: Sequence[Any], b: Sequence[Any]) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def dot(a: Sequence[Any], b: Sequence[Any]) -> Any:
    first, *rest = (p * q for p, q in zip(a, b, strict=True))
    return sum(rest, first)


def rotate(q: Sequence[Any], vector: Sequence[Any]) -> Vector:
    """A vector of the body in the world's axes, if `q` is the attitude."""
    w, *axis = q
    once = cross(axis, vector)
    twice = cross(axis, once)
    x, y, z = (v + 2 * (w * a + b) for v, a, b in zip(vector, once, twice, strict=True))
    return x, y, z


def unrotate(q: Sequence[Any], vector: Sequence[Any]) -> Vector:
    """A vector of the world in the body's axes, if `q` is the attitude."""
    return rotate(inverse(q), vector)


def rotate_euler(angles: Sequence[Any], vector: Sequence[Any]) -> Vector:
    """`rotate`, by (roll, pitch, yaw)."""
    return rotate(from_euler(*angles), vector)


def unrotate_euler(angles: Sequence[Any], vector: Sequence[Any]) -> Vector:
    """`unrotate`, by (roll, pitch, yaw)."""
    return unrotate(from_euler(*angles), vector)


def inverse(q: Sequence[Any]) -> Quaternion:
    return q[0], -q[1], -q[2], -q[3]


def product(a: Sequence[Any], b: Sequence[Any]) -> Quaternion:
    """The attitude `a`, turned further by `b` about its own axes."""
    (w, *u), (s, *v) = a, b
    x, y, z = (w * q + s * p + c for p, q, c in zip(u, v, cross(u, v), strict=True))
    return w * s - dot(u, v), x, y, z


def normalised(q: Sequence[Any]) -> Quaternion:
    scale = 1 / np.sqrt(dot(q, q))
    return q[0] * scale, q[1] * scale, q[2] * scale, q[3] * scale


def from_rotation_vector(vector: Sequence[Any]) -> Quaternion:
    """The turn about `vector` by its length."""
    angle = np.sqrt(dot(vector, vector) + _TINY)
    scale = np.sin(angle / 2) / angle
    return np.cos(angle / 2), vector[0] * scale, vector[1] * scale, vector[2] * scale


def to_rotation_vector(q: Sequence[Any]) -> Vector:
    """The shorter way round, so that q and -q agree."""
    w, *axis = q
    sine = np.sqrt(dot(axis, axis) + _TINY)
    scale = np.where(w < 0, -2.0, 2.0) * np.arctan2(sine, abs(w)) / sine
    return axis[0] * scale, axis[1] * scale, axis[2] * scale


def from_euler(roll: Any, pitch: Any, yaw: Any) -> Quaternion:
    (cr, sr), (cp, sp), (cy, sy) = ((np.cos(a / 2), np.sin(a / 2)) for a in (roll, pitch, yaw))
    a, b, c, d = cy * cp, sy * sp, cy * sp, sy * cp
    return a * cr + b * sr, a * sr - b * cr, c * cr + d * sr, d * cr - c * sr


def to_euler(q: Sequence[Any]) -> Vector:
    """Roll, pitch and yaw. With the nose straight up or down, only their sum or difference has
    a meaning, and that is right (Bernardes and Viollet 2022)."""
    w, x, y, z = q
    a, b, c, d = w + y, z - x, w - y, z + x
    pitch = 2 * np.arctan2(np.sqrt(a * a + b * b), np.sqrt(c * c + d * d)) - np.pi / 2
    minus, plus = np.arctan2(b, a), np.arctan2(d, c)
    return _wrapped(plus - minus), pitch, _wrapped(plus + minus)


def _wrapped(angle: Any) -> Any:
    return np.arctan2(np.sin(angle), np.cos(angle))


def mounted(given: Any, name: str = "mounting") -> Vector:
    """A user's mounting, which is in degrees, as roll, pitch and yaw; otherwise `ValueError`."""
    roll, pitch, yaw = map(math.radians, checked_triple(given, name))
    return roll, pitch, yaw


def checked_triple(given: Any, name: str) -> Vector:
    """A user's mounting or lever arm as three floats; otherwise `ValueError`."""
    try:
        x, y, z = (number(each, name) for each in given)
    except (TypeError, ValueError):
        raise ValueError(f"{name!r} must be three numbers, not {given!r}") from None
    return x, y, z
