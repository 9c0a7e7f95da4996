"""ReBRAC (Tarasov et al. 2023), as the FQL paper's code has it. TD3+BC is a setting of it."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import MainKey, PerRun, Phase, ValueAlgorithm, register_algorithm
from fql_trainer.algorithms.base.batch import Batch, Noise
from fql_trainer.algorithms.base.loss import Loss, one_of
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.algorithms.base.terms import critic_terms, q_scale
from fql_trainer.preprocessing.parts import Observation
from fql_trainer.support.schema import Count, NonNegative


class ReBRACLosses(Losses):
    """What `ReBRACLoss` returns with `return_tensorclass=True`.

    Args:
        loss_qvalue: The critics' squared TD error. Trains the critics.
        loss_actor: α × the distance to the data's action − normalised Q. Trains the actor.
        action_mse: The mean squared difference between the actor's action and the data's.
        policy_q: The mean Q of the actor's actions.
        q_mean, q_min, q_max: The mean and the range of Q for the data's actions.
    """

    loss_qvalue: Tensor
    loss_actor: Tensor
    action_mse: Tensor
    policy_q: Tensor
    q_mean: Tensor
    q_min: Tensor
    q_max: Tensor


def smoothed(action: Tensor, noise: Tensor) -> Tensor:
    """TD3's clipped noise, for the target and for exploring."""
    return (action + (0.2 * noise).clamp(-0.5, 0.5)).clamp(-1, 1)


class ReBRACLoss(Loss):
    """TD3 with a penalty for leaving the data, in the actor's loss and in the critics' target.

    The actor and the critics have target weights. The batch needs the data's next action under
    `("next", "action")`. Where `("next", "done")` is set there is none, or no whole chunk, and the
    target has no penalty.

    Args:
        actor_network: A module like `DeterministicActor`.
        qvalue_network: A module like `CriticEnsemble`.
        alpha: The weight of the actor's penalty.
        alpha_critic: The weight of the target's penalty.
        penalty: Whether squared differences are a `"sum"` (ReBRAC) or a `"mean"` (TD3+BC) over an action's coordinates.
        actor_q: Whether the actor reads the critics' `"min"` (ReBRAC) or the `"first"` critic (TD3+BC).
        options: As for `Loss`.

    Example:
        >>> from torchrl.objectives import SoftUpdate
        >>> from fql_trainer.models import CriticEnsemble, DeterministicActor
        >>> loss = ReBRACLoss(DeterministicActor(3, 2, hidden=[16]), CriticEnsemble(3, 2, hidden=[16]), alpha=0.05)
        >>> updater = SoftUpdate(loss, tau=0.005)
        >>> loss(batch)["loss_qvalue"].backward()
    """

    inputs = (*Loss.inputs, "next_action", "done")
    outputs = ReBRACLosses
    noise: ClassVar = {"next_noise": Noise()}

    def __init__(
        self,
        actor_network: nn.Module,
        qvalue_network: nn.Module,
        *,
        alpha: float | Tensor = 0.001,
        alpha_critic: float | Tensor = 0.01,
        penalty: Literal["sum", "mean"] = "sum",
        actor_q: Literal["min", "first"] = "min",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.add_network("actor", actor_network, target=True)
        self.add_network("critic", qvalue_network, target=True)
        self.add_scalar("alpha", alpha)
        self.add_scalar("alpha_critic", alpha_critic)
        self.penalty = one_of("penalty", penalty, "sum", "mean")
        self.actor_q = one_of("actor_q", actor_q, "min", "first")

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        return self.critic_terms(batch) | self.actor_terms(batch)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """The penalty between two actions, for each row."""
        squares = (first - second).square()
        return squares.sum(-1) if self.penalty == "sum" else squares.mean(-1)

    def critic_terms(self, batch: Batch) -> dict[str, Tensor]:
        """y bootstraps from min_j Q̄_j(s', ã) − α_critic·‖ã − a'‖², where ã is the target actor's smoothed action."""
        next_action = smoothed(self.target("actor")(batch.next_observation), batch.noise["next_noise"])
        next_q = self.target("critic")(batch.next_observation, next_action).amin(0)
        distance = torch.where(batch.done, 0.0, self.distance(next_action, batch.next_action))
        y = self.td_target(batch, next_q - self.alpha_critic * distance)
        return critic_terms(batch, self.critic(batch.observation, batch.action), y)

    def actor_terms(self, batch: Batch) -> dict[str, Tensor]:
        """α·‖π(s) − a‖² − Q(s, π(s)) / mean|Q|."""
        action = self.actor(batch.observation)
        values = self.frozen("critic")(batch.observation, action)
        q = values.amin(0) if self.actor_q == "min" else values[0]
        return {
            "loss_actor": self.alpha * batch.if_whole(self.distance(action, batch.action)) - q / q_scale(batch, q),
            "action_mse": batch.mean((action - batch.action).square().mean(-1)),
            "policy_q": batch.mean(q),
        }


@register_algorithm("rebrac")
class ReBRAC(ValueAlgorithm):
    """`algo=rebrac`: ReBRAC, of which TD3+BC is a special case.

    Args:
        alpha, alpha_critic, penalty, actor_q: As for `ReBRACLoss`.
        actor_every: The actor and the targets move once in this many updates.
    """

    loss_class: ClassVar[type[ReBRACLoss]] = ReBRACLoss
    roles: ClassVar = {"actor": "deterministic", "critic": "critic"}
    main_key: ClassVar = MainKey("alpha", (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1), fine_tuned=(0.01, 0.1))

    alpha: PerRun[NonNegative]
    alpha_critic: PerRun[NonNegative]
    penalty: Literal["sum", "mean"]
    actor_q: Literal["min", "first"]
    actor_every: Count

    def loss(self, networks: nn.ModuleDict) -> Loss:
        return self.loss_class(
            networks["actor"],
            networks["critic"],
            alpha=self.alpha,
            alpha_critic=self.alpha_critic,
            penalty=self.penalty,
            actor_q=self.actor_q,
            chunk=self.chunk,
        ).make_value_estimator(gamma=self.discount)

    def phases(self) -> list[Phase]:
        # The actor has an Adam step count of its own, and rests completely between its updates.
        added = self._added_outputs(ReBRACLosses)
        actors = ["loss_actor", "action_mse", "policy_q", *added]
        return [
            Phase(["critic"], ["loss_qvalue", "q_mean", "q_min", "q_max", *added]),
            Phase(["actor"], actors, self.actor_every, targets_after=[*self.roles]),
        ]

    def act(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, explore: bool) -> Tensor:
        action = networks["actor"](observation)
        return smoothed(action, noise) if explore else action.clamp(-1, 1)
