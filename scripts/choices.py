"""A task of three steps with three choices, whose policies have an exactly known value."""

from collections.abc import Callable

import numpy as np
import pandas as pd

STEPS, LEVELS = 3, 4
#: By level and choice, the mean reward and the behaviour's probability. A choice adds itself to the level, in a circle.
REWARDS = np.array([[0.0, 1.0, 0.2], [1.0, 0.0, 0.5], [0.3, 0.1, 1.5], [0.0, 2.0, 0.4]])
CHANCES = np.array([[0.5, 0.3, 0.2], [0.3, 0.5, 0.2], [0.3, 0.3, 0.4], [0.4, 0.3, 0.3]])


def log(episodes: int, seed: int) -> pd.DataFrame:
    rng, steps = np.random.default_rng(seed), []
    level = rng.integers(LEVELS, size=episodes)
    for step in range(STEPS):
        action = (rng.random((episodes, 1)) > CHANCES[level].cumsum(1)).sum(1).clip(max=2)
        columns = {"episode": range(episodes), "obs_level": level, "obs_step": step, "action": action}
        columns |= {"propensity": CHANCES[level, action], "reward": rng.normal(REWARDS[level, action], 0.5)}
        steps.append(pd.DataFrame(columns | {"terminated": step == STEPS - 1}))
        level = (level + action) % LEVELS
    return pd.concat(steps).sort_values("episode", kind="stable")


def value(choose: Callable[[pd.DataFrame], np.ndarray], discount: float) -> float:
    values, level = np.zeros(LEVELS), np.arange(LEVELS)
    for step in reversed(range(STEPS)):
        action = choose(pd.DataFrame({"obs_level": level, "obs_step": step}))
        values = REWARDS[level, action] + discount * values[(level + action) % LEVELS]
    return float(values.mean())
