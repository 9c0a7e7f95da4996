"""Telling apart environments that a Python caller passes, which have no settings to tell them by."""

import contextlib

import numpy as np

from fql_trainer.envs.guarded import Guarded
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.support.errors import SimulatorError

STEPS = 50


def probe(simulator: SimulatorSpec) -> list[float] | None:
    """A few figures of one short episode with fixed random actions. It is None if they do not repeat."""
    with contextlib.suppress(SimulatorError), contextlib.closing(Guarded(simulator, states=False)) as env:
        first, second = _episode(env), _episode(env)
        return first if first == second else None
    return None


def differ(first: list[float] | None, second: list[float] | None) -> bool:
    """Another machine may round otherwise."""
    return first is not None and second is not None and not np.allclose(first, second, rtol=1e-4, atol=1e-9)


def _episode(env: Guarded) -> list[float]:
    outcomes = [env.reset(0)]
    while len(outcomes) <= STEPS and not (outcomes[-1].terminated.all() or outcomes[-1].truncated):
        outcomes.append(env.step(np.asarray(env.env.action_space.sample())))
    observations, rewards = (np.array([outcome[field] for outcome in outcomes], float) for field in range(2))
    moves = np.abs(np.diff(observations, axis=0))
    return [float(figure) for figure in (len(outcomes), rewards.sum(), np.abs(observations).sum(), moves.sum())]
