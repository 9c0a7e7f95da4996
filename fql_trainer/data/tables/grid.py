"""Signals on a regular grid of times. Times and durations are in microseconds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from fql_trainer.data.column import require_memory
from fql_trainer.data.tables.order import HOLE, SHARE_OF_A_REGULAR_CLOCK
from fql_trainer.data.tables.signals import SECOND, Signal

#: A signal is missing while it is silent for this many times as long as is usual for it.
SILENT = 10
#: With fewer readings, nothing is usual for a signal.
FEWEST_READINGS = 5
#: Readings that are no further apart than this share of a period come from one scan, whichever is stamped first.
ONE_SCAN = 0.05
#: A signal that is logged on change may repeat its value in this share of its readings, as after a restart.
MOST_REPEATS = 0.1
NEVER = 2**62


@dataclass(frozen=True)
class Grid:
    """The steps at which every signal is known."""

    times: np.ndarray
    #: For each signal, the number of its reading at each step.
    readings: dict[str, np.ndarray]
    #: [steps, 2]: from when and until when a reading tells of what a step has led to.
    spans: np.ndarray
    #: The times of the steps that are left out, by the signal that was silent. It is "" where all were.
    silences: dict[str, np.ndarray]
    #: The signal that is read first last of all, and how many steps of the others go by until then.
    latest: str
    steps_before_it: int


def on_a_grid(signals: Mapping[str, Signal], observed: Collection[str], period: int, longest_hold: int | None) -> Grid:
    """The grid lies on whole periods of the log's own clock.

    An observed signal takes its last reading at or before a step. So does any other, such as an action, unless that
    reading is older than the step's observation and a new one follows within half a period.
    """
    offset = int(signals[next(iter(observed))].offsets[0]) * SECOND
    starts = {name: signals[name].times[0] - (0 if name in observed else period // 2) for name in signals}
    latest = max(starts, key=starts.__getitem__)
    start, steps_before = starts[latest], (starts[latest] - min(starts.values())) // period
    stop = max(signals[name].times[-1] + (period - 1 if name in observed else 0) for name in signals)
    start += -(start + offset) % period
    count = max(0, (stop - start) // period + 1)
    require_memory(
        8 * count * (8 + 2 * len(signals)), f"A grid of {count:,} steps, from the first reading to the last,"
    )
    times = start + period * np.arange(count)

    readings = {name: np.searchsorted(signal.times, times, "right") - 1 for name, signal in signals.items()}
    seen = np.max([signals[name].times[readings[name]] for name in observed], 0)
    upcoming = np.min([np.append(signals[name].times, NEVER)[readings[name] + 1] for name in observed], 0)
    for name in signals.keys() - observed:
        logged, number, scan = signals[name].times, readings[name], ONE_SCAN * period
        last, following = np.append(logged, -NEVER)[number], np.append(logged, NEVER)[number + 1]
        is_too_old = (last < seen - scan) & (following <= times + period // 2)
        is_of_the_next_scan = (number > 0) & (last > seen + scan) & (last >= upcoming - scan)
        is_of_the_next_scan &= np.abs(logged[number - 1] - seen) <= scan
        readings[name] = number + is_too_old - is_of_the_next_scan

    silent = {name: _silent(signal, readings[name], times, period, longest_hold) for name, signal in signals.items()}
    silent = {"": _all_silent(signals.values(), times, period) & (longest_hold is None)} | silent
    known, silences = np.ones(count, bool), {}
    for name, flags in silent.items():
        if (flags := flags & known).any():
            silences[name], known = times[flags], known & ~flags
    begins = np.where(seen > times - period, seen, times)
    spans = np.column_stack([begins, np.append(begins[1:], begins[-1:] + period)])
    readings = {name: numbers[known] for name, numbers in readings.items()}
    return Grid(times[known], readings, spans[known], silences, latest, int(steps_before))


def regular_interval(signal: Signal) -> int | None:
    """The time from one reading to the next, if that is nearly always the same."""
    if len(pauses := np.diff(signal.times)) == 0:
        return None
    usual = int(np.quantile(pauses, 0.5, method="lower"))
    return usual if (np.abs(pauses - usual) <= 0.2 * usual).mean() >= SHARE_OF_A_REGULAR_CLOCK else None


def _silent(
    signal: Signal, readings: np.ndarray, times: np.ndarray, period: int, longest_hold: int | None
) -> np.ndarray:
    """The steps that lie in too long a silence of that signal, beyond the time for which a reading usually holds."""
    if longest_hold is None and len(signal.times) < FEWEST_READINGS:
        return np.zeros(len(times), bool)
    usual = _usual_pause(signal)
    fresh = max(period, min(usual, longest_hold or usual))
    return _in_a_silence(signal.times, readings, times, fresh, longest_hold or max(SILENT * usual, period))


def _all_silent(signals: Collection[Signal], times: np.ndarray, period: int) -> np.ndarray:
    """Where every signal that is logged regularly misses a reading, the log has a hole, however short."""
    regular = [(signal, interval) for signal in signals if (interval := regular_interval(signal))]
    regular = [(signal, interval) for signal, interval in regular if not _is_logged_on_change(signal)]
    if len(regular) < 2:
        return np.zeros(len(times), bool)
    every = np.sort(np.concatenate([signal.times for signal, _ in regular]))
    usual = max(period, min(interval for _, interval in regular))
    return _in_a_silence(every, np.searchsorted(every, times, "right") - 1, times, usual, HOLE * usual)


def _in_a_silence(
    logged: np.ndarray, readings: np.ndarray, times: np.ndarray, fresh: int, longest: float
) -> np.ndarray:
    pauses = np.diff(logged, append=max(logged[-1], times.max(initial=logged[-1])))
    return np.asarray((pauses[readings] > longest) & (times - logged[readings] >= fresh))


def _usual_pause(signal: Signal) -> int:
    """A signal that is logged on change may rest for long. Unlike an outage, a rest comes often or at one value."""
    pauses = np.diff(signal.times)
    if len(pauses) < 2:
        return int(pauses.sum())
    if not _is_logged_on_change(signal):
        return int(np.quantile(pauses, 0.9, method="lower"))
    longest = np.argsort(-pauses)[: np.clip(len(pauses) // 50, 2, FEWEST_READINGS)]
    values = signal.codes[longest].tolist()
    again = next((place for place, value in enumerate(values) if value in values[:place]), -1)
    return int(pauses[longest[again]])


def _is_logged_on_change(signal: Signal) -> bool:
    """Such a signal hardly ever repeats a value, although it comes back to the same ones."""
    codes = signal.codes
    if len(codes) < 3 or (repeats := (codes[1:] == codes[:-1]).mean()) > MOST_REPEATS:
        return False
    longest, second = codes[np.argsort(np.diff(signal.times))[-2:]]
    has_few_values = np.count_nonzero(np.bincount(codes)) <= len(codes) / 2
    return bool(longest == second or (has_few_values and not (repeats and regular_interval(signal))))
