"""From a gathered table to rows: in order, with final observations found and every other empty cell refused."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fql_trainer.data.column import column, spans
from fql_trainer.data.episodes.final_rows import may_be_final
from fql_trainer.data.episodes.flags import ending_with_the_ids
from fql_trainer.data.episodes.step_types import marks_episodes, rewards_are_moved_up, with_idle_cells_filled
from fql_trainer.data.extras import EXTRA, SUCCESS
from fql_trainer.data.intake import to_rows
from fql_trainer.data.names import ENVIRONMENT_IDS
from fql_trainer.data.rows import Rows
from fql_trainer.data.tables import parts, times
from fql_trainer.data.tables.gather import Gathered
from fql_trainer.data.tables.order import Arrangement, arrange
from fql_trainer.specs import Timing
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain
from fql_trainer.support.plurals import amount

FLAGS = ("terminals", "timeouts", "dones", "episode_terminals", "episode_starts")
NUMBERS = ("rewards", "steps", "times", *FLAGS)
#: With `dataset.missing`, these may have empty cells.
MEASURED = ("observations", "next_observations", "actions", "rewards", EXTRA)


def rows_of(table: Gathered, lists_episodes: bool = False) -> Rows:
    """If the format `lists_episodes`, its ids alone say where they end."""
    if not len(table):
        raise UserError("It has a header but no rows. Export it again with the logged steps in it.")
    arrays, settings = table.arrays, table.settings
    _require_one_number(table)
    if "episodes" in arrays:
        table.ids.sort(arrays["episodes"])
    _refuse_empty(table, "episodes", np.zeros(len(table), bool))
    for field in ("steps", "times"):
        _refuse_empty(table, field, np.logical_and(*_empty_steps(arrays)))
    has_ids = "episodes" in arrays and not all(plain(name) in ENVIRONMENT_IDS for name in table.fields["episodes"])
    marked = has_ids or len(table.ids) > 1 or len(table.files) > 1
    (order, ends, gaps, pauses, warnings, counted, longest_step), reading = _arrangement(table)
    rewards_moved_up = _check_step_types(table, order, ends if has_ids else None)

    is_last = ends if order is None else ends[np.argsort(order)]
    closing = is_last | _at_or_after_a_flag(arrays) & (order is None)
    corrected = _forget_placeholders(table, closing)
    labels = parts.sort_labels(table)
    no_action, no_reward = _empty_steps(arrays)
    no_step = no_reward & no_action
    # A row that ends an episode and has no reward, or no action, holds only the final observation.
    final = no_reward & is_last | no_step & (not has_ids)
    if dropouts := settings.missing != "refuse":
        final &= closing | ~np.isnan(arrays["observations"]).any(1)
    if "rewards" in arrays:
        unpaid = may_be_final(arrays["rewards"], no_action) & closing & ~final & ~_first_rows(ends, order)
        final, corrected = final | unpaid, corrected or bool(unpaid.any())
    for field in list(arrays):
        if field in FLAGS:
            _read_flags(table, field, final | no_step & dropouts)
        elif not (dropouts and field.startswith(MEASURED)) and field != EXTRA + SUCCESS:
            _refuse_empty(table, field, final & (field != "observations"))
    if order is not None:
        final = final[order]
        for values in (values for array in arrays.values() for values in array.T):
            values[:] = values[order]
    if dropouts:  # several rows without a step, or one in mid-episode, are a hole in the log
        final &= ~np.roll(final | ends, 1) & (ends | ~np.roll(final, -1) & (reading is None))
    ends = ends | final
    if (alone := final & np.roll(ends, 1)).any():
        where = table.place(alone.argmax() if order is None else order[alone.argmax()])
        raise UserError(
            f"In {where}, the reward is empty, which marks a final observation, but no step of that episode comes "
            "before it. Remove the row."
        )
    extras = {field: arrays.pop(field) for field in list(arrays) if field.startswith(EXTRA)}
    _complete_final_rows(arrays, np.flatnonzero(final))

    columns = {field: column(", ".join(table.fields[field]), array) for field, array in arrays.items()}
    rows = to_rows(columns, settings, ends if marked or ends[:-1].any() else None, final)
    if has_ids:
        rows = ending_with_the_ids(rows, ends, always=lists_episodes)
    rows = rows.with_marks(
        gaps=gaps,
        pauses=pauses,
        counted=counted,
        rewards_moved_up=rows.marks.rewards_moved_up or rewards_moved_up,
        causes_known=rows.marks.causes_known or settings.columns.terminated is not None,
    )
    rows = replace(rows, file_order=order, corrected=rows.corrected or corrected or table.found_the_time)
    rows = parts.with_text(_described(rows.with_warnings(*warnings), table), table, labels, extras)
    if reading is None:
        return rows
    rows = rows.with_declared(
        timing=Timing(reading.source, (table.zone,) if table.zone else reading.zones(), longest_step)
    )
    return parts.with_clocks(rows, settings.clock, reading, order) if settings.clock else rows


def _empty_steps(arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have no action, and those that have no reward."""
    no_action = np.isnan(arrays["actions"]).all(1)
    return no_action, np.isnan(arrays["rewards"][:, 0]) if "rewards" in arrays else no_action


def _first_rows(ends: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    """In the file's order."""
    return np.roll(ends, 1) if order is None else np.roll(ends, 1)[np.argsort(order)]


def _at_or_after_a_flag(arrays: dict[str, np.ndarray]) -> np.ndarray:
    flagged = np.zeros(len(arrays["actions"]), bool)
    for field in arrays.keys() & {"terminals", "timeouts", "dones"}:
        flagged |= arrays[field][:, 0] == 1
    return flagged | np.roll(flagged, 1)


def _check_step_types(table: Gathered, order: np.ndarray | None, ends_by_id: np.ndarray | None) -> bool:
    """Leaves the column unread, unless it is dm_env's. Returns what its empty cells show, as `rewards_moved_up`."""
    arrays = table.arrays
    if "step_types" not in arrays:
        return False
    types, is_observed = arrays["step_types"][:, 0], table.fields["step_types"][0] in table.fields["observations"]
    if is_observed or not marks_episodes(types if order is None else types[order], ends_by_id):
        for field in arrays.keys() & {"step_types", "discounts"}:
            del arrays[field], table.fields[field]
        return False
    moved_up = "rewards" in arrays and rewards_are_moved_up(types, arrays["rewards"])
    arrays |= {field: with_idle_cells_filled(types, arrays[field]) for field in arrays.keys() & {"actions", "rewards"}}
    if "discounts" in arrays:
        np.nan_to_num(arrays["discounts"], copy=False, nan=1)
    return moved_up


def _forget_placeholders(table: Gathered, closing: np.ndarray) -> bool:
    """Among actions that are text, a word such as "none" may only fill the rows of final observations."""
    places = {name: place for name, place in table.places("actions").items() if name in table.labels}
    extras = {names[0] for field, names in table.fields.items() if field.startswith(EXTRA)}
    found = [
        table.labels[name].forget_placeholders(table.arrays["actions"][:, place.start], closing)
        for name, place in places.items()
        if name not in extras
    ]
    return any(found)


def _require_one_number(table: Gathered) -> None:
    for field in table.arrays.keys() & NUMBERS:
        if (width := table.arrays[field].shape[1]) > 1:
            raise UserError(
                f"Each row holds {width} numbers under {table.fields[field][0]}. Save one step in each row."
            )


def _arrangement(table: Gathered) -> tuple[Arrangement, times.Times | None]:
    """This takes the ids, steps and times out of the table's arrays."""
    settings, names = table.settings, table.fields.get("times", [])
    ids, step, time = (table.arrays.pop(field, np.zeros((0, 1)))[:, 0] for field in ("episodes", "steps", "times"))
    readings: list[times.Times | None] = [times.from_numbers(time, names[0]) if len(time) else None]
    if table.dates:
        name, cells = " and ".join(names), pa.chunked_array(table.dates)
        if cells.null_count:
            where = table.place(int(cells.is_null().to_numpy().argmax()), name)
            raise UserError(f"In {where}, the time is empty. Fill it in, or remove the row.")
        readings = [*times.from_dates(cells, names, settings.time_format, lambda index: table.place(index, name))]
    for key in ("max_gap", "clock"):
        if getattr(settings, key) and readings[0] is None:
            raise UserError(
                f"dataset.{key} needs a column of times, and none was recognised. Set dataset.columns.time."
            )
    if settings.clock and len(time) and readings[0] is not None:
        times.require_a_unit(readings[0])
    group, max_gap = _groups(table, ids, has_steps=len(step) > 0), settings.max_gap
    if readings[0] is not None and readings[0].source.origin and max_gap is not None and max_gap < 1:
        max_gap *= times.DAY  # it is given in the column's own unit
    first, *others = options = [
        arrange(group, step if len(step) else None, reading and reading.seconds, max_gap, table.place)
        for reading in readings
    ]
    differ = any(not np.array_equal(first[i], other[i]) for other in others for i in range(2))  # type: ignore[arg-type]
    needs_dates = bool(others and {"week", "year"} & {*settings.clock})
    if differ or (needs_dates and len(first.warnings) == len(others[0].warnings)):
        raise UserError(
            f"In dates such as {table.dates[0][0].as_py()!r}, either the day or the month may come first, and that "
            f"changes the {'episodes' if differ else 'clock'}. Give the format, as in "
            "\"dataset.time_format='%d/%m/%Y %H:%M:%S'\"."
        )
    return min(zip(options, readings, strict=True), key=lambda option: len(option[0].warnings))


def _groups(table: Gathered, ids: np.ndarray, has_steps: bool) -> np.ndarray:
    """An episode goes on into the next file only where its id or its time says so. Ids may start anew in each."""
    files = np.repeat(np.arange(len(table.starts), dtype=np.int32), np.diff(table.starts, append=len(table)))
    if not len(ids):
        return files if table.settings.max_gap is None else np.zeros_like(files)
    count = int(ids.max()) + 1
    each_in_one_run = count > 1 and np.count_nonzero(np.diff(ids)) + 1 == count
    return ids if has_steps or each_in_one_run else files * float(count) + ids


def _refuse_empty(table: Gathered, field: str, allowed: np.ndarray) -> None:
    array = table.arrays.get(field, np.zeros((0, 1)))
    for span in spans(len(array), array.shape[1]):
        if (empty := np.isnan(array[span]) & ~allowed[span, None]).any():
            row, position = np.argwhere(empty)[0]
            raise UserError(
                f"In {table.place(span.start + row, table.column_at(field, position))}, the cell is empty or NaN. "
                f"Fill it in, or remove its episode.{_hint_for_empty_cells(field)}"
            )


def _hint_for_empty_cells(field: str) -> str:
    cut = "dataset.missing=cut to leave the row out."
    if field.endswith("observations"):
        return f" For dropouts, set dataset.missing=hold to keep the value before it, or {cut}"
    if field == "rewards":
        lag = "A row's reward is the one that follows its action, so shift a column that lags up by one row."
        return f" {lag} For dropouts, set {cut}"
    return f" For dropouts, set {cut}" if field.startswith(MEASURED) else ""


def _read_flags(table: Gathered, field: str, final: np.ndarray) -> None:
    values = table.arrays[field][:, 0]
    if (values == 0).any():  # else an empty cell is how this table says no
        _refuse_empty(table, field, final)
    if (other := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        where = table.place(int(other.argmax()), table.fields[field][0])
        raise UserError(f"In {where}, the cell holds {values[other][0]:g}. A flag is 0 or 1, false or true, no or yes.")
    table.arrays[field] = table.arrays[field] == 1


def _complete_final_rows(arrays: dict[str, np.ndarray], final: np.ndarray) -> None:
    for field, array in arrays.items():
        if field in ("terminals", "timeouts", "dones"):  # a flag there tells how the step before ended
            array[final - 1] |= array[final]
        elif field == "action_masks":
            array[final] = np.nan_to_num(array[final])
        elif field == "rewards":
            array[final - 1] += np.nan_to_num(array[final])  # an outcome may be logged beside the final observation
            array[final] = 0
        elif field not in ("observations", "step_types", "discounts", *FLAGS):
            array[final] = array[final - 1]


def _described(rows: Rows, table: Gathered) -> Rows:
    observations = table.fields["observations"]
    root = observations[0].partition(".")[0] + "."
    nested = all(name.startswith(root) for name in observations)
    if len(observations) > 1 or nested or table.settings.clock or table.widths[observations[0]] == 1:
        prefix = root if nested else ""
        keys = {name.removeprefix(prefix): table.widths[name] for name in observations}
        rows = rows.with_declared(observation_keys=keys, observation_prefix=prefix)
    action_keys = {name: table.widths[name] for name in table.fields["actions"]}
    rows = rows.with_declared(action_keys=action_keys, decimal=table.numbers.decimal_to_keep()).with_notes(*table.notes)
    if rows.file_order is not None:
        rows = rows.with_notes("The rows were not in order, and were sorted.")
    if rows.final.any():
        episodes = amount(rows.final.sum(), "episode")
        rows = rows.with_notes(f"The last row of {episodes} holds no step, so it is read as a final observation.")
    sources = {field: ", ".join(names) for field, names in table.fields.items() if not field.startswith(EXTRA)}
    read = {name for names in table.fields.values() for name in names}
    unread = [name for name in table.names if name.strip() and name not in read]
    return replace(rows, sources=sources, unread=unread).with_warnings(*_about_unread(table, unread))


def _about_unread(table: Gathered, unread: list[str]) -> Iterator[str]:
    if table.unread_dates:
        yield (
            f"The dates in {' and '.join(table.unread_dates[:5])} were not read, so the rows are taken in the file's "
            "order, with no pauses between them. Name the column that gives each row's time in dataset.columns.time, "
            "or set that key to [] if there is none."
        )
    for name in unread:
        if plain(name) in ("agent", "agent_id", "env_id", "env_index", "env_idx") and "episodes" not in table.fields:
            yield (
                f"The column {name} was not read. If it says which of several interleaved logs a row belongs to, set "
                f"dataset.columns.episode={name}. Multi-agent data must be saved as arrays."
            )
