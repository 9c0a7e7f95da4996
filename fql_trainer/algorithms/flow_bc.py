"""Behaviour cloning by flow matching, which keeps the modes of the logged actions apart."""

from typing import Any, ClassVar

from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import Algorithm, Phase, register_algorithm
from fql_trainer.algorithms.base.batch import Batch
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.algorithms.base.terms import FLOW_NOISE, flow_matching
from fql_trainer.preprocessing.parts import Observation
from fql_trainer.support.schema import FlowSteps


class FlowBCLosses(Losses):
    """What `FlowBCLoss` returns with `return_tensorclass=True`.

    Args:
        loss_flow: The flow-matching error.
    """

    loss_flow: Tensor


class FlowBCLoss(Loss):
    """FQL's flow-matching loss on its own.

    Args:
        flow_policy: A module like `FlowPolicy`.
        options: As for `Loss`.

    Example:
        >>> from fql_trainer.models import FlowPolicy
        >>> FlowBCLoss(FlowPolicy(3, 2, hidden=[16]))(batch)["loss_flow"].backward()
    """

    inputs = ("observation", "action")
    outputs = FlowBCLosses
    noise: ClassVar = FLOW_NOISE

    def __init__(self, flow_policy: nn.Module, **options: Any) -> None:
        super().__init__(**options)
        self.add_network("flow", flow_policy)

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss_flow": flow_matching(self.flow, batch, self.chunk)}


@register_algorithm("flow_bc")
class FlowBC(Algorithm):
    """`algo=flow_bc`: behaviour cloning by flow matching.

    Args:
        flow_steps: The Euler steps that make an action.
    """

    loss_class: ClassVar[type[FlowBCLoss]] = FlowBCLoss
    roles: ClassVar = {"flow": "flow"}
    needs_rewards: ClassVar = False

    flow_steps: FlowSteps

    def loss(self, networks: nn.ModuleDict) -> Loss:
        return self.loss_class(networks["flow"], chunk=self.chunk)

    def phases(self) -> list[Phase]:
        return [Phase(["flow"], self.loss_class.outputs.field_names())]

    def act(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, explore: bool) -> Tensor:
        return networks["flow"](observation, noise, self.flow_steps)
