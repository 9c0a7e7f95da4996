"""Warnings about data that can be trained on, but may not mean what it seems to."""

from collections.abc import Iterator

import numpy as np

from fql_trainer.data.actions import Actions
from fql_trainer.data.episodes import Episodes, last_steps
from fql_trainer.data.rows import Rows, of_the_team


def doubts(rows: Rows, episodes: Episodes, actions: Actions) -> Iterator[str]:
    yield from _about_ends(rows, episodes)
    if (gaps := episodes.gaps).any():
        yield (
            f"In {gaps.sum():,} of {len(gaps):,} rows, first in row {gaps.argmax()}, the next observation is not the "
            "following row's, though no episode ends there. Each row still trains, but n-step targets stop at these "
            "gaps, and the episodes' count and returns may be wrong. Save the rows in order, with their timeouts."
        )
    yield from _about_choices(rows, actions) if actions.discrete else _about_bounds(rows, actions)
    for name, values in (("Observation", rows.observations), ("Action", rows.actions)):
        values = values.reshape(-1, values.shape[-1])
        least, most = values.min(0), values.max(0)
        spacing = np.spacing(np.maximum(-least, most))
        for column in np.flatnonzero((spacing > 1e-3) & (most - least < 100 * spacing)):
            yield (
                f"{name} column {column} stays near {most[column]:.4g}, where float32 can only tell steps of "
                f"{spacing[column]:.2g} apart. If smaller changes matter, subtract that offset before saving."
            )


def _about_ends(rows: Rows, episodes: Episodes) -> Iterator[str]:
    last, steps = last_steps(episodes.ends, rows.final)
    terminated = of_the_team(episodes.terminated)[last]
    if len(last) == 1 and not terminated[0] and (rows.ends is None or not rows.ends[-1]):
        yield (
            f"No row is marked as an episode's end, so all {len(rows):,} count as one episode. "
            "If episodes ended at a time limit, set dataset.max_episode_steps."
        )
    longest = int((steps[terminated] == steps.max()).sum())
    if not rows.causes_known and longest > 2 and longest >= 0.01 * len(steps):
        share = "All" if longest == terminated.sum() else f"{longest:,} of the"
        yield (
            f"{share} {terminated.sum():,} terminations come after exactly {steps.max():,} steps, which looks like a "
            f"time limit. If it is one, set dataset.max_episode_steps={steps.max()}, or the values will be biased."
        )


def _about_bounds(rows: Rows, actions: Actions) -> Iterator[str]:
    slack = 1e-5 * (actions.high - actions.low)
    outside = (actions.values < actions.low - slack) | (actions.values > actions.high + slack)
    if count := (outside.reshape(len(rows), -1).any(1) & ~rows.final).sum():
        yield (
            f"{count:,} of {(~rows.final).sum():,} actions lie outside their bounds, and are clipped. "
            "If the bounds are wrong, set dataset.action_low and dataset.action_high."
        )


def _about_choices(rows: Rows, actions: Actions) -> Iterator[str]:
    chosen = actions.values.astype(np.int64)
    unseen = np.flatnonzero(np.bincount(chosen.ravel(), minlength=actions.size) == 0)
    if len(unseen):
        yield (
            f"Of {actions.size:,} choices, {len(unseen):,} never occur ({', '.join(map(str, unseen[:8]))}), so their "
            "values are guesses. Keep algo.cql_weight above 0. If the count is wrong, set dataset.num_actions."
        )
    if (mask := rows.seen.get("action_mask")) is not None:
        illegal = ~np.take_along_axis(mask, chosen, -1)[..., 0] & mask.any(-1)
        illegal = illegal.reshape(len(rows), -1).any(1) & ~rows.final
        if illegal.any():
            yield (
                f"In {illegal.sum():,} rows, first in row {illegal.argmax()}, the logged action is one that the mask "
                "forbids. It counts as legal there. Check that each mask is saved in the row of the action it governs."
            )
