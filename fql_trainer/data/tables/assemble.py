"""One table with a row for each step, from readings that were logged one by one, in several files, or unevenly."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from fql_trainer.data.extras import SUCCESS, wanted
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.tables.cells import NO_NUMBER, NumberReader, blanked
from fql_trainer.data.tables.fields import Fields, choose
from fql_trainer.data.tables.grid import SILENT, Grid, on_a_grid, regular_interval
from fql_trainer.data.tables.order import HOLE
from fql_trainer.data.tables.readings import EPISODE, VALUE, Readings, one_array, read_signals
from fql_trainer.data.tables.remarks import require_one_source
from fql_trainer.data.tables.sheets import Opener, Sheet, from_table
from fql_trainer.data.tables.signals import SECOND, ConflictError, Signal, merged, times_of
from fql_trainer.data.tables.steps import FLAGS
from fql_trainer.data.tables.times import Times
from fql_trainer.data.tables.units import unit_behind, without_unit
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain
from fql_trainer.support.plurals import amount

#: One system's signals on one time line, by their names.
Signals = dict[str, Signal]
#: Files whose times overlap are one log if they can be. Otherwise each folder is a log, or else each file.
LOG_OF_A_FILE: tuple[Callable[[str], str], ...] = (lambda file: "", lambda file: str(PurePath(file).parent), str)
UNITS = {"D": 86_400 * SECOND, "h": 3_600 * SECOND, "min": 60 * SECOND, "s": SECOND, "ms": 1_000, "us": 1}


def assembled(openers: Sequence[Opener], settings: DatasetSettings) -> tuple[Sheet, DatasetSettings]:
    """The table, and the settings that read it. Its cells are those of the files, and are still to be parsed."""
    names, readings = read_signals(openers, settings)
    if not names:
        raise UserError("It has a header but no rows. Export it again with the logged readings in it.")
    has_ids = bool(readings) and all(EPISODE in part.cells.column_names for part in readings)
    wide = settings.with_columns(time=[], step=[], next_observation=[], **{"episode": []} if has_ids else {})
    fields = choose(names, wide) | {key: [name] for key, name in wanted(wide, names).items()}
    needed = list(dict.fromkeys(name for columns in fields.values() for name in columns))
    readings = [part for part in readings if part.signal in needed and len(part.cells)]
    times = times_of(readings, settings)
    _require_each_signal(needed, readings, times, settings)
    logs = _logs(readings, times, needed, has_ids)
    period, grids = _grids(logs, fields, settings)
    columns = {
        name: one_array([_cells(name, logs[key], grids[key], fields, settings) for key in logs]) for name in needed
    }
    if has_ids or len(logs) > 1:
        id_column = next(name for name in ("episode", "episode of the log") if name not in names)
        columns[id_column] = pa.array(np.repeat(list(logs), [len(grid.times) for grid in grids.values()]))
        names, wide = [*names, id_column], wide.with_columns(episode=[id_column])
    steps = _with_times(times[0], [(logs[key], grid.times) for key, grid in grids.items()])
    sheet = Sheet(
        names,
        [(cells, numbers - 1) for cells, numbers in from_table(pa.table(columns)).batches],
        times=steps._replace(zones=tuple(dict.fromkeys(zone for at in times for zone in at.zones))),
        notes=(_about_the_keys(settings, period),),
        warnings=(
            *_about_silences(logs, grids, times[0]),
            *_about_late_starts(grids.values()),
            *_about_the_period(logs, fields["observations"], period),
        ),
    )
    # A pause that is left in the grid is a silence, and ends the episode.
    return sheet, wide.model_copy(update={"max_gap": HOLE * period / SECOND})


def as_duration(microseconds: int) -> str:
    """
    >>> as_duration(300 * SECOND), as_duration(SECOND // 10)
    ('5min', '100ms')
    """
    return next(f"{microseconds // size}{unit}" for unit, size in UNITS.items() if microseconds % size == 0)


def _require_each_signal(
    needed: list[str], readings: Sequence[Readings], times: Sequence[Times], settings: DatasetSettings
) -> None:
    """Each must have readings, which are in one unit and from one source."""
    for name in needed:
        if not (parts := [part for part in readings if part.signal == name]):
            raise UserError(f"{name} has no readings. Export it again, or leave it out with dataset.columns.")
        if len(files := {plain(part.unit) or part.unit: part for part in parts if part.unit}) > 1:
            first, second, *_ = files.values()
            raise UserError(
                f"{name} is in {first.unit} in {first.file}, and in {second.unit} in {second.file}. Convert them to "
                "one unit."
            )
    for part, at in zip(readings, times, strict=True):
        if settings.columns.episode is None and EPISODE not in part.cells.column_names:
            require_one_source(part.signal, part.cells[VALUE].combine_chunks(), at.seconds, part.remarks)


def _logs(readings: Sequence[Readings], times: Sequence[Times], needed: list[str], has_ids: bool) -> dict[str, Signals]:
    """No value is held from one into another."""
    conflicts: list[UserError] = []
    for log_of in LOG_OF_A_FILE:
        parts: dict[str, dict[str, list[tuple[Times, pa.Array]]]] = defaultdict(lambda: defaultdict(list))
        for part, at in zip(readings, times, strict=True):
            cells = part.cells[VALUE].combine_chunks()
            for episode, rows in _episodes(part) if has_ids else [("", np.arange(len(cells)))]:
                parts[f"{log_of(part.file)} {episode}".strip()][part.signal].append((at.at(rows), cells.take(rows)))
        if lacking := [(key, name) for key, signals in parts.items() for name in needed if name not in signals]:
            break
        try:
            return {key: {name: merged(name, signals[name]) for name in needed} for key, signals in parts.items()}
        except ConflictError as error:
            conflicts.append(error)
    if conflicts:
        raise conflicts[0]
    key, name = lacking[0]
    raise UserError(f"The episode {key} has no reading of {name}. Remove that episode, or leave the signal out.")


def _grids(logs: Mapping[str, Signals], fields: Fields, settings: DatasetSettings) -> tuple[int, dict[str, Grid]]:
    """The period, and each log's steps. A flag may be logged only when it is set, so it has no part in them."""
    observed = fields["observations"]
    stepping = list(dict.fromkeys(name for field in fields if field not in (*FLAGS, SUCCESS) for name in fields[field]))
    period = round(SECOND * seconds) if (seconds := settings.period_in_seconds) else _common_period(logs, stepping)
    hold = round(SECOND * settings.max_gap) if settings.max_gap else None
    grids = {
        key: on_a_grid({name: log[name] for name in stepping}, observed, period, hold) for key, log in logs.items()
    }
    steps = sum(len(grid.times) for grid in grids.values())
    for name in fields.get("rewards", ()):
        if sum(grid.steps_before_it for grid in grids.values() if grid.latest == name) > steps:
            raise UserError(
                f"Most steps come before the first reading of the reward, {name}. If it is logged only when it is "
                "earned, write 0 for the other steps. Otherwise remove those steps."
            )
    if steps < 2:
        raise UserError(
            f"There are not two steps of {as_duration(period)} at which all of {', '.join(stepping[:20])} are known. "
            "Check that their times overlap, and that dataset.period is shorter than the log."
        )
    return period, grids


def _episodes(part: Readings) -> Iterator[tuple[str, np.ndarray]]:
    encoded = part.cells[EPISODE].combine_chunks().fill_null("").dictionary_encode()
    codes = encoded.indices.to_numpy()
    rows = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return zip(encoded.dictionary.to_pylist(), rows, strict=True)


def _common_period(logs: Mapping[str, Signals], names: list[str]) -> int:
    """Without `dataset.period`, every signal must be logged at the same regular interval."""
    log = max(logs.values(), key=lambda signals: len(signals[names[0]].times))
    intervals = {name: regular_interval(log[name]) for name in names}
    usual = {name: rounded(np.median(np.diff(log[name].times))) for name in names if len(log[name].times) > 1}
    if all(intervals.values()) and len(set(usual.values())) == 1:
        return usual[names[0]]
    rates = ", ".join(
        f"{name} {'every' if intervals[name] else 'unevenly, about every'} {as_duration(usual[name])}"
        for name in list(usual)[:10]
    )
    raise UserError(
        f"Its signals must be joined by time, but they are not all logged at one rate: {rates}. Say how long a step "
        f"is, as in dataset.period={as_duration(min(usual.values(), default=SECOND))}."
    )


def rounded(pause: float) -> int:
    """A whole number of the largest unit that comes within a logger's jitter of it."""
    wholes = (round(pause / size) * size for size in UNITS.values())
    return next(whole for whole in wholes if abs(whole - pause) <= max(0.5, 0.002 * pause))


def _cells(name: str, log: Signals, grid: Grid, fields: Fields, settings: DatasetSettings) -> pa.Array:
    """A step's reward is the mean of its readings, and its flag is set if any is. Others take a single reading."""
    signal, is_reward = log[name], name in fields.get("rewards", ())
    if name in grid.readings and not is_reward:
        return signal.cells.take(grid.readings[name])
    reader, cells = NumberReader(settings.decimal), blanked(signal.cells, NO_NUMBER)
    cells = without_unit(cells, unit, lambda index: name) if (unit := unit_behind(cells)) else cells
    values = reader.read(cells, lambda index: name)[:, 0]
    reader.require_one_spelling()
    edges = np.searchsorted(signal.times, grid.spans)
    counts, padded = np.diff(edges)[:, 0], np.append(values if is_reward else np.nan_to_num(values), 0)
    if not is_reward:
        return pa.array(np.where(counts, np.maximum.reduceat(padded, edges.ravel())[::2], 0))
    means = np.add.reduceat(padded, edges.ravel())[::2] / np.maximum(counts, 1)
    return pa.array(np.where(counts, means, values[grid.readings[name]]))


def _with_times(like: Times, parts: Sequence[tuple[Signals, np.ndarray]]) -> Times:
    """Each log's moments, as `like` would have them. The signal with the most readings tells what the clock showed."""
    seconds, offsets = np.concatenate([moments for _, moments in parts]) / SECOND, []
    for log, moments in parts:
        signal = max(log.values(), key=lambda signal: len(signal.times))
        offsets.append(signal.offsets[(np.searchsorted(signal.times, moments, "right") - 1).clip(0)])
    return like._replace(seconds=seconds, written=seconds + np.concatenate(offsets))


def _about_the_keys(settings: DatasetSettings, period: int) -> str:
    given = {"tag": settings.columns.tag, "value": settings.columns.value}
    keys = [f"dataset.columns.{key}={','.join(names)}" for key, names in given.items() if names]
    return f"The signals are joined by their times, with {' '.join([*keys, f'dataset.period={as_duration(period)}'])}."


def _about_late_starts(grids: Iterable[Grid]) -> Iterator[str]:
    lost: Counter[str] = Counter()
    for grid in grids:
        lost[grid.latest] += grid.steps_before_it if grid.steps_before_it > SILENT else 0
    for name, count in (+lost).items():
        yield (
            f"{name} is first read {amount(count, 'step')} after other signals. Those steps are left out, since its "
            "value is not known in them. To keep them, add a reading of it at the start of the log."
        )


def _about_silences(logs: Mapping[str, Signals], grids: Mapping[str, Grid], like: Times) -> Iterator[str]:
    for name in dict.fromkeys(name for grid in grids.values() for name in grid.silences):
        steps = _with_times(
            like, [(logs[key], grid.silences[name]) for key, grid in grids.items() if name in grid.silences]
        )
        yield (
            f"{name or 'The whole log'} is silent for longer than usual in {amount(len(steps.seconds), 'step')}, first "
            f"at {steps.text_at(0)}. Those steps are left out, and the episode ends before them. If readings stay "
            "valid for so long, set dataset.max_gap to the longest silence to bridge, in seconds."
        )


def _about_the_period(logs: Mapping[str, Signals], observed: Sequence[str], period: int) -> Iterator[str]:
    intervals = [
        regular_interval(signal) or 0 for name, signal in next(iter(logs.values())).items() if name in observed
    ]
    if min(intervals) > HOLE * period:
        fastest = as_duration(rounded(min(intervals)))
        yield (
            f"No observation is logged more often than every {fastest}, so most steps of {as_duration(period)} only "
            f"repeat the one before. Set dataset.period={fastest}, unless the actions come faster."
        )
