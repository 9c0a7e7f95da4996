"""Where episodes end, and which of those ends are terminations."""

from dataclasses import dataclass, field

import numpy as np

from fql_trainer.data.column import spans
from fql_trainer.data.rows import Rows, of_the_team


@dataclass(frozen=True)
class Episodes:
    """Flags for each row."""

    ends: np.ndarray
    terminated: np.ndarray
    #: Rows within an episode whose stored next observation is not the following row's.
    gaps: np.ndarray
    warnings: list[str] = field(default_factory=list)


def find_episodes(rows: Rows, limit: int | None, simulators_limit: int | None = None) -> Episodes:
    """`limit` is the user's word for how long an episode may last. The simulator's serves only to cut unmarked data."""
    terminated = np.zeros(len(rows), bool) if rows.terminated is None else rows.terminated.copy()
    ends = np.zeros(len(rows), bool) if rows.ends is None else rows.ends.copy()
    if not rows.ends_decide:
        ends |= of_the_team(terminated)
    ends &= ~np.roll(rows.final, -1)  # the flags are on the last step, but the episode has one more row
    marked = ends[-1]
    ends[-1] = True  # a log that stops in mid-episode keeps its tail
    if limit is not None and not rows.causes_known:
        last, steps = last_steps(ends, rows.final)
        if rows.terminated is None and rows.ends is not None:
            terminated[last[steps < limit]] = True
            terminated[-1] &= marked
        terminated[last[steps == limit]] = False
    if cut := limit or (simulators_limit if rows.ends is None else None):
        last, steps = last_steps(ends, rows.final)
        for stop, length in zip(last[steps > cut], steps[steps > cut], strict=True):
            ends[stop - length + cut : stop : cut] = True
    return Episodes(ends, terminated, _gaps(rows, ends))


def last_steps(ends: np.ndarray, final: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each episode, the row of its last step and its number of steps."""
    stops = np.flatnonzero(ends)
    return stops - final[stops], np.diff(stops, prepend=-1) - final[stops]


def _gaps(rows: Rows, ends: np.ndarray) -> np.ndarray:
    gaps = np.zeros(len(rows), bool)
    if (after := rows.seen_next.get("observation")) is not None:
        for span in spans(len(rows) - 1, after[0].size):
            same = np.isclose(after[span], rows.observations[1:][span], rtol=1e-4, atol=1e-6)
            gaps[span] = ~same.reshape(len(same), -1).all(1)
    return gaps & ~ends
