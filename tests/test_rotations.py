"""The rotation functions against SciPy."""

import numpy as np
from scipy.spatial.transform import Rotation

from rtpf import Gaussian, Model, Motion, ParticleFilter, Sensor, State
from rtpf import rotations as r

AWKWARD = [(0, 0, 0), (0.3, np.pi / 2, 1), (0.3, -np.pi / 2, 1), (0, 0, np.pi), (np.pi, 0, 0)]
ANGLES = np.vstack([AWKWARD, np.random.default_rng(1).uniform(-1, 1, (50, 3)) * [3, 1.5, 3]])
TURNS = Rotation.from_euler("xyz", ANGLES)
Q = tuple(TURNS.as_quat(scalar_first=True).T)
VECTORS = np.random.default_rng(2).normal(size=(len(ANGLES), 3))


def same(q, turns):
    found = Rotation.from_quat(np.transpose(q), scalar_first=True)
    return (found * turns.inv()).magnitude().max() < 1e-12 and np.allclose(r.dot(q, q), 1)


def test_vectors_turn_as_in_scipy():
    forward, back = TURNS.apply(VECTORS).T, TURNS.inv().apply(VECTORS).T
    assert np.allclose(r.rotate(Q, VECTORS.T), forward)
    assert np.allclose(r.unrotate(Q, VECTORS.T), back)
    assert np.allclose(r.rotate_euler(ANGLES.T, VECTORS.T), forward)
    assert np.allclose(r.unrotate_euler(ANGLES.T, VECTORS.T), back)
    assert np.allclose(r.cross(VECTORS.T, ANGLES.T), np.cross(VECTORS, ANGLES).T)
    assert np.allclose(r.rotate_euler((0, 0, np.pi / 2), (1, 0, 0)), (0, 1, 0))  # nose to the east


def test_conversions_and_products_agree_with_scipy():
    assert same(r.from_euler(*ANGLES.T), TURNS)
    assert same(r.from_rotation_vector(TURNS.as_rotvec().T), TURNS)
    assert same(r.product(Q, [part[::-1] for part in Q]), TURNS * TURNS[::-1])
    assert same(r.normalised([3 * part for part in r.inverse(Q)]), TURNS.inv())
    for q in (Q, [-part for part in Q]):
        assert same(r.from_euler(*r.to_euler(q)), TURNS)
        assert np.allclose(np.transpose(r.to_euler(q))[5:], ANGLES[5:])
        assert np.allclose(np.transpose(r.to_rotation_vector(q))[5:], TURNS.as_rotvec()[5:])


def test_they_compile():
    def sensor(x, step):
        q = r.product(r.from_euler(x.a, 0.1, 0.2), r.from_rotation_vector((0.0, x.a, 0.0)))
        z = r.to_euler(r.normalised(q))[0] + r.to_rotation_vector(q)[1]
        return {"z": z + r.unrotate(q, (1, 2, 3))[0]}

    motion = Motion(lambda x, noise, step: {"a": x.a + noise.a}, {"a": Gaussian(0, 1)})
    sensors = {"s": Sensor(sensor, {"z": Gaussian(0, 1)})}
    model = Model({"a": State(Gaussian(0, 1))}, motion, sensors)
    fused, plain = (ParticleFilter(model, seed=1, fuse=fuse) for fuse in (True, False))
    assert np.allclose(fused.update("s", z=1.0, t=0).mean, plain.update("s", z=1.0, t=0).mean)
    assert not fused.unfused
