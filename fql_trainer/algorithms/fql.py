"""Flow Q-learning (Park, Li and Levine 2025, arXiv 2502.02538), and its Q-chunking (arXiv 2507.07969)."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import MainKey, PerRun, Phase, ValueAlgorithm, register_algorithm
from fql_trainer.algorithms.base.batch import Batch, Noise
from fql_trainer.algorithms.base.loss import Loss, one_of
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.algorithms.base.team import TeamLoss
from fql_trainer.algorithms.base.terms import FLOW_NOISE, critic_terms, flow_matching, q_scale
from fql_trainer.models.mixers import Mixer
from fql_trainer.preprocessing.parts import Observation
from fql_trainer.support.schema import FlowSteps, NonNegative, Whole


class FQLLosses(Losses):
    """What `FQLLoss` returns with `return_tensorclass=True`.

    Args:
        loss_qvalue: The critics' squared TD error. Trains the critics, and a team's mixer.
        loss_flow: The flow-matching error. Trains the flow policy.
        loss_actor: α × distillation error − Q. Trains the one-step actor.
        distillation_mse: The squared distance from the actor's action to the flow policy's.
        policy_q: The mean Q of the actor's actions.
        q_mean: The mean Q of the data's actions.
        q_min: The lowest such Q in the batch.
        q_max: The highest.
    """

    loss_qvalue: Tensor
    loss_flow: Tensor
    loss_actor: Tensor
    distillation_mse: Tensor
    policy_q: Tensor
    q_mean: Tensor
    q_min: Tensor
    q_max: Tensor


class FQLLoss(TeamLoss):
    """The three losses of Flow Q-learning, for actions in [-1, 1].

    The flow policy clones the data. The one-step actor maximises Q while staying near the flow
    policy, and the critics evaluate that actor. Only the critics have target weights. To match the
    authors' code, step the target updater before the optimiser.

    Args:
        flow_policy: A module like `FlowPolicy`.
        actor_network: A module like `OneStepActor`.
        qvalue_network: A module like `CriticEnsemble`, which returns [critics, *batch].
        alpha: The weight of distillation: higher stays closer to the data.
        q_aggregation: How the target combines the critics, `"mean"` or `"min"`.
        normalize_q_loss: Whether the actor's Q term is divided by the batch's mean |Q|.
        flow_steps: Euler steps of the flow policy.
        mixer, agent_ids: For a team, as for `TeamLoss`. Q then stands for each critic's mixed value.
        options: As for `Loss`. Its `chunk` is the h of Q-chunking.

    Example:
        >>> from tensordict import TensorDict
        >>> from torchrl.objectives import SoftUpdate
        >>> from fql_trainer.models import CriticEnsemble, FlowPolicy, OneStepActor
        >>> networks = [kind(3, 2, hidden=[16]) for kind in (FlowPolicy, OneStepActor, CriticEnsemble)]
        >>> loss = FQLLoss(*networks, alpha=3.0, return_tensorclass=True).make_value_estimator(gamma=0.9)
        >>> updater, adam = SoftUpdate(loss, tau=0.005), torch.optim.Adam(loss.parameters(), 3e-4)
        >>> after = {"observation": torch.randn(8, 3), "reward": torch.ones(8, 1), "terminated": torch.zeros(8, 1) > 0}
        >>> batch = TensorDict(observation=torch.randn(8, 3), action=torch.rand(8, 2), next=after, batch_size=[8])
        >>> loss(batch).aggregate_loss.backward()
        >>> updater.step()
        >>> adam.step()
        >>> batch["td_error"].shape
        torch.Size([8])
    """

    outputs = FQLLosses
    noise: ClassVar = FLOW_NOISE | {"actor_noise": Noise(), "next_noise": Noise()}

    def __init__(
        self,
        flow_policy: nn.Module,
        actor_network: nn.Module,
        qvalue_network: nn.Module,
        *,
        alpha: float | Tensor = 10.0,
        q_aggregation: Literal["mean", "min"] = "mean",
        normalize_q_loss: bool = False,
        flow_steps: int = 10,
        mixer: Mixer | None = None,
        agent_ids: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(mixer, agent_ids=agent_ids, **options)
        if flow_steps < 1:
            raise ValueError(f"flow_steps must be at least 1, not {flow_steps}.")
        self.add_network("flow", flow_policy)
        self.add_network("actor", actor_network)
        self.add_network("critic", qvalue_network, target=True)
        self.add_scalar("alpha", alpha)
        self.q_aggregation = one_of("q_aggregation", q_aggregation, "mean", "min")
        self.normalize_q_loss = normalize_q_loss
        self.flow_steps = flow_steps

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        flow_terms = self.flow_terms(batch)
        return self.critic_terms(batch) | flow_terms | self.actor_terms(batch)

    def flow_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Flow matching, which clones the data."""
        return {"loss_flow": flow_matching(self.flow, batch, self.chunk)}

    def critic_terms(self, batch: Batch) -> dict[str, Tensor]:
        """(Q_j(s, a) − y)², where y bootstraps from `next_value`."""
        with torch.no_grad():
            y = self.td_target(batch, self.next_value(batch))
        q = self.mix(batch, self.critic(batch.observation, batch.action))  # [critics, *rows]
        return critic_terms(batch, q, y)

    def next_value(self, batch: Batch) -> Tensor:
        """The target critics' Q at the actor's next action, for each row."""
        next_action = self.actor(batch.next_observation, batch.noise["next_noise"]).clamp(-1, 1)
        next_q = self.mix(batch, self.target("critic")(batch.next_observation, next_action), "target")
        return next_q.amin(0) if self.q_aggregation == "min" else next_q.mean(0)

    def actor_terms(self, batch: Batch) -> dict[str, Tensor]:
        """α·distillation(μ(s, z), Flow(s, z)) − Q(s, clip μ(s, z)), with one z for both policies."""
        z = batch.noise["actor_noise"]
        with torch.no_grad():
            teacher = self.flow(batch.observation, z, self.flow_steps)
        action = self.actor(batch.observation, z)
        distillation = self.distillation(action, teacher)
        # Always the critics' mean, whatever the target uses.
        q = self.mix(batch, self.frozen("critic")(batch.observation, action.clamp(-1, 1)), "frozen").mean(0)
        scale = q_scale(batch, q) if self.normalize_q_loss else 1.0
        return {
            "loss_actor": self.alpha * distillation - q / scale,
            "distillation_mse": batch.mean(distillation),
            "policy_q": batch.mean(q),
        }

    def distillation(self, action: Tensor, teacher: Tensor) -> Tensor:
        """How far the actor's action is from the flow policy's, for each row."""
        # A mean over coordinates: a sum would multiply α by the action's size.
        return (action - teacher).square().mean(-1)


@register_algorithm("fql")
class FQL(ValueAlgorithm):
    """`algo=fql`: Flow Q-learning.

    Args:
        alpha, normalize_q_loss, flow_steps: As for `FQLLoss`.
        q_agg: Its `q_aggregation`.
        alpha_warmup_steps, alpha_warmup_factor: For that many updates at the start, α is multiplied by the factor.
    """

    loss_class: ClassVar[type[FQLLoss]] = FQLLoss
    roles: ClassVar = {"flow": "flow", "actor": "one_step", "critic": "critic"}
    # With the Q term normalised, the authors advise 0.03 to 10. Data from a poor behaviour needs far less.
    main_key: ClassVar = MainKey(
        "alpha",
        (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10),
        (0.001, 0.01, 0.1),
        10_000,
        ("algo.normalize_q_loss=true",),
    )
    serves_teams: ClassVar = True

    alpha: PerRun[NonNegative]
    q_agg: Literal["mean", "min"]
    normalize_q_loss: bool
    flow_steps: FlowSteps
    alpha_warmup_steps: Whole = 0
    alpha_warmup_factor: NonNegative = 0.333

    def loss(self, networks: nn.ModuleDict) -> Loss:
        return self.loss_class(
            networks["flow"],
            networks["actor"],
            networks["critic"],
            alpha=self.alpha,
            q_aggregation=self.q_agg,
            normalize_q_loss=self.normalize_q_loss,
            flow_steps=self.flow_steps,
            chunk=self.chunk,
            mixer=getattr(networks, "mixer", None),
            agent_ids=True,
        ).make_value_estimator(gamma=self.discount)

    def phases(self) -> list[Phase]:
        # One step moves everything, and the authors' target update reads the critic from before it.
        outputs = self.loss_class.outputs.field_names()
        return [Phase([*self.roles, "mixer"], outputs, targets_before=["critic", "mixer"])]

    def scalar_factors(self, done: Tensor) -> dict[str, Tensor]:
        if not self.alpha_warmup_steps:
            return {}
        return {"alpha": torch.where(done < self.alpha_warmup_steps, self.alpha_warmup_factor, 1.0)}

    def schedule_note(self, last_step: int) -> str | None:
        if not (steps := self.alpha_warmup_steps):
            return None
        when = f"for the first {steps:,} updates"
        if steps >= last_step:
            when = f"for this whole run, which ends within its warm-up of {steps:,} updates"
        return (
            f"algo.alpha is multiplied by {self.alpha_warmup_factor:g} {when}. The FQL paper has no such warm-up, "
            "and algo.alpha_warmup_steps=0 turns it off."
        )

    def act(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, explore: bool) -> Tensor:
        """clip μ(s, z). FQL explores through z alone, and draws it at test time too."""
        return networks["actor"](observation, noise).clamp(-1, 1)
