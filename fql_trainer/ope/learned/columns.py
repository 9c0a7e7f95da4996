"""Where a learned simulator gets each column from, and how it works out the reward and the limits from them."""

from typing import NamedTuple

import numpy as np

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.expressions import Expression, Values
from fql_trainer.data.limits import external_columns, logged_column, place_within
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.ope.learned.stretches import terminations

REWARD, TERMINATED = "reward", "terminated"


class Steps(NamedTuple):
    """Logged or simulated steps in the user's units, with a row for each."""

    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray
    #: What else followed the action: the termination, and the reward or the columns that it is computed from.
    outcomes: np.ndarray


class _Place(NamedTuple):
    """A field of `Steps`, and some of its columns."""

    field: str
    columns: slice
    labels: tuple[str, ...] = ()


class Columns:
    """A column that an expression reads is part of the observation or the action, or else it is an outcome.

    Attributes:
        predicted: The positions in an observation that the model predicts. The others are replayed from the log.
        logged: All transitions.
        names: Of the predicted observations, and then of the outcomes.
    """

    def __init__(self, dataset: Dataset, settings: DatasetSettings) -> None:
        self._dataset, observation = dataset, dataset.spec.observation
        self.external = external_columns(dataset.spec, settings)
        self.predicted = np.setdiff1d(np.arange(observation.size), self.external)
        self._reward = Expression("dataset.reward", settings.reward) if settings.reward else None
        self._limits = [Expression("dataset.limits", text) for text in settings.limits]
        self._places: dict[tuple[str, bool], _Place] = {}
        self._outcomes = {TERMINATED: terminations(dataset)[:, None]}
        logged = dataset[:]
        if self._reward is None:
            self._outcomes[REWARD] = logged.rewards[:, None]
        self._actions = logged.actions.reshape(len(dataset), -1)
        for expression in filter(None, [self._reward, *self._limits]):
            expression.evaluate(self._locate)
        outcomes = np.concatenate(list(self._outcomes.values()), 1, dtype=np.float32)
        self.logged = Steps(logged.observations, self._actions, logged.next_observations, outcomes)
        observed = observation.columns if observation.keys else [f"observation {n}" for n in observation.columns]
        self.names = [observed[at] for at in self.predicted]
        for name, values in self._outcomes.items():
            self.names += [name] if values.shape[1] == 1 else [f"{name}[{n}]" for n in range(values.shape[1])]

    def terminated(self, steps: Steps) -> np.ndarray:
        return steps.outcomes[:, 0] > 0

    def rewards(self, steps: Steps) -> np.ndarray:
        return steps.outcomes[:, 1] if self._reward is None else self._evaluate(self._reward, steps)

    def broken(self, steps: Steps) -> dict[str, np.ndarray]:
        """For each limit, the steps that break it."""
        return {limit.text: self._evaluate(limit, steps) == 0 for limit in self._limits}

    def reward_columns(self, steps: Steps) -> dict[str, np.ndarray]:
        """The numbers that the reward reads, apart from those that are replayed."""
        places = {
            name: place for (name, _), place in self._places.items() if self._reward and name in self._reward.names
        }
        return {
            name: getattr(steps, place.field)[:, place.columns.start]
            for name, place in places.items()
            if place.columns.stop - place.columns.start == 1
            and len(place.labels) <= 2
            and not (place.field.endswith("observation") and place.columns.start in self.external)
        }

    def judged_names(self) -> set[str]:
        """Those of the predicted observations that the reward or a limit reads."""
        read = [place.columns for place in self._places.values() if place.field.endswith("observation")]
        predicted = zip(self.names, self.predicted, strict=False)
        return {name for name, at in predicted if any(columns.start <= at < columns.stop for columns in read)}

    def needs_noise(self, outcome: int) -> bool:
        """Whether that outcome must be sampled, not averaged: a limit reads it, or the reward is not linear in it."""
        limited = {name for limit in self._limits for name in limit.names}
        places = (place for (name, _), place in self._places.items() if name in limited and place.field == "outcomes")
        if any(place.columns.start <= outcome < place.columns.stop for place in places):
            return True
        outcomes = self.logged.outcomes
        change = outcomes.std(0, dtype=np.float64) * (np.arange(outcomes.shape[1]) == outcome)
        low, usual, high = (self.rewards(self.logged._replace(outcomes=outcomes + n * change)) for n in (-1, 0, 1))
        return not np.allclose((low + high) / 2, usual, rtol=1e-4, atol=1e-4 * usual.std())

    def _evaluate(self, expression: Expression, steps: Steps) -> np.ndarray:
        def column(name: str, later: bool) -> Values:
            field, columns, labels = self._places[name, later]
            return Values(getattr(steps, field)[:, columns], labels)

        return np.broadcast_to(expression.evaluate(column), len(steps.action))

    def _locate(self, name: str, later: bool) -> Values:
        """Notes the place of a column that an expression asks for, and gives its logged values."""
        dataset = self._dataset
        numbers, labels = logged_column(dataset.rows, dataset.has_next_row, name, later)
        numbers = numbers[dataset.index]
        if (name, later) in self._places:
            pass
        elif (observed := dataset.rows.observed_extras.get(name)) is not None:
            self._places[name, later] = _Place("next_observation" if later else "observation", observed, labels)
        elif (acted := place_within(self._actions, numbers)) is not None:
            self._places[name, later] = _Place("action", acted, labels)
        else:
            start = sum(values.shape[1] for values in self._outcomes.values())
            self._places[name, later] = _Place("outcomes", slice(start, start + numbers.shape[1]), labels)
            title = f"next({name})" if later else name
            self._outcomes[title + (" (column)" if title in self._outcomes else "")] = numbers
        return Values(numbers, labels)
