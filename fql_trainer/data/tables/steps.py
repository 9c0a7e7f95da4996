"""From a gathered table to rows: in order, with final observations found and every other empty cell refused."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fql_trainer.data.column import column
from fql_trainer.data.episodes.final_rows import may_be_final, with_outcomes_moved_up
from fql_trainer.data.episodes.flags import ending_with_the_ids
from fql_trainer.data.episodes.step_types import marks_episodes, rewards_are_moved_up, with_idle_cells_filled
from fql_trainer.data.extras import EXTRA, YES_OR_NO
from fql_trainer.data.intake import to_rows
from fql_trainer.data.names import ENVIRONMENT_IDS
from fql_trainer.data.rows import Rows, with_rows
from fql_trainer.data.tables import parts
from fql_trainer.data.tables.images import image_column
from fql_trainer.data.tables.order import in_order
from fql_trainer.data.tables.table import Table
from fql_trainer.specs import Timing
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain
from fql_trainer.support.plurals import amount

FLAGS = ("terminals", "timeouts", "dones", "episode_terminals", "episode_starts")
NUMBERS = ("rewards", "steps", "times", *FLAGS)
#: With `dataset.missing`, these may have empty cells.
MEASURED = ("observations", "next_observations", "actions", "rewards", EXTRA)


def rows_of(table: Table, lists_episodes: bool = False) -> Rows:
    """If the format `lists_episodes`, its ids alone say where they end."""
    _require_an_order(table)
    settings, ids = table.settings, table.fields.get("episodes", [])
    has_ids = not all(plain(name) in ENVIRONMENT_IDS for name in ids)
    marked = has_ids or len(table.files) > 1 or bool(ids and table.arrays["episodes"].any())
    table, arrangement = in_order(table)
    ends, was_sorted = arrangement.ends, arrangement.order is not None
    table, rewards_moved_up = _with_step_types_checked(table, ends if has_ids else None)
    closing = ends if was_sorted else ends | _at_or_after_a_flag(table.arrays)
    labels, table = table.labels, parts.without_placeholders(table, closing)
    parts.require_clean_labels(table)
    final, unpaid = _final_rows(table, ends, closing, has_ids)
    corrected = table.found_the_time or table.labels != labels or bool(unpaid.any())
    table = _with_cells_checked(table, final | unpaid)
    final = _without_holes(table, final | unpaid, ends)
    ends = ends | final

    arrays = {field: array for field, array in table.arrays.items() if not field.startswith(("times", EXTRA))}
    columns = {
        field: column(", ".join(table.fields[field]), _completed(field, array, final))
        for field, array in arrays.items()
    }
    if not arrays["observations"].shape[1]:
        del columns["observations"]
    prefix = _prefix(table.fields["observations"])
    columns |= {
        f"observations/{name.removeprefix(prefix)}": image_column(name, table.images[name]) for name in table.images
    }
    rows = to_rows(columns, settings, ends if marked or ends[:-1].any() else None, final, ordered=True)
    if has_ids:
        rows = ending_with_the_ids(rows, ends, always=lists_episodes)
    rows = rows.with_marks(
        gaps=arrangement.gaps,
        pauses=arrangement.pauses,
        counted=arrangement.counted,
        rewards_moved_up=rows.marks.rewards_moved_up or rewards_moved_up,
        causes_known=rows.marks.causes_known or settings.columns.terminated is not None,
    )
    rows = replace(rows, file_order=arrangement.order, corrected=rows.corrected or corrected)
    rows = parts.with_text(_described(rows.with_warnings(*arrangement.warnings), table), table)
    if not table.times:
        return rows
    (reading,) = table.times
    rows = rows.with_declared(
        timing=Timing(reading.source, reading.zones, arrangement.longest_step, arrangement.usual_step)
    )
    return parts.with_clocks(rows, settings.clock, reading) if settings.clock else rows


def _require_an_order(table: Table) -> None:
    for field in table.arrays.keys() & NUMBERS:
        if (width := table.arrays[field].shape[1]) > 1:
            raise UserError(
                f"Each row holds {width} numbers under {table.fields[field][0]}. Save one step in each row."
            )
    table.refuse_empty("episodes", np.zeros(len(table), bool))
    for field in ("steps", "times"):
        table.refuse_empty(field, np.logical_and(*_empty_steps(table.arrays)))


def _empty_steps(arrays: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have no action, and those that have no reward."""
    no_action = np.isnan(arrays["actions"]).all(1)
    return no_action, np.isnan(arrays["rewards"][:, 0]) if "rewards" in arrays else no_action


def _at_or_after_a_flag(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    flagged = np.zeros(len(arrays["actions"]), bool)
    for field in arrays.keys() & {"terminals", "timeouts", "dones"}:
        flagged |= arrays[field][:, 0] == 1
    return flagged | np.roll(flagged, 1)


def _with_step_types_checked(table: Table, ends_by_id: np.ndarray | None) -> tuple[Table, bool]:
    """Leaves the column unread, unless it is dm_env's. The flag is what its empty cells show of `rewards_moved_up`."""
    arrays = table.arrays
    if "step_types" not in arrays:
        return table, False
    types, is_observed = arrays["step_types"][:, 0], table.fields["step_types"][0] in table.fields["observations"]
    if is_observed or not marks_episodes(types, ends_by_id):
        fields = {field: names for field, names in table.fields.items() if field not in ("step_types", "discounts")}
        return replace(
            table, fields=fields, arrays={field: arrays[field] for field in fields if field in arrays}
        ), False
    filled = {field: with_idle_cells_filled(types, arrays[field]) for field in arrays.keys() & {"actions", "rewards"}}
    if "discounts" in arrays:
        filled["discounts"] = np.nan_to_num(arrays["discounts"], nan=1)
    return table.with_arrays(filled), "rewards" in arrays and rewards_are_moved_up(types, arrays["rewards"])


def _final_rows(table: Table, ends: np.ndarray, closing: np.ndarray, has_ids: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows that hold only a final observation: those without a reward, and those that have one but no action."""
    no_action, no_reward = _empty_steps(table.arrays)
    final = no_reward & (ends if has_ids else ends | no_action)
    if table.settings.missing != "refuse":
        final &= closing | ~np.isnan(table.arrays["observations"]).any(1)
    if "rewards" not in table.arrays:
        return final, np.zeros_like(final)
    return final, may_be_final(table.arrays["rewards"], no_action) & closing & ~final & ~np.roll(ends, 1)


def _with_cells_checked(table: Table, final: np.ndarray) -> Table:
    """With its flags as booleans. An empty cell that nothing explains is refused."""
    dropouts, flags = table.settings.missing != "refuse", {}
    no_step = final | np.logical_and(*_empty_steps(table.arrays)) & dropouts
    for field in table.arrays:
        if field in FLAGS:
            flags[field] = _flags(table, field, no_step)
        elif not (dropouts and field.startswith(MEASURED)) and field.removeprefix(EXTRA) not in ("times", *YES_OR_NO):
            table.refuse_empty(field, final & (field != "observations"), _hint_for_empty_cells(field))
    return table.with_arrays(flags)


def _without_holes(table: Table, final: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """With dropouts, several rows without a step, or one in mid-episode, are a hole and no final observation."""
    if table.settings.missing != "refuse":
        final = final & ~np.roll(final | ends, 1) & (ends | ~np.roll(final, -1) & (not table.times))
    if (alone := final & np.roll(ends | final, 1)).any():
        raise UserError(
            f"In {table.place(alone.argmax())}, the reward is empty, which marks a final observation, but no step of "
            "that episode comes before it. Remove the row."
        )
    return final


def _hint_for_empty_cells(field: str) -> str:
    cut = "dataset.missing=cut to leave the row out."
    if field.endswith("observations"):
        return f" For dropouts, set dataset.missing=hold to keep the value before it, or {cut}"
    if field == "rewards":
        lag = "A row's reward is the one that follows its action, so shift a column that lags up by one row."
        return f" {lag} For dropouts, set {cut}"
    return f" For dropouts, set {cut}" if field.startswith(MEASURED) else ""


def _flags(table: Table, field: str, no_step: np.ndarray) -> np.ndarray:
    values = table.arrays[field][:, 0]
    if (values == 0).any():  # else an empty cell is how this table says no
        table.refuse_empty(field, no_step)
    if (other := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        where = table.place(other.argmax(), table.fields[field][0])
        raise UserError(f"In {where}, the cell holds {values[other][0]:g}. A flag is 0 or 1, false or true, no or yes.")
    return np.asarray(table.arrays[field] == 1)


def _completed(field: str, array: np.ndarray, final: np.ndarray) -> np.ndarray:
    """With the cells filled in that the rows of final observations leave empty."""
    before = np.roll(final, -1)
    if not final.any() or field in ("observations", "step_types", "discounts", "episode_terminals", "episode_starts"):
        return array
    if field in FLAGS:  # a flag there tells how the step before ended
        return with_rows(array, before, array[before] | array[final])
    if field == "rewards":
        return with_outcomes_moved_up(array, final)
    return with_rows(array, final, np.nan_to_num(array[final]) if field == "action_masks" else array[before])


def _prefix(names: Sequence[str]) -> str:
    """What all of them have before their first dot, such as `observation.`."""
    root = names[0].partition(".")[0] + "."
    return root if all(name.startswith(root) for name in names) else ""


def _described(rows: Rows, table: Table) -> Rows:
    observations, prefix = table.fields["observations"], _prefix(table.fields["observations"])
    if len(observations) > 1 or prefix or table.settings.clock or table.widths[observations[0]] <= 1:
        keys = {name.removeprefix(prefix): table.widths[name] for name in observations if name not in table.images}
        rows = rows.with_declared(observation_keys=keys, observation_prefix=prefix)
    units = {name.removeprefix(prefix): table.units[name] for name in observations if name in table.units}
    rows = rows.with_declared(units=units)
    action_keys = {name: table.widths[name] for name in table.fields["actions"]}
    rows = rows.with_declared(action_keys=action_keys, decimal=table.decimal).with_notes(*table.notes)
    if rows.file_order is not None:
        rows = rows.with_notes("The rows were not in order, and were sorted.")
    if rows.final.any():
        episodes = amount(rows.final.sum(), "episode")
        rows = rows.with_notes(f"The last row of {episodes} holds no step, so it is read as a final observation.")
    sources = {field: ", ".join(names) for field, names in table.fields.items() if not field.startswith(EXTRA)}
    read = {name for names in table.fields.values() for name in names}
    unread = [name for name in table.names if name.strip() and name not in read]
    images = list(dict.fromkeys(file for files in table.images.values() for file in files))
    return replace(rows, sources=sources, unread=unread, files=images).with_warnings(*_about_unread(table, unread))


def _about_unread(table: Table, unread: list[str]) -> Iterator[str]:
    yield from table.warnings
    for name in unread:
        if plain(name) == "task" and table.settings.columns.task is None:
            yield (
                f"The column {name} was not read, so the policy cannot tell tasks apart. To show it the task, set "
                "dataset.columns.task to that column. Otherwise, set that key to []."
            )
        if plain(name) in ("agent", "agent_id", "env_id", "env_index", "env_idx") and "episodes" not in table.fields:
            yield (
                f"The column {name} was not read. If it says which of several interleaved logs a row belongs to, set "
                f"dataset.columns.episode={name}. Multi-agent data must be saved as arrays."
            )
