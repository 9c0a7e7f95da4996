"""How to log again, so that the log can be tested and shows what other actions would do."""

import math
from collections.abc import Sequence

import numpy as np

from fql_trainer.data.choosing import action_names
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.names import unit_in, without_its_unit
from fql_trainer.ope.dither import NEGLIGIBLE, TO_PASS, DitherTest
from fql_trainer.support.durations import as_steps_and_time

#: A dither reaches this many standard deviations of its action, and at most this share of `dataset.max_change`.
SIZE, SHARE_OF_MAX_CHANGE = 0.5, 0.25
FEWEST_STEPS = 2_000
#: The share of the steps in which to choose a discrete action at random.
RANDOM_CHOICES = 0.1
MOST_LINES = 12


def dither_amplitudes(dataset: Dataset) -> np.ndarray:
    """For each number of an action. It is 0 for one that has only a few values, or never moves."""
    action, values = (
        dataset.spec.action,
        dataset.actions.values[dataset.index].reshape(-1, dataset.actions.values.shape[-1]),
    )
    amplitudes = np.zeros(values.shape[1])
    for at in () if action.discrete else set(range(action.size)) - action.levels.keys():
        column = values[:, at]
        inside = column[(column > column.min()) & (column < column.max())]  # a dose is mostly 0
        deviation = max(column.std(), inside.std() if len(inside) else 0)
        amplitudes[at] = min(SIZE * deviation, SHARE_OF_MAX_CHANGE * dataset.max_change.get(at, math.inf))
    return amplitudes


def dither_plan(dataset: Dataset, tests: Sequence[DitherTest], scale: float, unexplained: float) -> list[str]:
    """A line for each action, and one for all.

    Args:
        scale: The share of `dither_amplitudes` that keeps the limits.
        unexplained: The largest share of a column's change that a model cannot predict.
    """
    spec, outcomes = dataset.spec, {test.action: test.outcome for test in tests}
    names, amplitudes = action_names(spec.action, spec.joints), scale * dither_amplitudes(dataset)
    open_ones = [at for at, name in enumerate(names) if outcomes.get(name) != "passed"] or range(len(names))
    lines, columns, seconds = [], {}, spec.timing.usual_step if spec.timing else None
    for at in open_ones[:MOST_LINES]:
        name, values = without_its_unit(names[at]), dataset.actions.values[dataset.index][..., at]
        if outcomes.get(names[at]) == "failed":
            lines.append(f"{name}: keep its dither. Find out what else it is set by, and log that as an observation.")
        elif spec.action.discrete or at in spec.action.levels:
            duration = as_steps_and_time(max(FEWEST_STEPS, len(dataset)), seconds)
            lines.append(f"{name}: choose it at random in {RANDOM_CHOICES:.0%} of the steps, for {duration}.")
        elif amplitude := float(f"{amplitudes[at]:.2g}"):
            low, high = (bound[at] for bound in spec.action.bounds)
            room = ((values >= low + amplitude) & (values <= high - amplitude)).mean()
            steps = _steps_to_pass(values.std(), amplitude, unexplained) / max(room, 1 / len(dataset))
            duration = as_steps_and_time(max(FEWEST_STEPS, steps), seconds)
            size = f"{amplitude:g} {unit_in(names[at])}".strip()
            lines.append(f"{name}: add a new random number within ±{size} in each step, for {duration}.")
            columns[name] = f"Dither_{at}" if len(names) > 1 else "Dither"
        else:
            lines.append(f"{name}: it never moves, so choose a safe range for it, and vary it at random there.")
    if columns:
        pairs = ",".join(f"{'_'.join(name.split())}:{column}" for name, column in columns.items())
        lines.append(
            "Add nothing in a step where either sign would cross the action's bounds. Log what you add, and read it "
            f'with "dataset.columns.dither={{{pairs}}}".'
        )
    elif spec.action.discrete or len(spec.action.levels) == spec.action.size:
        lines.append("Log the probability of each choice, and read it with dataset.columns.propensity=NAME.")
    return lines


def _steps_to_pass(deviation: float, amplitude: float, unexplained: float) -> float:
    """With so many, chance takes up only half of what the test of a dither allows."""
    return (2 * TO_PASS * deviation / NEGLIGIBLE) ** 2 * unexplained / (amplitude**2 / 3)
