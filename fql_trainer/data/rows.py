"""What a reader hands over: a file's steps as named arrays, before episodes are found."""

from dataclasses import dataclass, field

import numpy as np

from fql_trainer.envs.settings import Simulator


@dataclass
class Rows:
    """One row for each step, episodes one after another. Row i's reward and flags belong to its action.

    `terminated` rows are never bootstrapped from, and end their episode. `ends` marks the other
    last rows, and is None if the file cannot mark any.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ends: np.ndarray | None = None
    next_observations: np.ndarray | None = None

    # What the file says about itself.
    discrete: bool | None = None
    action_low: np.ndarray | None = None
    action_high: np.ndarray | None = None
    simulator: Simulator | None = None
    warnings: list[str] = field(default_factory=list)
