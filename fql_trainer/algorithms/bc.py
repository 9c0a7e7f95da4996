"""Behaviour cloning: regression onto the logged actions."""

from typing import Any, ClassVar

from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import Algorithm, Phase, register_algorithm
from fql_trainer.algorithms.base.batch import Batch
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.algorithms.base.terms import cloning_error
from fql_trainer.preprocessing.parts import Observation


class BCLosses(Losses):
    """What `BCLoss` returns with `return_tensorclass=True`.

    Args:
        loss_actor: The squared distance from the policy's action to the data's.
    """

    loss_actor: Tensor


class BCLoss(Loss):
    """(π(s) − a)²: the likelihood of a Gaussian with unit variance, which is the FQL paper's cloning baseline.

    Args:
        actor_network: A module like `DeterministicActor`.
        options: As for `Loss`.

    Example:
        >>> from fql_trainer.models import DeterministicActor
        >>> BCLoss(DeterministicActor(3, 2, hidden=[16]))(batch)["loss_actor"].backward()
    """

    inputs = ("observation", "action")
    outputs = BCLosses

    def __init__(self, actor_network: nn.Module, **options: Any) -> None:
        super().__init__(**options)
        self.add_network("actor", actor_network)

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss_actor": cloning_error(self.actor(batch.observation) - batch.action, batch, self.chunk)}


@register_algorithm("bc")
class BC(Algorithm):
    """`algo=bc`: behaviour cloning by regression."""

    loss_class: ClassVar[type[BCLoss]] = BCLoss
    roles: ClassVar = {"actor": "deterministic"}
    needs_rewards: ClassVar = False

    def loss(self, networks: nn.ModuleDict) -> Loss:
        return self.loss_class(networks["actor"], chunk=self.chunk)

    def phases(self) -> list[Phase]:
        return [Phase(["actor"], self.loss_class.outputs.field_names())]

    def act(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, explore: bool) -> Tensor:
        return networks["actor"](observation).clamp(-1, 1)
