"""The per-decision doubly robust estimate (Jiang and Li 2016), with fitted Q evaluation's critic as its model."""

from dataclasses import dataclass

import numpy as np

COVERAGE = 0.95
#: With fewer effective episodes, the estimate is hardly more than the critic's, and its interval is too narrow.
FEWEST_EFFECTIVE = 30


@dataclass(frozen=True)
class DoublyRobust:
    estimate: float
    low: float
    high: float
    #: Kish's effective sample size of the episodes' weights, as far ahead as the discount looks.
    effective_episodes: float

    def surely_below(self, other: "DoublyRobust") -> bool:
        return self.effective_episodes >= FEWEST_EFFECTIVE and self.high < other.low


def doubly_robust(
    first_values: np.ndarray,
    td_errors: np.ndarray,
    ratios: np.ndarray,
    starts: np.ndarray,
    last: np.ndarray,
    discount: float,
) -> DoublyRobust:
    """The critic's value of each episode's start, corrected by its importance-weighted TD errors along that episode.

    Args:
        first_values, starts: For each episode, that value and the number of its first transition.
        td_errors: For each transition, r + γ·Q(s', the policy's action) − Q(s, the logged action).
        ratios: The policy's probability of each logged action over its propensity, or an unbiased draw of that.
        last: Where an episode or its first stretch ends. From there on, the critic stands alone.

    >>> both = np.array([1.0, 1.0])
    >>> doubly_robust(5 * both, both, np.array([2.0, 0.0]), np.array([0, 1]), both > 0, 0.9).estimate
    6.0
    """
    values, weights = first_values.astype(float), np.ones(len(starts))
    weights_ahead, running, step = weights.copy(), np.arange(len(starts)), 0
    while len(running):
        numbers = starts[running] + step
        weights[running] *= ratios[numbers]
        values[running] += discount**step * weights[running] * td_errors[numbers]
        if step * (1 - discount) < 1:
            weights_ahead = weights.copy()
        running, step = running[~last[numbers] & (weights[running] > 0)], step + 1
    effective = weights_ahead.sum() ** 2 / max(np.square(weights_ahead).sum(), 1e-300)
    return DoublyRobust(float(values.mean()), *_interval(values), float(effective))


def _interval(values: np.ndarray) -> tuple[float, float]:
    """Student's, allowing for the few heavy episodes that importance weights make.

    They leave fewer degrees of freedom, and it reaches further to their side, by Hall's transformation (1992).

    >>> low, high = _interval(np.array([0.0] * 90 + [10.0] * 10))
    >>> high - 1 > 1 - low > 0
    True
    """
    from scipy.special import stdtrit  # late: a report reads these estimates, and does not wait for SciPy

    mean, error = values.mean(), values.std(ddof=1) / np.sqrt(len(values))
    if not error > 0:
        return float(mean), float(mean)
    shares = (values - mean) / np.linalg.norm(values - mean)
    freedom, skew = min(len(values) - 1, 1 / np.sum(shares**4)), np.sum(shares**3)
    ends = stdtrit(freedom, (1 + COVERAGE) / 2) * np.array([-1, 1])
    if abs(skew) > 1e-6:
        ends = np.append(ends, 3 * (np.cbrt(1 + skew * (ends - skew / 6)) - 1) / skew)
    return float(mean - error * ends.max()), float(mean - error * ends.min())
