"""Warnings about data that can be trained on, but may not mean what it seems to."""

from collections.abc import Iterator

import numpy as np

from fql_trainer.data.rows import Rows


def doubts(rows: Rows, ends: np.ndarray, gaps: np.ndarray, low: np.ndarray, high: np.ndarray) -> Iterator[str]:
    """`ends` marks each episode's last row, and `gaps` the other rows that the next row does not continue."""
    yield from _about_ends(rows, ends)
    if gaps.any():
        yield (
            f"In {gaps.sum():,} of {len(gaps):,} rows, first in row {gaps.argmax()}, the next observation is not the "
            "following row's, though no episode ends there. Each row still trains, but n-step targets stop at these "
            "gaps, and the episodes' count and returns may be wrong. Save the rows in order, with their timeouts."
        )
    slack = 1e-5 * (high - low)
    outside = ((rows.actions < low - slack) | (rows.actions > high + slack)).any(1)
    if outside.any():
        yield (
            f"{outside.sum():,} of {len(outside):,} actions lie outside their bounds, and are clipped. "
            "If the bounds are wrong, set dataset.action_low and dataset.action_high."
        )
    for name, values in (("Observation", rows.observations), ("Action", rows.actions)):
        least, most = values.min(0), values.max(0)
        spacing = np.spacing(np.maximum(-least, most))
        for column in np.flatnonzero((spacing > 1e-3) & (most - least < 100 * spacing)):
            yield (
                f"{name} column {column} stays near {most[column]:.4g}, where float32 can only tell steps of "
                f"{spacing[column]:.2g} apart. If smaller changes matter, subtract that offset before saving."
            )


def _about_ends(rows: Rows, ends: np.ndarray) -> Iterator[str]:
    if ends.sum() == 1 and not rows.terminated[-1] and (rows.ends is None or not rows.ends[-1]):
        yield (
            f"No row is marked as an episode's end, so all {len(ends):,} count as one episode. "
            "If episodes ended at a time limit, set dataset.max_episode_steps."
        )
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)[rows.terminated[ends]]
    if rows.ends is None and len(lengths) > 2 and np.ptp(lengths) == 0:
        yield (
            f"All {len(lengths):,} terminations come after exactly {lengths[0]:,} steps, which looks like a time "
            "limit. If it is one, save those flags as timeouts and not as terminals, or the values will be biased."
        )
