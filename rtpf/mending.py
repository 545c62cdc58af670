"""Clearing from a belief whatever would make the motion fail again at every later message."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.cloud import Cloud
from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.functions import Step
from rtpf.legs import Legs, Shift
from rtpf.model import Model

_MOST_CALLS = 256
_HIDDEN = 2**40  # added to the keys of trial moves, whose random numbers no step has


def mend(engine: Engine, steps: tuple[Step, ...], error: ModelError) -> None:
    """After a `ModelError` in an update that had these new `steps`.

    The cloud is moved along its stored legs, less any that fail. Particles that the motion turns
    into NaN give way to others, and held inputs that it cannot take to the ones before. If the
    belief is not at fault, it stays as it is.
    """
    old = engine.belief
    if not (old.legs or steps):
        return
    cloud, serial = engine.free_cloud(), old.serial + 1
    cloud.begin(serial, old.cloud, (), (), serial)
    size = engine.cloud_size
    engine.sampler.draw_into(cloud, size, resample=True)
    timeline, faulty = old.timeline, False
    with np.errstate(all="ignore"):
        for index, leg in enumerate(old.legs):
            moved, sound = _tried(engine, cloud, (leg,), index)
            faulty |= not sound.all()
            if sound.any():
                _keep(cloud, moved, sound)
        sound = _tried(engine, cloud, steps, -1)[1]
        if not sound.all() and timeline.former != timeline.inputs:
            before = tuple(Step(s.t, s.dt, timeline.former, s.p, None) for s in steps)
            held = all(step.u is timeline.inputs for step in steps)
            if held and (better := _tried(engine, cloud, before, -1)[1]).sum() > 2 * sound.sum():
                timeline, sound, faulty = replace(timeline, inputs=timeline.former), better, True
        if not sound.any():
            sound = _accepted(engine.model, cloud.particles[:, :size], steps[0])
            sound &= not sound.all()
    if sound.any() and not sound.all():
        _keep(cloud, cloud.copy(), sound)
        faulty = True
    # A fault that these random numbers missed would come back with the same ones as before.
    if faulty or (sound.all() and str(error).startswith(engine.model.transition.label)):
        engine.remember(cloud, timeline.t)
        legs = (Shift(np.zeros(len(engine.model.names))),)  # so that none asks for its ancestors
        engine.belief = replace(old, timeline=timeline, cloud=cloud, legs=legs, serial=serial)


def _tried(engine: Engine, cloud: Cloud, legs: Legs, index: int) -> tuple[Cloud, Flags]:
    """A copy of the cloud after `legs`, and which of its particles came through."""
    moved = engine.sampler.new_cloud(cloud.n, cloud.lineage)
    moved.key = cloud.key + _HIDDEN * (index + 2)
    _keep(moved, cloud, np.ones(cloud.n, dtype=bool))
    try:
        engine.sampler.extend(moved, legs)
    except ModelError:
        if moved.ess == moved.ess:  # an exception, rather than a NaN
            return moved, np.zeros(cloud.n, dtype=bool)
    return moved, np.asarray((np.abs(moved.particles[:, : cloud.n]) < 1e150).all(axis=0))


def _accepted(model: Model, states: Floats, step: Step) -> Flags:
    """The particles for which the motion raises no exception, as far as halving finds them."""
    accepted, parts = np.zeros(states.shape[1], dtype=bool), deque([np.arange(states.shape[1])])
    for _ in range(_MOST_CALLS):
        if not parts:
            break
        part = parts.popleft()
        try:
            model.move(
                states[:, part], np.repeat(model.motion.noise.mean[:, None], len(part), 1), step
            )
            accepted[part] = True
        except ModelError:
            parts += np.array_split(part, 2) if len(part) > 1 else []
    return accepted


def _keep(cloud: Cloud, source: Cloud, sound: Flags) -> None:
    """Fill `cloud` with the `sound` particles of `source`, and copies of them for the others."""
    n, picks = source.n, np.arange(source.n)
    picks[~sound] = np.resize(np.flatnonzero(sound), n - np.count_nonzero(sound))
    cloud.vary(source.varied)
    cloud.rows[: len(source.rows), :n] = source.rows[:, picks]
    cloud.shared[:], cloud.n = source.shared, 0
    if cloud.lineage:
        cloud.parents[:n] = source.parents[picks]
    cloud.append(source.particles[:, picks], np.zeros(n))
