"""What a file's flags and episode ids say about where its episodes end."""

import numpy as np

from fql_trainer.data.checks import columns as checks
from fql_trainer.data.column import Column
from fql_trainer.data.rows import Rows, of_the_team, with_rows
from fql_trainer.support.errors import UserError


def read_marks(rows: Rows, marks: dict[str, np.ndarray]) -> Rows:
    """Work out `terminated` and `ends` from whichever flags the file has."""

    def either(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first.T | second.T).T  # one of them may lack the agent axis

    terminated, done, timeouts = (marks.get(field) for field in ("terminals", "dones", "timeouts"))
    ends = [
        flags for flags in (rows.marks.ends, marks.get("episodes"), marks.get("episode_terminals")) if flags is not None
    ]
    if "episode_starts" in marks:
        ends.append(np.roll(marks["episode_starts"], -1, 0))
    if "masks" in marks:  # OGBench's way: `terminals` only marks where a trajectory stops
        terminated, done = ~marks["masks"], done if terminated is None else terminated
        ends.append(np.zeros(len(rows), bool) if done is None else done)
    elif terminated is not None and done is not None:
        ends.append(done)
    elif done is not None:
        terminated = done if timeouts is None else ~either(~done, timeouts)
    if timeouts is not None:
        ends.append(timeouts if timeouts.ndim == 1 or terminated is None else either(timeouts, terminated))
    causes_known = timeouts is not None or ("terminals" in marks and (bool(ends) or done is not None))
    if "episode_terminals" in marks and terminated is not None:
        # It alone decides: d3rlpy may also set `terminals` on the row before an end.
        terminated = ~either(~terminated, ~marks["episode_terminals"])
    flags = [marks[field] for field in ("terminals", "dones", "timeouts") if field in marks]
    return rows.with_marks(
        terminated=terminated,
        ends=np.any([*map(of_the_team, ends)], 0) if ends else None,
        ends_decide="masks" in marks,
        causes_known=causes_known,
        flagged=np.any([*map(of_the_team, flags)], 0) if flags else None,
    )


def flags_divide(rows: Rows, ends: np.ndarray) -> bool:
    """Whether end flags mark resets inside an episode. A flag that stays set marks a goal or a limit, and no reset."""
    flagged = np.any([of_the_team(flags) for flags in (rows.marks.ends, rows.marks.terminated) if flags is not None], 0)
    inside = flagged & ~ends & ~np.roll(rows.final, -1)
    return bool((inside & ~np.roll(flagged, 1) & ~np.roll(flagged, -1)).sum() > inside.sum() / 2)


def ending_with_the_ids(rows: Rows, ends: np.ndarray, always: bool = False) -> Rows:
    """A flag that stays set until its episode's id changes ends that episode only once, at its last row.

    In a file that lists its episodes, the ids `always` decide, wherever its flags are set.
    """
    flagged, terminated = rows.marks.flagged, rows.marks.terminated
    if flagged is None or not (inside := flagged & ~ends & ~np.roll(rows.final, -1)).any():
        return rows
    trailing = inside & np.roll(flagged, -1)
    if not (always or (np.array_equal(inside, trailing) and not flagged.all())):
        return rows
    if terminated is not None and "terminals" not in rows.sources:  # `done` only says that the end has come
        terminated = with_rows(terminated, trailing, False)
    return rows.with_marks(ends=ends, ends_decide=True, terminated=terminated)


def changes(source: Column) -> np.ndarray:
    """The last row of each run of one episode id."""
    if source.dtype.kind not in "SU":
        checks.floats(source)
    ids = source.load().reshape(len(source), -1)[:, 0]
    ends = np.append(ids[1:] != ids[:-1], True)
    if len(np.unique(ids[ends])) < ends.sum():
        raise UserError(
            f"The rows of an episode are not all together: an id in {source.name} comes back after another. "
            "Sort the rows by episode and then by time, or give each episode an id of its own."
        )
    return ends
