"""Testing a log by its own randomisation.

An action is its dither plus the rest. If whoever acted saw nothing that the log lacks, both parts have the same effect,
and so the errors of a model of the next step cannot depend on the dither. If they do, they show by how much that model
misjudges the action's effect. This is the Durbin-Wu-Hausman test with the dither as the instrument.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from fql_trainer.data.choosing import action_names, dithers
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.limits import external_columns
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.ope.proposals import continues
from fql_trainer.ope.quick_fit import examples, held_out_residuals
from fql_trainer.preprocessing.fitting import fit_preprocessor, fit_thumbnails
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.specs import Category, History

#: A model sees at least this many steps with their actions. A later effect is looked for up to `LONGEST_LAG`.
FEWEST_STEPS, LONGEST_LAG = 6, 24
FEWEST_ROWS, MOST_ROWS, MOST_NUMBERS = 500, 60_000, 2**23
#: Errors of neighbouring steps are alike, so standard errors come from the means of this many blocks.
BLOCKS = 50
#: A model may misjudge an action's effect on a column by the first share of that effect. An error is harmless too if,
#: over the action's usual range, it moves the column by less than the second share of that column's usual change.
TOLERANCE, NEGLIGIBLE = 0.3, 0.15
#: In standard errors: how sure a pass and a failure must be, and how clear the dither's effect on some column.
TO_PASS, TO_FAIL, CLEAR = 2, 3, 5
#: A dither is not random if the history foretells this share of it, and not in the action if less than this arrives.
MOST_FORESEEN, LEAST_CARRIED = 0.05, 0.3
#: A pass says nothing about steps without a dither. They may hold this share of what is unforeseen in the action.
MOST_UNTESTED = 0.1
MOST_LABELS = 8
REWARD = "the reward"


@dataclass(frozen=True)
class DitherTest:
    action: str
    outcome: Literal["passed", "failed", "undecided"]
    #: In a clause.
    finding: str

    def __str__(self) -> str:
        result = {"passed": "passes", "failed": "fails", "undecided": "neither passes nor fails"}[self.outcome]
        return f"{self.action} {result} the test of its dither: {self.finding}."


def dither_tests(dataset: Dataset, settings: DatasetSettings, history_steps: int = 1) -> list[DitherTest]:
    """One for each number of an action that has a dither. `history_steps` is the most that any policy sees."""
    rows, names = dataset.rows, action_names(dataset.spec.action, dataset.spec.joints)
    if not (logged := dithers(rows, dataset.spec.action)):
        return []
    plain = settings.for_a_fit()
    lags = max(FEWEST_STEPS, history_steps)
    preprocessor = fit_preprocessor(dataset, plain, History(lags, actions=True), fit_thumbnails(dataset))
    most = min(MOST_ROWS, MOST_NUMBERS // preprocessor.network_spec.observation.size)
    is_dithered = np.any([values != 0 for values in logged.values()], 0)
    near = np.convolve(is_dithered, np.ones(lags))[: len(rows)] > 0  # a log may be dithered only in parts
    numbers = _spread(np.flatnonzero((near & (dataset.has_next_row | rows.stores_next))[dataset.index]), most)
    if len(numbers) < FEWEST_ROWS:
        return [DitherTest(names[at], "undecided", f"it has fewer than {FEWEST_ROWS} dithered steps") for at in logged]
    steps, index = _steps_at(dataset, settings, preprocessor, numbers), dataset.index[numbers]
    everywhere = _spread(np.arange(len(dataset)), most)
    seen = (
        preprocessor.observation_in(examples(dataset, preprocessor, torch.from_numpy(everywhere))[0]).double().numpy()
    )

    def test(at: int, dither: np.ndarray) -> DitherTest:
        found = _test(names[at], dither[index], dataset.actions.values[index, at], steps, lags)
        unforeseen = np.square(_residuals(dataset.actions.values[dataset.index[everywhere], at], seen))
        is_near = np.convolve(dither != 0, np.ones(lags))[dataset.index[everywhere]] > 0
        if found.outcome == "passed" and (untested := unforeseen[~is_near].sum() / unforeseen.sum()) > MOST_UNTESTED:
            finding = f"{untested:.0%} of its variation lies in steps without one, so train on the dithered part alone"
            return DitherTest(names[at], "undecided", finding)
        return found

    return [test(at, dither) for at, dither in logged.items()]


def _spread(numbers: np.ndarray, most: int) -> np.ndarray:
    """At most that many, in runs from all over the log."""
    if len(numbers) <= most:
        return numbers
    return np.concatenate([part[: most // BLOCKS] for part in np.array_split(numbers, BLOCKS)])


def _steps_at(dataset: Dataset, settings: DatasetSettings, preprocessor: Preprocessor, numbers: np.ndarray) -> "_Steps":
    history, actions = examples(dataset, preprocessor, torch.from_numpy(numbers))
    seen = preprocessor.observation_in(history)
    inputs, (columns, changes) = (
        torch.cat([seen, preprocessor.action_vector(actions)], -1),
        _changes(dataset, settings, numbers),
    )
    errors, odd = torch.zeros(changes.shape), torch.arange(len(numbers)) * BLOCKS // len(numbers) % 2 == 1
    scale, generator = changes.std(0), torch.Generator().manual_seed(0)
    for held_out in (odd, ~odd):
        errors[held_out] = held_out_residuals(inputs, torch.tensor(changes / scale).float(), held_out, generator)
    follows, left = continues(dataset, numbers), errors.double().numpy() * scale
    return _Steps(seen.double().numpy(), inputs.double().numpy(), changes, left, follows, columns)


@dataclass(frozen=True)
class _Steps:
    """Consecutive transitions, with a row for each."""

    history: np.ndarray
    history_and_action: np.ndarray
    #: What followed, and a model's errors in it.
    changes: np.ndarray
    errors: np.ndarray
    #: Whether a row continues the one before it.
    follows: np.ndarray
    columns: list[str]

    def before(self, values: np.ndarray, lag: int) -> np.ndarray:
        """The values of `lag` steps earlier, or zeros where the episode had not begun."""
        for _ in range(lag):
            values = (np.roll(values, 1, 0).T * self.follows).T
        return values


def _changes(dataset: Dataset, settings: DatasetSettings, numbers: np.ndarray) -> tuple[list[str], np.ndarray]:
    """All that an action may affect: the change of each observed column, the reward, and the termination."""
    spec, steps = dataset.spec.observation, dataset[numbers]
    found: dict[str, np.ndarray] = {}
    for at in np.setdiff1d(np.arange(spec.size), external_columns(dataset.spec, settings)):
        name = spec.columns[at] if spec.keys else f"observation {at}"
        before, after = steps.observations[:, at].astype(float), steps.next_observations[:, at].astype(float)
        if isinstance(part := spec.encoded.get(at), Category):
            values = range(part.start, part.start + min(part.count, MOST_LABELS))
            found |= {f"{name} {value}": 1.0 * (after == value) - (before == value) for value in values}
        else:
            found[name] = after - before
    found |= {REWARD: steps.rewards.astype(float), "the end of an episode": steps.terminated.astype(float)}
    found = {name: values for name, values in found.items() if np.ptp(values) > 0} or {
        "nothing": np.arange(len(numbers)) % 2.0
    }
    return list(found), np.column_stack(list(found.values()))


def _test(name: str, dither: np.ndarray, action: np.ndarray, steps: _Steps, lags: int) -> DitherTest:
    """The model has seen the actions of that many `lags`."""
    earlier = np.column_stack([steps.before(dither, lag) for lag in range(1, lags + 1)])
    new = _residuals(dither, earlier)  # a dither may be held for some steps
    surprise = _residuals(dither, np.hstack([earlier, steps.history]))
    by_chance = 2 * steps.history.shape[1] / len(dither)
    if not new.var() > 1e-6 * dither.var() or surprise.var() < (1 - MOST_FORESEEN - by_chance) * new.var():
        return DitherTest(name, "undecided", "earlier steps foretell that column, so it is not random")
    if (carried := np.mean(_residuals(action, steps.history) * surprise)) < LEAST_CARRIED * surprise.var():
        return DitherTest(
            name, "undecided", "the action hardly moves with that column, so it was not added in that row"
        )

    def by_lag(lag: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row and column: its part of the dither's true effect, and of the model's error in that effect."""
        then = steps.before(surprise, lag)
        effects = _residuals(steps.changes, steps.before(steps.history, lag)) if lag < lags else errors
        effects = effects * then[:, None]
        return effects, errors * _residuals(then, steps.history_and_action)[:, None]

    errors = _residuals(steps.errors, steps.history_and_action)
    means = (
        np.array([[_block_means(terms) for terms in by_lag(lag)] for lag in range(max(lags, LONGEST_LAG))]) / carried
    )
    (effect, bias), (effect_error, bias_error) = (
        means.mean(2).swapaxes(0, 1),
        means.std(2, ddof=1).swapaxes(0, 1) / BLOCKS**0.5,
    )
    allowed = TOLERANCE * np.abs(effect).max(0) + NEGLIGIBLE * steps.changes.std(0) / action.std()

    def describe(score: np.ndarray) -> str:
        lag, column = np.unravel_index(score.argmax(), score.shape)
        when = "one step later" if lag == 0 else f"{lag + 1} steps later"
        return (
            f"by the dither, one unit more changes {steps.columns[column]} {when} by {effect[lag, column]:+.3g}, and "
            f"by the whole log by {effect[lag, column] - bias[lag, column]:+.3g}"
        )

    excess = (np.abs(bias) - TO_FAIL * bias_error) / allowed
    if (excess[:lags] > 1).any():
        return DitherTest(name, "failed", describe(excess[:lags]))
    if (excess > 1).any():
        finding = f"its effect comes {excess.max(1).argmax() + 1} steps later, so model.history must be that long"
        return DitherTest(name, "undecided", finding)
    # The reward often holds the action's own cost, which shows in any log. It is evidence only if nothing else follows.
    is_evidence = np.not_equal(steps.columns, REWARD) | (not steps.follows.any() or steps.columns == [REWARD])
    clarity = (np.abs(effect) / effect_error * is_evidence)[:lags]
    if clarity.max() < CLEAR:
        return DitherTest(name, "undecided", "the dither is too weak, or the log too short, to show any effect")
    if ((doubt := ((np.abs(bias) + TO_PASS * bias_error) / allowed)[:lags]) > 1).any():
        return DitherTest(name, "undecided", f"{describe(doubt)}, which is too uncertain to call equal or different")
    return DitherTest(name, "passed", describe(clarity))


def _residuals(values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """What a linear fit to the `inputs` leaves."""
    inputs, values = inputs - inputs.mean(0), values - values.mean(0)
    return np.asarray(values - inputs @ np.linalg.lstsq(inputs.T @ inputs, inputs.T @ values, rcond=1e-10)[0])


def _block_means(values: np.ndarray) -> np.ndarray:
    return np.stack([block.mean(0) for block in np.array_split(values, BLOCKS)])
