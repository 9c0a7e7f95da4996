"""Where episodes end, and which of those ends are terminations."""

from dataclasses import dataclass, replace

import numpy as np

from fql_trainer.data.cameras import FRAME
from fql_trainer.data.column import spans
from fql_trainer.data.rows import Rows, of_the_team, team_rewards
from fql_trainer.data.settings import DatasetSettings

AT_THE_LIMIT = "Episodes that end after exactly {:,} steps count as truncated, whatever their flag."


@dataclass(frozen=True)
class Episodes:
    """Flags for each row."""

    ends: np.ndarray
    terminated: np.ndarray
    #: Rows within an episode that the following row does not continue.
    gaps: np.ndarray
    #: The ends that are only holes in the log.
    holes: np.ndarray
    #: The user's `dataset.max_episode_steps`.
    limit: int | None
    notes: list[str]
    warnings: list[str]
    #: Whether rewards for outcomes show that episodes really end, also at any length that looks like a time limit.
    rewards_outcomes: bool = False
    #: As for `Rows`.
    corrected: bool = False

    @property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.roll(self.ends, 1))

    @property
    def has_next_row(self) -> np.ndarray:
        return ~self.ends & ~self.gaps

    def returns(self, rewards: np.ndarray) -> np.ndarray:
        return np.add.reduceat(team_rewards(rewards), self.starts, dtype=np.float64)


def find_episodes(rows: Rows, settings: DatasetSettings, simulators_limit: int | None = None) -> Episodes:
    """The simulator's time limit only cuts data that marks no ends. The user's limit also marks truncations."""
    limit, notes, warnings = settings.max_episode_steps, [], []
    terminated = np.zeros(len(rows), bool) if rows.marks.terminated is None else rows.marks.terminated.copy()
    ends = np.zeros(len(rows), bool) if rows.marks.ends is None else rows.marks.ends.copy()
    inside = of_the_team(terminated) & ~ends
    goes_on = settings.terminals == "continue" or (settings.terminals == "auto" and rows.marks.ends_decide)
    if settings.terminals == "auto" and not goes_on and _in_runs(inside) and not _resets_after(rows, inside):
        goes_on = bool(ends.any())
        warnings.append(
            f"{rows.sources.get('terminals') or rows.sources['dones']} is set on runs of rows, as in AntMaze, where it "
            "stays set near the goal. Nothing is bootstrapped from these rows, "
            + (
                "but the episode goes on. If each such row ends an episode, set dataset.terminals=end."
                if goes_on
                else "and each ends an episode. If the episode goes on, set dataset.terminals=continue."
            )
        )
    if not goes_on:
        ends |= inside
    ends &= ~np.roll(rows.final, -1)  # the flags are on the last step, but the episode has one more row
    ends[-1] = True  # a log that stops in mid-episode keeps its tail

    holes = ends & rows.marks.pauses if rows.marks.pauses is not None else np.zeros(len(rows), bool)
    one_step = len(rows) > 1 and not rows.next and not rows.final.any() and not holes.any()
    if one_step and (limit == 1 or ends.all()):
        if not terminated.any() and not rows.marks.causes_known:
            terminated[:] = True
            notes.append("Every episode has a single step, which counts as terminated.")
        ends[:] = True
    elif limit is not None and not rows.marks.causes_known:
        last, steps = last_steps(ends, rows.final)
        if rows.marks.terminated is None and rows.marks.ends is not None:
            whole = ~holes[ends] & ~np.roll(holes[ends], 1)  # how long the others were is not known
            terminated[last[(steps < limit) & whole]] = True
            if whole.any():
                notes.append(f"Episodes that end before {limit:,} steps count as terminated.")
        elif terminated[last[steps == limit]].any():
            terminated[last[steps == limit]] = False
            notes.append(AT_THE_LIMIT.format(limit))
    if cut := limit or (simulators_limit if rows.marks.ends is None else None):
        last, steps = last_steps(ends, rows.final)
        for stop, length in zip(last[steps > cut], steps[steps > cut], strict=True):
            ends[stop - length + cut : stop : cut] = True
        if (steps > cut).any():
            notes.append(
                f"Episodes are cut after {cut:,} steps{'' if limit else ', which is the limit of the simulator'}."
            )
    return Episodes(ends, terminated, _gaps(rows, ends), holes, limit, notes, warnings)


def select(rows: Rows, episodes: Episodes, keep: np.ndarray) -> tuple[Rows, Episodes]:
    """Without the rows that are not to `keep`. An episode that loses a row is cut off before it."""
    keep = keep & ~(rows.final & ~np.roll(keep & ~episodes.ends, 1))  # a final observation needs its step
    cut, index = ~episodes.ends & ~np.roll(keep, -1), np.flatnonzero(keep)
    flags = {"ends": episodes.ends | cut, "gaps": episodes.gaps & ~cut, "terminated": episodes.terminated}
    flags["holes"] = episodes.holes | (cut & ~np.roll(rows.final, -1))
    return rows.at(index), replace(episodes, **{name: array[index] for name, array in flags.items()})


def _in_runs(flags: np.ndarray) -> bool:
    """Whether most of the flags are set on consecutive rows, unless the data consists of one-step episodes."""
    pairs = flags[1:] & flags[:-1]
    return bool(pairs.sum() > 0.6 * flags.sum() and pairs.sum() >= 3 and flags.mean() < 0.9)


def _resets_after(rows: Rows, flags: np.ndarray) -> bool:
    """Whether the observation moves much farther after those rows than after the others."""

    def usual_move(after: np.ndarray) -> float:
        index = np.flatnonzero(after[:-1])[:10_000]
        return float(np.nanmedian(rows.distances(index + 1, index)))

    return usual_move(flags) > 3 * usual_move(~flags)


def last_steps(ends: np.ndarray, final: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each episode, the row of its last step and its number of steps."""
    stops = np.flatnonzero(ends)
    return stops - final[stops], np.diff(stops, prepend=-1) - final[stops]


def _gaps(rows: Rows, ends: np.ndarray) -> np.ndarray:
    gaps = np.zeros(len(rows), bool) if rows.marks.gaps is None else rows.marks.gaps.copy()
    if (after := rows.next.get("observation")) is not None:
        for span in spans(len(rows) - 1, after[0].size):
            same = np.isclose(after[span], rows.observations[1:][span], rtol=1e-4, atol=1e-6, equal_nan=True)
            gaps[span] |= ~same.reshape(len(same), -1).all(1)
    if FRAME in rows.next:
        gaps[:-1] |= rows.next[FRAME][:-1] != rows.current[FRAME][1:]
    return gaps & ~ends
