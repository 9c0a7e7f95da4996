"""IFQL, a baseline of the FQL paper: IQL's values choose among a flow policy's actions."""

from typing import Any, ClassVar

from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import MainKey, PerRun, Phase, ValueAlgorithm, register_algorithm
from fql_trainer.algorithms.base.batch import Batch
from fql_trainer.algorithms.base.guidance import for_each_candidate
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.algorithms.base.terms import FLOW_NOISE, flow_matching
from fql_trainer.algorithms.iql import Expectile, implicit_terms
from fql_trainer.preprocessing.parts import Observation
from fql_trainer.support.schema import Candidates, FlowSteps


class IFQLLosses(Losses):
    """What `IFQLLoss` returns with `return_tensorclass=True`.

    Args:
        loss_flow: The flow-matching error. Trains the flow policy.
        loss_qvalue, loss_value, value_mean, q_mean, q_min, q_max: As in `IQLLosses`.
    """

    loss_flow: Tensor
    loss_qvalue: Tensor
    loss_value: Tensor
    value_mean: Tensor
    q_mean: Tensor
    q_min: Tensor
    q_max: Tensor


class IFQLLoss(Loss):
    """IQL's losses for V and Q, and flow matching for the policy.

    Args:
        flow_policy: A module like `FlowPolicy`.
        qvalue_network: A module like `CriticEnsemble`.
        value_network: A module like `ValueNetwork`.
        expectile: As for `IQLLoss`.
        options: As for `Loss`.

    Example:
        >>> from torchrl.objectives import SoftUpdate
        >>> from fql_trainer.models import CriticEnsemble, FlowPolicy, ValueNetwork
        >>> networks = [kind(3, 2, hidden=[16]) for kind in (FlowPolicy, CriticEnsemble, ValueNetwork)]
        >>> loss = IFQLLoss(*networks, return_tensorclass=True)
        >>> updater = SoftUpdate(loss, tau=0.005)
        >>> loss(batch).aggregate_loss.backward()
    """

    outputs = IFQLLosses
    noise: ClassVar = FLOW_NOISE

    def __init__(
        self,
        flow_policy: nn.Module,
        qvalue_network: nn.Module,
        value_network: nn.Module,
        *,
        expectile: float | Tensor = 0.9,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.add_network("flow", flow_policy)
        self.add_network("critic", qvalue_network, target=True)
        self.add_network("value", value_network)
        self.add_scalar("expectile", expectile)

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        return implicit_terms(self, batch) | {"loss_flow": batch.if_whole(flow_matching(self.flow, batch))}


@register_algorithm("ifql")
class IFQL(ValueAlgorithm):
    """`algo=ifql`: IQL's critics choose among a flow policy's actions.

    Args:
        expectile: As for `IQLLoss`.
        flow_steps: The Euler steps that make an action.
        candidates: How many actions the critics choose among.
    """

    loss_class: ClassVar[type[IFQLLoss]] = IFQLLoss
    roles: ClassVar = {"flow": "flow", "critic": "critic", "value": "value"}
    main_key: ClassVar = MainKey("candidates", (2, 8, 32), fine_tuned=(8,))

    expectile: PerRun[Expectile]
    flow_steps: FlowSteps
    candidates: Candidates

    def loss(self, networks: nn.ModuleDict) -> Loss:
        return self.loss_class(
            networks["flow"], networks["critic"], networks["value"], expectile=self.expectile, chunk=self.chunk
        ).make_value_estimator(gamma=self.discount)

    def phases(self) -> list[Phase]:
        return [Phase([*self.roles], self.loss_class.outputs.field_names(), targets_before=["critic"])]

    def noise_size(self, action_size: int) -> int:
        return self.candidates * action_size

    def act(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, explore: bool) -> Tensor:
        """Of `candidates` actions from the flow policy, the one with the highest min_j Q_j."""
        return self.guided(networks, observation, noise, self.candidates)

    def candidates_by_default(self) -> int:
        return self.candidates

    def propose(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor) -> Tensor:
        return networks["flow"](for_each_candidate(observation, noise.shape[-2]), noise, self.flow_steps)
