"""Checked transitions with known episodes, and the one step that makes them from any reader's rows."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from fql_trainer.data.doubts import doubts
from fql_trainer.data.rows import Rows
from fql_trainer.errors import UserError


@dataclass(frozen=True)
class Dataset:
    """Transitions in episode order and in the user's units.

    `last` marks a transition that the next one does not continue: an episode's last, or one before a gap in the log.
    """

    name: str
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    last: np.ndarray
    #: Of every episode, with the rewards of rows that are not transitions.
    returns: np.ndarray
    action_low: np.ndarray
    action_high: np.ndarray
    warnings: list[str]

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def observation_size(self) -> int:
        return self.observations.shape[1]

    @property
    def action_size(self) -> int:
        return self.actions.shape[1]

    def summary(self) -> dict[str, Any]:
        digest = hashlib.sha256()
        for array in (
            self.observations,
            self.actions,
            self.rewards,
            self.next_observations,
            self.terminated,
            self.last,
        ):
            digest.update(np.ascontiguousarray(array).data)
        return {
            "name": self.name,
            "fingerprint": digest.hexdigest()[:16],
            "episodes": len(self.returns),
            "transitions": len(self),
            "terminations": int(self.terminated.sum()),
            "observation_size": self.observation_size,
            "action_size": self.action_size,
            "discrete": False,
            "agents": 1,
            "mean_return": float(self.returns.mean()),
            "warnings": self.warnings,
        }


def assemble(name: str, rows: Rows, limit: int | None, action_low: np.ndarray, action_high: np.ndarray) -> Dataset:
    """Find the episodes, ending each after `limit` steps at the latest, and keep the rows that are transitions."""
    ends = _episode_ends(rows, limit)
    episode = np.cumsum(ends) - ends
    keep: slice | np.ndarray
    gaps = np.zeros(len(ends), bool)
    if rows.next_observations is None:
        # An episode's last row has no successor. That matters unless it terminates: then none is ever used.
        keep = np.flatnonzero(~ends | rows.terminated)
        next_observations = rows.observations[np.where(ends[keep], keep, keep + 1)]
    elif rows.next_observations.shape != rows.observations.shape:
        raise UserError(
            f"{name}: next_observations has shape {rows.next_observations.shape} and observations "
            f"{rows.observations.shape}. Save both with the same columns."
        )
    else:
        keep, next_observations = slice(None), rows.next_observations
        gaps[:-1] = ~ends[:-1] & ~np.isclose(next_observations[:-1], rows.observations[1:], rtol=1e-4, atol=1e-6).all(1)
    if not len(next_observations):
        raise UserError(
            f"{name} has no transitions: every row ends an episode without terminating it, so none has a successor. "
            "Check its timeouts, or add next_observations."
        )
    return Dataset(
        name=name,
        observations=rows.observations[keep],
        actions=rows.actions[keep],
        rewards=rows.rewards[keep],
        next_observations=next_observations,
        terminated=rows.terminated[keep],
        last=(np.diff(episode[keep], append=-1) != 0) | gaps[keep],
        returns=np.bincount(episode, rows.rewards),
        action_low=action_low,
        action_high=action_high,
        warnings=[*rows.warnings, *doubts(rows, ends, gaps, action_low, action_high)],
    )


def _episode_ends(rows: Rows, limit: int | None) -> np.ndarray:
    ends = rows.terminated.copy() if rows.ends is None else rows.terminated | rows.ends
    ends[-1] = True  # a log that stops in mid-episode keeps its tail
    if limit is not None:
        row = np.arange(len(ends))
        start = np.maximum.accumulate(np.where(np.roll(ends, 1), row, 0))
        ends |= (row - start + 1) % limit == 0
    return ends
