"""How often a policy breaks `dataset.limits` in a real simulator."""

import contextlib
from collections import Counter

import numpy as np

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.expressions import Expression, Values
from fql_trainer.data.limits import breaks_in_the_log, place_within
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.envs.rollout import Transition, play
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.envs.vector import Envs
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.session import Session, seeded_noise

#: Episodes that are played side by side.
AT_ONCE = 16


class UnknownColumnError(Exception):
    """A limit reads a column that the simulator does not give."""


class LimitCheck:
    """A column of a limit is part of the observation or the action, or else the simulator's `info` must have it.

    Attributes:
        logged: By limit, the share of the log's steps that break it.
    """

    def __init__(self, dataset: Dataset, settings: DatasetSettings, simulator: SimulatorSpec) -> None:
        self._limits, self._rows = [Expression("dataset.limits", text) for text in settings.limits], dataset.rows
        names = list(dict.fromkeys(name for limit in self._limits for name in limit.names))
        actions = dataset.actions.values.reshape(len(self._rows), -1)[dataset.index]
        self._acted = {name: place_within(actions, self._rows.extras[name].numbers[dataset.index]) for name in names}
        others = [name for name in names if name not in self._rows.observed_extras and self._acted[name] is None]
        self._info = {name: place for place, name in enumerate(others)}
        self._simulator = simulator.model_copy(update={"info": tuple(name.removeprefix("infos.") for name in others)})

        self.logged = {
            limit.text: float(breaks_in_the_log(limit, self._rows, dataset.has_next_row)[dataset.index].mean())
            for limit in self._limits
        }

    def broken(self, policy: Policy, episodes: int, **options: float | None) -> dict[str, float]:
        """By limit, the share of the policy's steps that break it. `options` are as for `Policy.step`."""
        counts, steps = Counter[str](), 0
        with contextlib.closing(Envs(self._simulator)) as envs:
            for first in range(0, episodes, AT_ONCE):
                session = Session([policy], seeded_noise(first), None, **options)
                for step in play(envs, session, range(first, min(first + AT_ONCE, episodes))):
                    steps += int(step.running.sum())
                    counts.update({limit.text: self._count(limit, step) for limit in self._limits})
        return {limit.text: counts[limit.text] / steps for limit in self._limits}

    def _count(self, limit: Expression, step: Transition) -> int:
        def column(name: str, later: bool) -> Values:
            if name in self._rows.observed_extras:
                values, place = (step.outcome if later else step.before).observation, self._rows.observed_extras[name]
            elif (acted := self._acted[name]) is not None and not later:
                values, place = step.action, acted
            elif name in self._info and not np.isnan(step.outcome.info[step.running, self._info[name]]).any():
                values, place = step.outcome.info, slice(self._info[name], self._info[name] + 1)
            else:
                raise UnknownColumnError(name)
            return Values(values.reshape(len(step.running), -1)[:, place], self._rows.extras[name].labels)

        return int(((limit.evaluate(column) == 0) & step.running).sum())
