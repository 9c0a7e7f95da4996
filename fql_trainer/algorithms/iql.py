"""Implicit Q-learning (Kostrikov, Nair and Levine 2021, arXiv 2110.06169), as d3rlpy has it."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import MainKey, PerRun, Phase, ValueAlgorithm, register_algorithm
from fql_trainer.algorithms.base.batch import Batch
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.algorithms.base.terms import critic_terms
from fql_trainer.preprocessing.parts import Observation
from fql_trainer.support.schema import NonNegative, Positive

Expectile = Annotated[float, Field(gt=0, lt=1)]


class IQLLosses(Losses):
    """What `IQLLoss` returns with `return_tensorclass=True`.

    Args:
        loss_qvalue: The squared TD error, summed over critics. Trains the critics.
        loss_value: The expectile loss. Trains V.
        loss_actor: The advantage-weighted negative log-likelihood. Trains the actor.
        weight_mean: The mean of those weights.
        value_mean: The mean of V.
        q_mean, q_min, q_max: The mean and the range of Q for the data's actions.
    """

    loss_qvalue: Tensor
    loss_value: Tensor
    loss_actor: Tensor
    weight_mean: Tensor
    value_mean: Tensor
    q_mean: Tensor
    q_min: Tensor
    q_max: Tensor


def advantage(loss: Loss, batch: Batch) -> tuple[Tensor, Tensor]:
    """min_j Q̄_j(s, a) − V(s), and V(s). Only V takes a gradient."""
    value = loss.value(batch.observation)
    return loss.target("critic")(batch.observation, batch.action).amin(0) - value, value


def implicit_terms(loss: Loss, batch: Batch) -> dict[str, Tensor]:
    """The losses of V and Q, which never ask about an action outside the data. `loss` holds both, and `expectile`."""
    difference, value = advantage(loss, batch)
    # Weighting good actions more lifts V towards the best Q in the data.
    weight = torch.where(difference < 0, 1 - loss.expectile, loss.expectile)
    with torch.no_grad():
        y = loss.td_target(batch, loss.value(batch.next_observation))
    q_terms = critic_terms(batch, loss.critic(batch.observation, batch.action), y, over_critics="sum")
    return q_terms | {"loss_value": weight * difference.square(), "value_mean": batch.mean(value)}


class IQLLoss(Loss):
    """The three losses of implicit Q-learning, for actions in [-1, 1].

    To match d3rlpy, step the critics and V, call the loss again for the actor's step, then update the targets.

    Args:
        actor_network: A module like `GaussianActor`.
        qvalue_network: A module like `CriticEnsemble`.
        value_network: A module like `ValueNetwork`.
        expectile: The expectile of Q that V learns: 0.5 is the behaviour's value, and near 1 the best action's.
        temperature: The multiplier of the advantage in the actor's weights.
        max_weight: The cap on those weights.
        options: As for `Loss`.

    Example:
        >>> from torchrl.objectives import SoftUpdate
        >>> from fql_trainer.models import CriticEnsemble, GaussianActor, ValueNetwork
        >>> networks = [kind(3, 2, hidden=[16]) for kind in (GaussianActor, CriticEnsemble, ValueNetwork)]
        >>> loss = IQLLoss(*networks, expectile=0.9, return_tensorclass=True)
        >>> updater = SoftUpdate(loss, tau=0.005)
        >>> loss(batch).aggregate_loss.backward()
    """

    outputs = IQLLosses

    def __init__(
        self,
        actor_network: nn.Module,
        qvalue_network: nn.Module,
        value_network: nn.Module,
        *,
        expectile: float | Tensor = 0.7,
        temperature: float | Tensor = 3.0,
        max_weight: float | Tensor = 100.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.add_network("actor", actor_network)
        self.add_network("critic", qvalue_network, target=True)
        self.add_network("value", value_network)
        self.add_scalar("expectile", expectile)
        self.add_scalar("temperature", temperature)
        self.add_scalar("max_weight", max_weight)

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        actor_terms = self.actor_terms(batch)
        return self.critic_terms(batch) | actor_terms

    def critic_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Expectile regression of V onto Q, and Q's TD error against V."""
        return implicit_terms(self, batch)

    def actor_terms(self, batch: Batch) -> dict[str, Tensor]:
        """The negative log-likelihood of the data's actions, each times its `weight`."""
        with torch.no_grad():
            weight = self.weight(advantage(self, batch)[0])
        log_likelihood = batch.if_whole(self.actor(batch.observation).log_prob(batch.action).sum(-1))
        return {"loss_actor": -weight * log_likelihood, "weight_mean": batch.mean(weight)}

    def weight(self, advantage: Tensor) -> Tensor:
        """exp(temperature × advantage), up to a cap."""
        return torch.minimum(torch.exp(self.temperature * advantage), self.max_weight)


@register_algorithm("iql")
class IQL(ValueAlgorithm):
    """`algo=iql`: implicit Q-learning.

    Args:
        expectile, max_weight: As for `IQLLoss`.
        weight_temp: Its `temperature`.
    """

    loss_class: ClassVar[type[IQLLoss]] = IQLLoss
    roles: ClassVar = {"actor": "gaussian", "critic": "critic", "value": "value"}
    main_key: ClassVar = MainKey("weight_temp", (0.1, 0.3, 1, 3, 10), fine_tuned=(3, 10))

    expectile: PerRun[Expectile]
    weight_temp: PerRun[NonNegative]
    max_weight: PerRun[Positive]

    def loss(self, networks: nn.ModuleDict) -> Loss:
        return self.loss_class(
            networks["actor"],
            networks["critic"],
            networks["value"],
            expectile=self.expectile,
            temperature=self.weight_temp,
            max_weight=self.max_weight,
            chunk=self.chunk,
        ).make_value_estimator(gamma=self.discount)

    def phases(self) -> list[Phase]:
        # The actor's weights see the updated V, and only the actor's rate follows the schedule.
        values = ["loss_qvalue", "loss_value", "value_mean", "q_mean", "q_min", "q_max"]
        added = self._added_outputs(IQLLosses)
        return [
            Phase(["critic", "value"], [*values, *added], scheduled=False),
            Phase(["actor"], ["loss_actor", "weight_mean", *added], targets_after=["critic"]),
        ]

    def act(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, explore: bool) -> Tensor:
        normal = networks["actor"](observation)
        return (normal.loc + normal.scale * noise).clamp(-1, 1) if explore else normal.loc
