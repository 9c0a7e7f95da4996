"""The keys under `env`."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from fql_trainer.support.schema import Count, NonNegative, RecordedEpisodes, Settings

#: The presets that take any environment, and an example of each.
BY_ID = {"gym": "Pendulum-v1", "pettingzoo": "mpe/simple_spread-v4", "ogbench": "cube-single-play-singletask-v0"}
#: The name of the preset whose simulator is fitted to the data, and that simulator's id.
LEARNED, LEARNED_ID = "learned", "the learned simulator"


def sparse(rewards: np.ndarray) -> np.ndarray:
    """
    >>> sparse(np.array([-3.0, 0.0, -1.0]))
    array([-1.,  0., -1.])
    """
    return np.where(rewards == 0, 0, -1).astype(rewards.dtype)


class Floor(Settings):
    """An episode terminates once the observation's number at `index` is below `value`."""

    index: Annotated[int, Field(ge=0)]
    value: float


class SimulatorSpec(Settings):
    """A Gymnasium or PettingZoo environment, named by its registered id, and the returns that score 0 and 100 in it."""

    id: str
    kwargs: dict[str, Any] = Field(default_factory=dict)
    max_episode_steps: Count | None = None
    min_return: float | None = None
    max_return: float | None = None
    #: The parts of a Dict observation to take, in order. None takes all.
    observation_keys: list[str] | None = None
    #: Whether its reward is −1 wherever it is not 0.
    sparse: bool = False
    terminate_below: Floor | None = None
    #: Why a score in it cannot be compared with the published ones.
    caveat: str | None = None
    #: The entries of its `info` to read at each step. An evaluation chooses them, so they are not stored.
    info: Annotated[tuple[str, ...], Field(exclude=True)] = ()

    @property
    def learned(self) -> bool:
        return self.id == LEARNED_ID

    @property
    def is_environment(self) -> bool:
        """Whether it is a Gymnasium or PettingZoo environment, which has spaces and an info, and can be recorded."""
        return not self.learned

    def with_sparse_rewards(self) -> Self:
        """The same simulator with sparse rewards. Its reference returns no longer apply, and are dropped."""
        return self.model_copy(update={"sparse": True, "min_return": None, "max_return": None})

    def with_caveat(self, caveat: str) -> Self:
        return self.model_copy(update={"caveat": f"{self.caveat} {caveat}" if self.caveat else caveat})

    def reading(self, keys: Iterable[str]) -> Self:
        return self.model_copy(update={"observation_keys": list(keys) or None})

    def normalized_score(self, mean_return: float) -> float | None:
        if self.min_return is None or self.max_return is None:
            return None
        return 100 * (mean_return - self.min_return) / (self.max_return - self.min_return)


#: What a recording's metadata says of its simulator, beyond what Minari has a place for.
OWN_METADATA = {"terminate_below": "fql_trainer_terminate_below", "caveat": "fql_trainer_caveat"}
#: How its description begins.
RECORDED_BY_US = "Recorded by fql_trainer in"


class Behaviour(Settings):
    """How a preset records data of its own: with a bundled policy, `random`, or OGBench's `oracles`.

    `noise` is the deviation of Gaussian noise on [-1, 1], or the chance of a random choice.
    """

    policy: str
    noise: NonNegative
    episodes: RecordedEpisodes

    def describe(self) -> str:
        return f"the {self.policy} behaviour policy" + (f" with action noise {self.noise:g}" if self.noise else "")


class LearnedSettings(Settings):
    """`env.kwargs` of the learned simulator."""

    #: Bounds the updates of each of its fits.
    steps: Count | None = None
    penalty: NonNegative = 1.0


class EnvSettings(Settings):
    name: str
    id: str | None
    kwargs: dict[str, Any]
    max_episode_steps: Count | None
    min_return: float | None
    max_return: float | None
    dataset: str | None
    behaviour: Behaviour | None
    terminate_below: Floor | None = None
    caveat: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.name in BY_ID and self.id is None:
            raise ValueError(f"env={self.name} needs the id of an environment, as in env.id={BY_ID[self.name]}.")
        if self.name in ("none", LEARNED) and self.id is not None:
            raise ValueError(f"env={self.name} takes no env.id. To use {self.id}, set env=gym.")
        if self.name == LEARNED:
            LearnedSettings.parse(self.kwargs, "env.kwargs")
        low, high = self.min_return, self.max_return
        if (low is None) != (high is None) or (low is not None and high is not None and low >= high):
            raise ValueError(f"env.min_return ({low}) and env.max_return ({high}) must both be set, the first lower.")
        return self

    @property
    def is_preset(self) -> bool:
        """Whether its name says which task this is."""
        return self.name != "ogbench" and bool(self.behaviour or self.dataset)

    def simulator(self, recorded_in: SimulatorSpec | None = None) -> SimulatorSpec | None:
        """The simulator to use, given the one that the data names. What is set here wins.

        `env=gym` asks for the plain environment, and takes only the reference returns from the data, with their
        caveat. They do not hold for it if they were for episodes that end by another rule.
        """
        given = {name: value for name, value in self if name in SimulatorSpec.model_fields and value is not None}
        if self.name == LEARNED:
            return SimulatorSpec(id=LEARNED_ID, **given)
        if self.name == "none" or recorded_in is None or self.id not in (None, recorded_in.id):
            return SimulatorSpec(**given) if self.id else None
        if self.name not in BY_ID:
            return recorded_in.model_copy(update=given | {"kwargs": recorded_in.kwargs | self.kwargs})
        if recorded_in.terminate_below != self.terminate_below:
            return SimulatorSpec(**given)
        return SimulatorSpec(**recorded_in.model_dump(include={"min_return", "max_return", "caveat"}) | given)
