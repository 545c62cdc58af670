"""The cuthbert side: a bootstrap filter on JAX in float64, on one thread, with a mean a step.

The whole record is one compiled scan, which spares it the cost of a call for each reading and,
unlike `cuthbert.filter`, that of keeping every cloud.
"""

import os
import time
from functools import cache

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false --xla_cpu_prefer_vector_width=512"

import jax
import jax.numpy as jnp
from cuthbert.smc.particle_filter import build_filter
from cuthbertlib.resampling.adaptive import ess_decorator
from systems import half_square, serve

jax.config.update("jax_enable_x64", True)


def systematic(key, logits, positions, n):
    """By counting offspring, which is quicker than the library's call back into Python."""
    ends = jnp.ceil(n * jnp.cumsum(jax.nn.softmax(logits)) - jax.random.uniform(key)).astype(int)
    marks = jnp.zeros(n, int).at[ends[:-1]].add(1, mode="drop", indices_are_sorted=True)
    ancestors = jnp.cumsum(marks)
    return ancestors, jnp.zeros(n), jax.tree.map(lambda column: column[ancestors], positions)


@cache
def compiled(system, n, threshold):
    states = len(system.mean)

    def start(key):
        return list(system.mean + system.std * jax.random.normal(key, (states,)))

    def move(key, x, z):
        return system.move(jnp, x, jax.random.normal(key, (states,)), z)

    def weigh(before, x, z):
        return -half_square(system.residuals(jnp, x, z))

    resample = ess_decorator(systematic, threshold) if threshold < 1 else systematic
    pf = build_filter(start, move, weigh, n, resample)

    def mean(state):
        weights = jax.nn.softmax(state.log_weights)
        return jnp.array([weights @ column for column in state.particles])

    def step(state, given):
        state = pf.filter_combine(state, pf.filter_prepare(given[0], key=given[1]))
        return state, mean(state)

    @jax.jit
    def whole(key, first, rest):
        keys = jax.random.split(key, len(rest["t"]) + 2)
        state = pf.init_prepare(key=keys[0])
        # The first reading is of the prior's own particles.
        logs = weigh(None, state.particles, first)
        state = state._replace(key=keys[1], log_weights=logs, model_inputs=first)
        return jnp.vstack([mean(state), jax.lax.scan(step, state, (rest, keys[2:]))[1]])

    return whole


def run(system, readings, n, seed, threshold=0.8):
    first = {name: jnp.float64(value) for name, value in readings[0].items()}
    rest = {name: jnp.array([reading[name] for reading in readings[1:]]) for name in first}
    arguments = jax.random.key(seed), first, rest
    whole = compiled(system, n, threshold).lower(*arguments).compile()
    began = time.process_time()
    means = whole(*arguments).block_until_ready()
    return time.process_time() - began, means


serve(run)
