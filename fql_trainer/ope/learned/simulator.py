"""Episodes in a learned simulator, many at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from fql_trainer.algorithms.dynamics import Prediction
from fql_trainer.envs.guarded import Outcome
from fql_trainer.envs.settings import LearnedSettings, SimulatorSpec
from fql_trainer.ope.learned.columns import Steps
from fql_trainer.ope.learned.model import MEMBERS, Model, Role
from fql_trainer.ope.learned.stretches import Stretches, terminations
from fql_trainer.preprocessing.parts import VECTOR, Parts, next_history
from fql_trainer.replay.windows import SINGLE_STEPS
from fql_trainer.specs import TaskSpec

#: Practice episodes start from any logged step, and are short, so that a model's errors have little time to add up.
PRACTICE_STEPS = 200
#: An unfamiliar step pays the penalty up to this many times. The slope shows a policy the way back to the data.
MOST_PENALTIES = 7
#: Noise is drawn for this many steps at a time.
NOISE_STEPS = 25


class NewestStep(NamedTuple):
    """The newest step of each episode."""

    steps: Steps
    #: From the data. Beyond 1, a step is unfamiliar.
    distance: np.ndarray
    #: Both have a leading axis of the members that were asked.
    prediction: Prediction
    rewards: np.ndarray

    @property
    def unfamiliar(self) -> np.ndarray:
        return ~(self.distance <= 1)


class LearnedEnvs:
    """It steps as `Envs` does. An episode starts from a logged step, and one member plays the whole of it.

    The seeds 0 to N − 1 play each of N `stretches` once. The next N play each with another member, and so on.

    It has no info, so each of that many `info` entries is NaN.

    Attributes:
        newest: What the last `step` did.
    """

    def __init__(self, model: Model, stretches: Stretches | None = None, role: Role = "judge", info: int = 0) -> None:
        self._info = info
        self._model, self._ensemble, self._asks_all = model, model.ensemble(role), role == "practice"
        self._stretches = model.stretches if stretches is None else stretches
        self._task = self._ensemble.preprocessor.spec
        rewards = model.dataset.rows.rewards[model.dataset.index]
        self._rewards = rewards.min() - np.ptp(rewards), rewards.max()
        self.newest: NewestStep

    def reset(self, seeds: Sequence[int]) -> Outcome:
        count, self.begun = len(seeds), np.arange(len(seeds))
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        self._drawn: list[np.ndarray] = []
        self._member, self._number, self._last, self._left = np.array([self._start(seed) for seed in seeds]).T.copy()
        self._history = self._logged_history(self._number)
        self._observation = self._model.columns.logged.observation[self._number]
        self._reward, self._terminated = np.zeros(count), np.zeros(count, bool)
        return self._outcome()

    def restart(self, number: int, seed: int) -> Outcome:
        self._member[number], self._number[number], self._last[number], self._left[number] = self._start(seed)
        for name, part in self._logged_history(self._number[[number]]).items():
            self._history[name][number] = part[0]
        self._observation[number] = self._model.columns.logged.observation[self._number[number]]
        self._reward[number], self._terminated[number] = 0, False
        return self._outcome()

    def step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        model, columns, count = self._model, self._model.columns, len(actions)
        actions = np.nan_to_num(actions).reshape(count, -1).astype(np.float32)
        action, observation = torch.from_numpy(actions), torch.from_numpy(self._observation)
        prediction = self._ensemble(self._history, action, None if self._asks_all else self._member)
        predicted, outcomes = (
            values.numpy() for values in model.targets.sample(prediction, observation, self._noise())
        )
        asked = len(predicted)
        after = np.tile(columns.logged.next_observation[self._number], (asked, 1))
        after[:, columns.predicted] = predicted.reshape(len(after), -1)
        before, acted = (np.tile(values, (asked, 1)) for values in (self._observation, actions))
        every = Steps(before, acted, after, outcomes.reshape(len(after), -1))
        rewards = np.fmin(np.fmax(columns.rewards(every), self._rewards[0]), self._rewards[1])
        rows = self._member * count * self._asks_all + np.arange(count)
        steps, distance = Steps(*(values[rows] for values in every)), model.preprocessor.distance(observation, action)
        self.newest = NewestStep(steps, distance.numpy(), prediction, rewards.reshape(asked, count))

        self._observation = np.where(running[:, None], steps.next_observation, self._observation)
        self._reward = np.where(running, rewards[rows], self._reward)
        self._terminated = np.where(running, columns.terminated(steps), self._terminated)
        self._number, self._left = np.minimum(self._number + running, self._last), self._left - running
        self._history = next_history(self._history, action, {VECTOR: torch.tensor(self._observation)}, self._task)
        return self._outcome()

    def close(self) -> None:
        """There is nothing to release."""

    def _start(self, seed: int) -> tuple[int, int, int, int]:
        """The member, the first and the last transition to replay, and the steps to play."""
        turn, number = divmod(seed, len(self._stretches))
        first, length, horizon = (int(values[number]) for values in vars(self._stretches).values())
        return (number + turn) % MEMBERS, first, first + length - 1, horizon

    def _noise(self) -> torch.Tensor:
        if not self._drawn:
            shape = NOISE_STEPS, self._model.targets.noise_size
            self._drawn = list(np.stack([rng.standard_normal(shape, np.float32) for rng in self._generators], 1))
        return torch.from_numpy(self._drawn.pop())

    def _logged_history(self, numbers: np.ndarray) -> Parts:
        return dict(self._model.replay.read_raw(torch.tensor(numbers), SINGLE_STEPS, self._task.history)["observation"])

    def _outcome(self) -> Outcome:
        count, action = len(self._reward), self._model.dataset.spec.action
        return Outcome(
            observation=self._observation.copy(),
            reward=self._reward.copy(),
            terminated=self._terminated.copy(),
            truncated=self._left <= 0,
            success=np.full(count, np.nan),
            action_mask=np.ones((count, action.size * action.discrete), bool),
            masked=np.zeros(count, bool),
            state=np.zeros((count, 0)),
            info=np.full((count, self._info), np.nan),
            fault=np.full(count, ""),
        )


class PracticeEnvs(LearnedEnvs):
    """For the online phase. A step earns the lowest member's reward, less a `penalty` wherever the model is in doubt.

    The penalty counts in standard deviations of the logged rewards. It is paid in proportion to the members'
    disagreement, and in full for each broken limit. An unfamiliar step pays it once or more, by its distance.
    """

    def __init__(self, model: Model, penalty: float) -> None:
        super().__init__(model, role="practice")
        self._penalty = penalty * model.reward_unit
        self._terminal = terminations(model.dataset)
        self._ends = np.flatnonzero(model.dataset.last[model.dataset.index])

    def step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        outcome, newest = super().step(actions, running), self.newest
        doubt = (
            _disagreement(newest.prediction)
            + newest.unfamiliar * np.fmin(2 * newest.distance - 1, MOST_PENALTIES)
            + sum(self._model.columns.broken(newest.steps).values())
        )
        return outcome._replace(reward=newest.rewards.min(0) - self._penalty * doubt)

    def _start(self, seed: int) -> tuple[int, int, int, int]:
        turn, first = divmod(seed, len(self._model.dataset))
        last = int(self._ends[np.searchsorted(self._ends, first)])
        replays = len(self._model.columns.external) and not self._terminal[last]
        longest = min(PRACTICE_STEPS, int(self._stretches.horizon.max()))
        return turn % MEMBERS, first, last, min(longest, last + 1 - first) if replays else longest


class LearnedSimulator:
    """A `Simulator` that is fitted to the data when it is made. One that `trains` policies needs a second fit."""

    def __init__(self, spec: SimulatorSpec, model: Model, trains: bool) -> None:
        self.spec, self._model = spec, model
        model.ensemble("judge")
        if trains:
            model.ensemble("practice")

    def for_evaluation(self, task: TaskSpec, count: int, info: Sequence[str], isolated: bool) -> LearnedEnvs:
        return LearnedEnvs(self._model, info=len(info))

    def for_training(self, task: TaskSpec) -> PracticeEnvs:
        return PracticeEnvs(self._model, LearnedSettings.parse(self.spec.kwargs).penalty)


def _disagreement(prediction: Prediction) -> np.ndarray:
    """The standard deviation of the members' means, as a share of that of the predicted numbers."""
    mean = prediction.mean
    return (mean.var(0).sum(-1) / max(1, mean.shape[-1])).sqrt().numpy()
