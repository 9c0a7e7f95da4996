"""What an algorithm tells the learner and the policy."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from torch import Tensor, nn

from fql_trainer.algorithms.loss import Loss
from fql_trainer.schema import Fraction, Positive, Registry, Settings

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
    """

    networks: Sequence[str]
    outputs: Sequence[str]
    every: int = 1
    targets_before: Sequence[str] = ()
    targets_after: Sequence[str] = ()


class Algorithm(Settings):
    """An algorithm for one run. Its fields are the keys under `algo`."""

    #: The networks that it needs, by their keys under `model`.
    roles: ClassVar[tuple[str, ...]]

    name: str
    lr: PerRun[Positive]
    lr_schedule: Schedule
    max_grad_norm: PerRun[Positive | None]

    def structure(self) -> dict[str, Any]:
        """What stacked runs must share: every setting that is not `PerRun`, and which of the others are off."""
        fields = type(self).model_fields
        return {
            name: value is None if _PER_RUN in fields[name].metadata else value
            for name, value in self.model_dump().items()
        }

    @abstractmethod
    def loss(self, networks: nn.ModuleDict) -> Loss: ...

    @abstractmethod
    def phases(self) -> list[Phase]: ...

    @abstractmethod
    def act(self, networks: nn.ModuleDict, observation: Tensor, noise: Tensor, explore: bool) -> Tensor:
        """An action in [-1, 1], from standard normal `noise` of an action's shape."""


class ValueAlgorithm(Algorithm):
    """An algorithm that learns a critic."""

    discount: PerRun[Fraction]
    tau: PerRun[Fraction]


ALGORITHMS: Registry[Algorithm] = Registry("algorithm")

A = TypeVar("A", bound=type[Algorithm])


def register_algorithm(name: str) -> Callable[[A], A]:
    """A class decorator that lets configs and stored policies ask for the algorithm by `name`."""

    def register(algorithm: A) -> A:
        ALGORITHMS.classes[name] = algorithm
        return algorithm

    return register
