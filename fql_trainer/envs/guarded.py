"""One simulator that is not trusted: it gets random numbers of its own, and all that it returns is checked."""

import contextlib
import logging
import math
import random
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from fql_trainer.envs.make import is_self_contained, make_env
from fql_trainer.envs.settings import SimulatorSpec, sparse
from fql_trainer.support.errors import SimulatorError, first_line
from fql_trainer.support.limits import LARGEST
from fql_trainer.support.schema import flatten

log = logging.getLogger(__name__)

NOTHING, NO_FAULT = np.zeros(0), np.array("")


class Outcome(NamedTuple):
    """What a step or a reset led to: for one episode, or with a row for each of several.

    A team has a reward and `terminated` for each agent. Where the simulator reports none, `success` is NaN and `state`
    is empty. If it gave no legal actions, `masked` is false and `action_mask` allows every choice.
    """

    observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    action_mask: np.ndarray
    masked: np.ndarray
    state: np.ndarray
    #: The numbers that `SimulatorSpec.info` names, with NaN for those that are missing.
    info: np.ndarray
    #: Why the simulator's failure cut the episode off, or an empty string.
    fault: np.ndarray

    @property
    def ended(self) -> np.ndarray:
        return self.terminated.reshape(len(self.truncated), -1).all(1) | self.truncated


class _UnusableError(Exception):
    """Says what the simulator returned."""


class Guarded:
    """Whatever goes wrong in `reset` or `step` becomes a `SimulatorError`."""

    def __init__(self, simulator: SimulatorSpec, states: bool) -> None:
        self.env, self._name, self._states = make_env(simulator), simulator.id, states
        self._sparse, self._floor, self._info = simulator.sparse, simulator.terminate_below, simulator.info
        self._shape = self.env.observation_space.shape or ()
        actions = (self.env.metadata.get("team") or [self.env.action_space])[-1]
        discrete = isinstance(actions, gym.spaces.Discrete)
        self._all_legal = np.ones((*self._shape[:-1], actions.n) if discrete else 0, bool)
        self._generator, self._random = np.random.MT19937(0), random.getstate()
        self._self_contained = is_self_contained(simulator)
        self._seed = self._steps = 0

    def reset(self, seed: int) -> Outcome:
        """Some simulators, such as OGBench's mazes, ignore their seed and draw from the global generators."""
        self._seed, self._steps = seed, 0
        with self._own_random_numbers(), self._blamed():
            np.random.seed(seed)
            random.seed(seed)
            self.env.action_space.seed(seed)
            observed, info = self.env.reset(seed=seed)
            return self._checked(observed, 0.0, False, False, info)

    def step(self, action: np.ndarray) -> Outcome:
        self._steps += 1
        if not np.isfinite(action).all():
            raise SimulatorError(f"The policy's action for {self._name} is NaN or infinite {self._when()}.")
        # Swapping the random numbers takes as long as a step of MuJoCo.
        with contextlib.nullcontext() if self._self_contained else self._own_random_numbers(), self._blamed():
            return self._checked(*self.env.step(action))

    def close(self) -> None:
        try:
            self.env.close()
        except Exception as error:
            log.warning("The simulator %s could not be closed: %s.", self._name, first_line(error))

    @contextlib.contextmanager
    def _own_random_numbers(self) -> Iterator[None]:
        """Swaps in this simulator's own global random state, so that other simulators cannot change its episode."""
        numpys, pythons = get_bit_generator(), random.getstate()
        set_bit_generator(self._generator)
        random.setstate(self._random)
        try:
            yield
        finally:
            self._random = random.getstate()
            random.setstate(pythons)
            set_bit_generator(numpys)

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except _UnusableError as error:
            raise SimulatorError(f"The simulator {self._name} returned {error} {self._when()}.") from None
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise SimulatorError(
                f"The simulator {self._name} failed {self._when()} with {type(error).__name__}: {first_line(error)} "
                f"({place.filename}, line {place.lineno})."
            ) from error

    def _when(self) -> str:
        return f"at {f'step {self._steps:,}' if self._steps else 'the start'} of the episode with seed {self._seed}"

    def _checked(self, observed: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Outcome:
        team, legal = self._shape[:-1], self._all_legal
        rewards = _numbers("a reward", reward)
        if rewards.size != 1 and rewards.shape != team:
            raise _UnusableError(f"a reward of shape {rewards.shape}")
        success = info.get("success", info.get("is_success"))
        success = math.nan if success is None else np.array(success, float).mean()
        masked = legal.size > 0 and info.get("action_mask") is not None
        state = _numbers("a state", info["read_state"]()) if self._states and "read_state" in info else NOTHING
        observation = _numbers("an observation", observed, self._shape)
        ended = _numbers("a terminated flag", terminated).astype(bool)
        if self._floor is not None:
            ended = ended | (observation[..., self._floor.index] < self._floor.value)
        return Outcome(
            observation=observation,
            reward=_filled(team, sparse(rewards) if self._sparse else rewards, float),
            terminated=_filled(team, ended, bool),
            truncated=np.array(bool(_numbers("a truncated flag", truncated))),
            success=np.array(success if math.isfinite(success) else math.nan),
            action_mask=_numbers("an action mask", info["action_mask"], legal.shape) != 0 if masked else legal,
            masked=np.array(masked),
            state=state,
            info=np.array([_entry(info, name) for name in self._info], float),
            fault=NO_FAULT,
        )


def _filled(shape: tuple[int, ...], values: np.ndarray, dtype: type) -> np.ndarray:
    return np.asarray(values, dtype) if np.shape(values) == shape else np.full(shape, values, dtype)


def _entry(info: Mapping[str, Any], name: str) -> float:
    """A nested entry is named with dots. An array, such as a team's value for each agent, counts by its mean."""
    with contextlib.suppress(ValueError):  # a ragged list
        values = np.array(info[name] if name in info else dict(flatten(info)).get(name))
        if values.dtype.kind in "biuf" and values.size:
            return float(values.mean())
    return np.nan


def _numbers(what: str, value: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    values = np.array(value)
    if values.dtype.kind not in "biuf":
        raise _UnusableError(f"{what} that is not made of numbers ({value!r:.60})")
    if shape is not None and values.shape != shape:
        raise _UnusableError(f"{what} of shape {values.shape} in place of {shape}")
    largest = np.abs(values).max(initial=0) if values.ndim else abs(values.item())
    if not float(largest) <= LARGEST:  # NaN fails this too
        worst = values.flat[np.abs(values).argmax()]
        raise _UnusableError(f"{what} that holds {'NaN' if np.isnan(worst) else f'{worst:g}'}")
    return values
