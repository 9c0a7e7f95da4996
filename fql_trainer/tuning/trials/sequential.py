"""Tests that hold however often one looks. They take the difference between the arms in each pair of episodes."""

import itertools
import math

import numpy as np

#: The prior of the mixture has this standard deviation, in those of a difference.
EFFECT_SIZE = 1.0
#: The shares of its wealth that the test of signs bets on each pair.
BETS = np.array([0.2, 0.5, 0.9])
MOST_PAIRS = 10_000


def reach(count: int, error_rate: float) -> float:
    """Half the interval's width after so many differences, in their standard deviations.

    This is the confidence sequence of the normal-mixture t-test (Wang and Ramdas, arXiv 2310.03722). It is exact for
    normal differences, and asymptotic for others. With too few, it is infinite.

    >>> reach(3, 0.05), round(reach(20, 0.05), 2)
    (inf, 0.8)
    """
    if count < 2:
        return math.inf
    precision = EFFECT_SIZE**-2
    root = (error_rate**2 * precision / (count + precision)) ** (1 / count)
    room = root * (count + precision) - precision
    return math.sqrt((count + precision) * (1 - root) / room) if room > 0 else math.inf


def interval(differences: np.ndarray, error_rate: float) -> tuple[float, float]:
    """For their mean. The chance that it ever misses that mean is `error_rate`."""
    if math.isinf(width := reach(len(differences), error_rate)):
        return -math.inf, math.inf
    mean, deviation = float(differences.mean()), float(differences.std())
    return mean - width * deviation, mean + width * deviation


def odds_of_a_rise(differences: np.ndarray) -> float:
    """The wealth from betting that each difference is positive. With a fair coin, it reaches 20 at most once in 20.

    Only signs count, so a few huge differences cannot hide a steady one, as they do from the interval.

    >>> round(odds_of_a_rise(np.array([3.0, 900.0, 0.0, 1.0])), 1)
    4.0
    """
    rises, falls = (differences > 0).sum(), (differences < 0).sum()
    return float(np.exp(np.minimum(rises * np.log1p(BETS) + falls * np.log1p(-BETS), 700)).mean())


def pairs_to_show(gain: float, deviation: float, error_rate: float, fewest: int) -> int | None:
    """After how many pairs the interval is likely to exclude 0. It is None for more than `MOST_PAIRS`."""
    counts = itertools.takewhile(lambda count: count <= MOST_PAIRS, itertools.count(fewest))
    return next((count for count in counts if reach(count, error_rate) * deviation < gain), None)
