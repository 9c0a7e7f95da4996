"""Tests that hold however often one looks. They take the difference between the arms in each pair of episodes."""

import bisect
import math

import numpy as np

#: The prior of the mixture has this standard deviation, in those of a difference.
EFFECT_SIZE = 1.0
#: The test of harm bets these shares of its wealth on a difference of the usual size, and never more than the last.
BETS, MOST_AT_STAKE = np.array([0.4, 0.9, 1.5]), 0.95
MOST_PAIRS = 10_000


def reach(count: int, error_rate: float) -> float:
    """Half the interval's width after so many differences, in their standard deviations.

    This is the confidence sequence of the normal-mixture t-test (Wang and Ramdas, arXiv 2310.03722). It is exact for
    normal differences, and asymptotic for others. With too few, it is infinite.

    >>> reach(3, 0.05), round(reach(20, 0.05), 2)
    (inf, 0.79)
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
    """The wealth from betting that each difference is positive, by its size among those so far.

    If either sign is as likely, the chance that it ever reaches N is at most 1 in N. No difference counts for more than
    the stake, so a few huge ones cannot hide a steady one, as they do from the interval.

    >>> round(odds_of_a_rise(np.array([3.0, 900.0, 0.0, 500.0])), 1)
    5.8
    """
    sizes = np.sqrt(np.square(differences).cumsum() / np.arange(1, len(differences) + 1))
    wins = np.outer(differences / np.where(sizes > 0, sizes, 1), BETS).clip(-MOST_AT_STAKE, MOST_AT_STAKE)
    return float(np.exp(np.log1p(wins).sum(0).clip(max=700)).mean())


def pairs_to_show(gain: float, deviation: float, error_rate: float, fewest: int) -> int | None:
    """After how many pairs the interval is likely to exclude 0. It is None for more than `MOST_PAIRS`."""
    counts = range(fewest, MOST_PAIRS + 1)
    first = bisect.bisect(counts, False, key=lambda count: reach(count, error_rate) * deviation < gain)
    return counts[first] if first < len(counts) else None
