"""What an algorithm tells the learner and the policy."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from fql_trainer.algorithms.base.guidance import best_by_critic, for_each_candidate
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.preprocessing.parts import Observation
from fql_trainer.replay.windows import BatchSpec
from fql_trainer.support.schema import Count, Fraction, NonNegative, Positive, Registry, Settings, Whole

Schedule = Literal["constant", "cosine"]

T = TypeVar("T")
_PER_RUN = "per run"
#: Marks a setting in which stacked runs may differ. It must reach the loss through `Loss.add_scalar`.
PerRun = Annotated[T, _PER_RUN]


@dataclass(frozen=True)
class Phase:
    """One Adam step within an update. Phases run in order on one batch, each seeing the weights that the last left.

    Args:
        networks: The networks that the step moves.
        outputs: Outputs of the loss. All are logged, and the sum of the `loss_*` ones is minimised.
        every: The phase runs in updates `every`, `2 * every`, and so on.
        targets_before: Networks whose targets follow the weights from before the step.
        targets_after: Networks whose targets follow the weights from after it.
        scheduled: Whether `algo.lr_schedule` applies. If not, the rate is constant.
        targets_every: The targets follow only in updates whose number is a multiple of this.
        start, stop: The phase is a stage of training, which runs from when `start` updates are made until `stop` are.
            The learning rate's schedule then spans that stage.
        copies: Networks, or targets such as `target_flow`, that hold a copy of another network until `stop`.
        steered: Scalars of the loss that move outside Adam. After the step, each takes the output of its own name.
    """

    networks: Sequence[str]
    outputs: Sequence[str]
    every: int = 1
    targets_before: Sequence[str] = ()
    targets_after: Sequence[str] = ()
    scheduled: bool = True
    targets_every: int = 1
    start: int = 0
    stop: int | None = None
    copies: Mapping[str, str] = field(default_factory=dict)
    steered: Sequence[str] = ()

    def is_due(self, done: int) -> bool:
        """Whether it runs in the update that follows `done` others."""
        return (done + 1) % self.every == 0 and self.start <= done and (self.stop is None or done < self.stop)


@dataclass(frozen=True)
class MainKey:
    """The setting that says how close a policy stays to the data, and the values that `tune` tries for it."""

    name: str
    offline: tuple[float, ...]
    fine_tuned: tuple[float, ...]
    #: A value at which the reward no longer counts. It clones where `algo=bc` cannot: for choices, and for a team.
    cloning: float | None = None
    #: Overrides that those values need.
    given: tuple[str, ...] = ()


class Algorithm(Settings):
    """An algorithm for one run. A subclass sets `roles`, and writes `loss`, `phases` and `act`.

    Its fields are the keys under `algo`, checked by pydantic. Mark those that may differ within a stack as `PerRun`.

    Args:
        name: As given to `register_algorithm`.
        lr: Adam's learning rate.
        lr_schedule: `"constant"`, or `"cosine"` down to zero at the last step, offline and again online.
        max_grad_norm: The length to which each phase's gradient is clipped, or None.
        chunk: How many consecutive actions its networks treat as one. Pass it on to the loss.
        execute: How many of a chunk's actions the policy takes before it plans again. By default, all of them.
        weight_decay: Each step first shrinks the weights by this times the learning rate, as AdamW does.
        lr_warmup_steps: The learning rate rises linearly over so many updates.
        ema: The decay of a moving average of the weights, such as 0.999. If it is set, that average is the policy.

    Example:
        >>> from fql_trainer.algorithms import BC
        >>> BC(name="bc", lr=1e-3, lr_schedule="constant", max_grad_norm=None).phases()[0].outputs
        ['loss_actor']
    """

    #: The networks that it needs: each one's key under `model`, and its kind.
    roles: ClassVar[dict[str, str]]
    #: The class of loss that a built-in algorithm's `loss` makes. A variant names its own subclass of it here.
    loss_class: ClassVar[type[Loss]]
    #: Whether its actions are choices, and not vectors.
    discrete: ClassVar[bool] = False
    #: Whether its loss is a `TeamLoss`, to which it passes the network `mixer` if there is one.
    serves_teams: ClassVar[bool] = False
    #: Cloning can train on data without rewards.
    needs_rewards: ClassVar[bool] = True
    main_key: ClassVar[MainKey | None] = None
    #: The network whose loss trains an image encoder that all share. If it has none of that name, its first one does.
    encoder_owner: ClassVar[str] = "critic"

    name: str
    lr: PerRun[Positive]
    lr_schedule: Schedule
    max_grad_norm: PerRun[Positive | None]
    chunk: Count = 1
    execute: Count | None = None
    weight_decay: NonNegative = 0.0
    lr_warmup_steps: Whole = 0
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None

    @model_validator(mode="after")
    def _chunks_are_vectors(self) -> Self:
        if self.discrete and self.chunk > 1:
            raise ValueError(
                f"algo.chunk joins continuous actions, but algo={self.name} makes choices. Leave it out; "
                "algo.td_steps gives n-step targets."
            )
        if (self.execute or 1) > self.chunk:
            raise ValueError(f"algo.execute={self.execute} is more than algo.chunk={self.chunk}. Raise the second.")
        return self

    @classmethod
    def per_run_settings(cls) -> list[str]:
        return [name for name, about in cls.model_fields.items() if _PER_RUN in about.metadata]

    def structure(self) -> dict[str, Any]:
        """What stacked runs must share: every setting that is not `PerRun`, and which of the others are off."""
        return self.model_dump() | {name: getattr(self, name) is None for name in self.per_run_settings()}

    @abstractmethod
    def loss(self, networks: nn.ModuleDict) -> Loss: ...

    @abstractmethod
    def phases(self) -> list[Phase]: ...

    @abstractmethod
    def act(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, explore: bool) -> Tensor:
        """An action in [-1, 1], from standard normal `noise` of width `noise_size`."""

    def respond(
        self,
        networks: nn.ModuleDict,
        observation: Observation,
        noise: Tensor,
        explore: bool,
        mask: Tensor | None,
        memory: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """`act` with the legal actions and a memory, which is None at an episode's start. Returns the next one too."""
        return self.act(networks, observation, noise, explore), None

    def _added_outputs(self, built_in: type[Losses]) -> list[str]:
        """Those that a variant's loss adds. Every phase takes them, so each trains whichever networks it depends on."""
        return [name for name in self.loss_class.outputs.field_names() if name not in built_in.field_names()]

    def noise_size(self, action_size: int) -> int:
        return action_size

    def random_share(self, done: int, total: int) -> float:
        """The share of its choices to replace by random legal ones, once `done` of `total` online steps are made."""
        return 0.0

    def scalar_factors(self, done: Tensor) -> dict[str, Tensor]:
        """Schedules for `lr` and the loss's scalars: by name, what each is multiplied by once `done` updates are made.

        A factor has the shape of `done`. Stacked runs share it, so it must not depend on a `PerRun` setting.
        """
        return {}

    def schedule_note(self, last_step: int) -> str | None:
        """What to tell the user about `scalar_factors` before a run of that length starts."""
        return None

    def passes(self, role: str) -> int:
        """How many rows that network is trained on for each row of a batch. It serves to estimate memory."""
        return 1

    def memory_size(self, networks: nn.ModuleDict) -> int:
        return 0

    def batch_spec(self, loss: Loss) -> BatchSpec:
        """What each row of a batch holds for its `loss`."""
        return BatchSpec(self.window, self.chunk, "next_action" in loss.inputs, self.sequence_shape(loss.networks))

    def sequence_shape(self, networks: nn.ModuleDict) -> tuple[int, ...]:
        """`(length,)` if each row of a batch is to be a sequence of steps."""
        return ()

    @property
    def window(self) -> int:
        """How many rewards each row of a batch has."""
        return self.chunk


class ValueAlgorithm(Algorithm):
    """An algorithm that learns a `critic`. Its `loss` passes `discount` to `make_value_estimator`.

    Args:
        discount: γ.
        tau: The rate at which target networks follow.
        td_steps: The n of n-step targets.
    """

    discount: PerRun[Fraction]
    tau: PerRun[Fraction]
    td_steps: Count

    @model_validator(mode="after")
    def _one_window(self) -> Self:
        if self.chunk > 1 and self.td_steps not in (1, self.chunk):
            raise ValueError(f"algo.chunk={self.chunk} makes targets of that many steps. Leave algo.td_steps out.")
        return self

    @property
    def window(self) -> int:
        return max(self.chunk, self.td_steps)

    def agent_values(
        self, networks: nn.ModuleDict, observation: Observation, action: Tensor, memory: Tensor | None = None
    ) -> Tensor:
        """Each critic's Q before any mixing, as [critics, *rows]. `memory` is as `respond` takes it."""
        return networks["critic"](observation, action)

    def candidates_by_default(self) -> int:
        return 1

    def propose(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor) -> Tensor:
        """An action for each row of `noise` [..., N, size]: first the test action, and then exploring ones."""
        first = self.act(networks, observation, noise[..., 0, :], explore=False)[..., None, :]
        if not (others := noise.shape[-2] - 1):
            return first
        return torch.cat(
            [first, self.act(networks, for_each_candidate(observation, others), noise[..., 1:, :], True)], -2
        )

    def guided(
        self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, candidates: int, guidance: float = 0.0
    ) -> Tensor:
        """The critic's choice among that many proposals, whose noises lie side by side in `noise`."""
        actions = self.propose(networks, observation, noise.unflatten(-1, (candidates, noise.shape[-1] // candidates)))
        return best_by_critic(functools.partial(self.agent_values, networks), observation, actions, guidance)


ALGORITHMS: Registry[Algorithm] = Registry("algorithm")

A = TypeVar("A", bound=type[Algorithm])


def register_algorithm(name: str) -> Callable[[A], A]:
    """A class decorator that lets configs and stored policies ask for an algorithm by `name`.

    A subclass of a built-in algorithm needs no YAML file: `algo=NAME` then has its parent's defaults and presets.

    Example:
        >>> from fql_trainer.algorithms import BC
        >>> @register_algorithm("slow_bc")
        ... class SlowBC(BC):
        ...     def phases(self):
        ...         return [Phase(["actor"], ["loss_actor"], every=2)]
    """

    def register(algorithm: A) -> A:
        ALGORITHMS.add(name, algorithm, algorithm)
        return algorithm

    return register
