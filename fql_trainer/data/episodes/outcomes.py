"""Rewards that stand far out from those of ordinary steps, as the outcome of an episode does."""

import numpy as np

#: Such a reward lies this many times further from the usual reward than those of other steps do.
STANDS_OUT = 3
#: Among rewards that vary, fewer ordinary ones show no pattern, and fewer outcomes may be chance.
FEWEST_ORDINARY, FEWEST_OUTCOMES = 8, 3
#: Last rewards are outcomes only if they make up this share of the reward signal.
LEAST_SHARE = 0.25


def standing_out(rewards: np.ndarray, ordinary: np.ndarray) -> tuple[np.ndarray, float]:
    """Which `rewards` lie far from the `ordinary` ones, and their share of all squared deviations from the usual."""
    if len(ordinary) < (FEWEST_ORDINARY if ordinary.any() else 1):
        return np.zeros(len(rewards), bool), 0.0
    usual = np.median(ordinary)
    deviations, others = np.square(rewards - usual, dtype=float), np.square(ordinary - usual, dtype=float)
    far = deviations > STANDS_OUT**2 * others.mean()
    return far, float(deviations[far].sum() / (deviations[far].sum() + others.sum())) if far.any() else 0.0


def outcomes_among(rewards: np.ndarray, last: np.ndarray) -> np.ndarray:
    """For each of the `last` rows of the episodes, whether its reward is an outcome. An unknown reward is NaN.

    >>> outcomes_among(np.array([0, 0, 5, 0, 0, 0, 0]), np.array([2, 6])).tolist()
    [True, False]
    """
    inner = np.delete(rewards, last)
    inner = inner[~np.isnan(inner)]
    far, share = standing_out(rewards[last], inner)
    if not far.any() or not np.ptp(inner):
        return far
    # A cost that grows, or a goal that pays while it is held, stands out in the step before too.
    earlier = standing_out(rewards[np.setdiff1d(last - 1, [-1, *last])], inner)[0]
    return far & (share > LEAST_SHARE and far.sum() >= max(FEWEST_OUTCOMES, 5 * earlier.sum()))
