"""Q-learning with scalar adjoint matching (Dong et al. 2026, arXiv 2610.10437)."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import MainKey, PerRun, Phase, ValueAlgorithm, register_algorithm
from fql_trainer.algorithms.base.batch import Batch, Noise
from fql_trainer.algorithms.base.guidance import for_each_candidate
from fql_trainer.algorithms.base.loss import Loss, one_of
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.algorithms.base.terms import FLOW_NOISE, critic_terms, flow_matching
from fql_trainer.models.flow import integrate
from fql_trainer.preprocessing.parts import Observation
from fql_trainer.support.schema import FlowSteps, NonNegative, Positive, Whole

Steering = Literal["additive", "multiplicative"]

#: The noise of the fine-tuning has the variance g² / (3λ).
MULTIPLIER_SCALE = 3.0
#: The moving average of the KL takes in this share of each batch's, which counts as at most so many budgets.
KL_RATE, MOST_BUDGETS = 0.1, 2.0
#: For each way to steer λ: its rate, and its bounds.
STEERING = {"additive": (0.01, 0.01, 100.0), "multiplicative": (0.005, 1e-4, 1e4)}


class SQAMLosses(Losses):
    """What `SQAMLoss` returns with `return_tensorclass=True`.

    Args:
        loss_qvalue: The critics' squared TD error. Trains the critics.
        loss_penalty: c × how much more they value the actor's actions than the data's. Trains the critics.
        loss_flow: The flow-matching error. Trains the base flow.
        loss_actor: The adjoint-matching error. Trains the actor.
        kl: The KL divergence of the actor's paths from the base flow's, for each step of a chunk.
        kl_average: Its moving average after this batch.
        multiplier: λ after this batch.
        policy_q: The mean Q of the actor's actions.
        q_mean: The mean Q of the data's actions.
        q_min: The lowest such Q in the batch.
        q_max: The highest.
    """

    loss_qvalue: Tensor
    loss_penalty: Tensor
    loss_flow: Tensor
    loss_actor: Tensor
    kl: Tensor
    kl_average: Tensor
    multiplier: Tensor
    policy_q: Tensor
    q_mean: Tensor
    q_min: Tensor
    q_max: Tensor


class SQAMLoss(Loss):
    """The losses of SQAM, for actions in [-1, 1].

    The base flow clones the data. The actor is a second flow, which follows the critics' gradient as far as a budget of
    KL divergence from the base flow allows. It must begin as a copy of a trained base flow, because its loss never
    visits t = 0. The critics and the base flow have target weights. To match the authors' code, step the target updater
    before the optimiser, and call `steer` after it.

    Args:
        flow_policy, actor_network: Two modules like `FlowPolicy`, of one shape.
        qvalue_network: A module like `CriticEnsemble`, which returns [critics, *batch].
        kl_budget: ε.
        value_penalty: c.
        pessimism: ρ, the standard deviations of the critics that a target subtracts.
        flow_steps: K, both the Euler steps and the points on the way at which the actor is trained.
        steering: `"additive"` moves λ as the paper does. `"multiplicative"` moves it by factors.
        options: As for `Loss`.

    Example:
        >>> from fql_trainer.models import CriticEnsemble, FlowPolicy
        >>> loss = SQAMLoss(*(kind(3, 2, hidden=[16]) for kind in (FlowPolicy, FlowPolicy, CriticEnsemble)))
        >>> losses = loss(batch)
        >>> loss.steer(losses)
        >>> bool(loss.multiplier == losses["multiplier"])
        True
    """

    outputs = SQAMLosses
    noise: ClassVar = FLOW_NOISE | {"actor_noise": Noise(), "next_noise": Noise(), "bridge_noise": Noise()}

    def __init__(
        self,
        flow_policy: nn.Module,
        actor_network: nn.Module,
        qvalue_network: nn.Module,
        *,
        kl_budget: float | Tensor = 0.5,
        value_penalty: float | Tensor = 0.3,
        pessimism: float | Tensor = 0.5,
        flow_steps: int = 10,
        steering: Steering = "additive",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if flow_steps < 1:
            raise ValueError(f"flow_steps must be at least 1, not {flow_steps}.")
        self.add_network("flow", flow_policy, target=True)
        self.add_network("actor", actor_network)
        self.add_network("critic", qvalue_network, target=True)
        self.add_scalar("kl_budget", kl_budget)
        self.add_scalar("value_penalty", value_penalty)
        self.add_scalar("pessimism", pessimism)
        self.add_scalar("multiplier", 1.0)
        self.add_scalar("kl_average", 0.0)
        self.flow_steps, self.steering = flow_steps, one_of("steering", steering, *STEERING)
        self.noise = self.noise | {"bridge_noise": Noise(copies=flow_steps)}  # type: ignore[misc]

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():  # one sample â serves the critics' penalty and the actor
            sample = integrate(self.actor, batch.observation, batch.noise["actor_noise"], self.flow_steps)
        terms = self.flow_terms(batch) | self.critic_terms(batch, sample) | self.actor_terms(batch, sample)
        return terms | self.steered(terms["kl"])

    def flow_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Flow matching, on the chunks that lie wholly within their episodes."""
        return {"loss_flow": batch.if_whole(flow_matching(self.flow, batch))}

    def critic_terms(self, batch: Batch, sample: Tensor) -> dict[str, Tensor]:
        """(Q_j(s, a) − y)², and the penalty c·(Q(s, clip â) − Q(s, a)).

        As in the authors' code, the penalty also counts the chunks that an episode's end cuts short.
        """
        with torch.no_grad():
            y = self.td_target(batch, self.next_value(batch))
        q = self.critic(batch.observation, batch.action)  # [critics, *rows]
        policy_q = self.critic(batch.observation, sample.clamp(-1, 1)).mean(0)
        penalty = self.value_penalty * (policy_q - q.mean(0))
        return critic_terms(batch, q, y) | {"loss_penalty": penalty, "policy_q": batch.mean(policy_q)}

    def next_value(self, batch: Batch) -> Tensor:
        """The target critics' mean at the actor's next action, less ρ of their standard deviation."""
        next_action = self.actor(batch.next_observation, batch.noise["next_noise"], self.flow_steps)
        next_q = self.target("critic")(batch.next_observation, next_action)
        return next_q.mean(0) - self.pessimism * next_q.var(0, correction=0).sqrt()

    def actor_terms(self, batch: Batch, sample: Tensor) -> dict[str, Tensor]:
        """Σ_k ‖(2/σ_k)·Δ_k − σ_k·t_k·∇Q‖², where Δ_k is the actor's velocity less the base flow's.

        Both are taken at x_k = (1 − t_k)·ε_k + t_k·â, for t_k = 1/K, …, 1.
        """
        count, step = self.flow_steps, 1 / self.flow_steps
        t = step * torch.arange(1, count + 1, dtype=sample.dtype, device=sample.device)[:, None]
        x = (1 - t) * batch.noise["bridge_noise"].unflatten(-1, (count, -1)) + t * sample[..., None, :]
        point = for_each_candidate(batch.observation, count), x, t.expand(*x.shape[:-1], 1)
        with torch.no_grad():
            base, slope = self.target("flow").velocity(*point), self.slope(batch.observation, sample)
        difference = self.actor.velocity(*point) - base  # [*rows, K, size]
        g_squared = 2 * (1 - t + step) / (t + step)
        sigma = (g_squared / (MULTIPLIER_SCALE * self.multiplier)).sqrt()
        error = 2 / sigma * difference - sigma * t * slope[..., None, :]
        kl = (2 * step / g_squared * difference.detach().square()).sum((-2, -1)) / self.chunk
        return {"loss_actor": error.square().sum((-2, -1)), "kl": batch.mean(kl)}

    def slope(self, observation: Observation, sample: Tensor) -> Tensor:
        """∇Q of the target critics' mean. It is 0 along any coordinate of â that lies beyond the bounds."""
        critic = self.target("critic")
        return torch.func.grad(lambda action: critic(observation, action.clamp(-1, 1)).mean(0).sum())(sample)

    def steered(self, kl: Tensor) -> dict[str, Tensor]:
        """λ rises while the KL is above its budget, which holds the actor closer to the base flow."""
        average = torch.lerp(self.kl_average, torch.minimum(kl, MOST_BUDGETS * self.kl_budget), KL_RATE)
        rate, lowest, highest = STEERING[self.steering]
        if self.steering == "additive":
            multiplier = self.multiplier + rate * (average - self.kl_budget)
        else:  # not the paper's, whose steps suit only a λ of about 1, and so only some sizes of reward and of budget
            multiplier = self.multiplier * torch.exp(rate * (average / self.kl_budget - 1))
        return {"kl_average": average, "multiplier": multiplier.clamp(lowest, highest)}

    def steer(self, losses: Any) -> None:
        """In a loop of your own, call this with each update's outputs. The learner does the same on the device."""
        self.multiplier.copy_(losses["multiplier"])
        self.kl_average.copy_(losses["kl_average"])


@register_algorithm("sqam")
class SQAM(ValueAlgorithm):
    """`algo=sqam`: Q-learning with scalar adjoint matching.

    Args:
        kl_budget, value_penalty, pessimism, flow_steps, steering: As for `SQAMLoss`.
        clone_steps: So many of the run's first updates train only the base flow, and the actor is a copy of it.
    """

    loss_class: ClassVar[type[SQAMLoss]] = SQAMLoss
    roles: ClassVar = {"flow": "flow", "actor": "flow", "critic": "critic"}
    main_key: ClassVar = MainKey("kl_budget", (0.1, 0.5, 2), (0.5, 2))
    encoder_owner: ClassVar = "flow"  # the critics are idle while it clones

    kl_budget: PerRun[Positive]
    value_penalty: PerRun[NonNegative]
    pessimism: PerRun[NonNegative]
    flow_steps: FlowSteps
    steering: Steering
    clone_steps: Whole

    def loss(self, networks: nn.ModuleDict) -> Loss:
        return self.loss_class(
            networks["flow"],
            networks["actor"],
            networks["critic"],
            kl_budget=self.kl_budget,
            value_penalty=self.value_penalty,
            pessimism=self.pessimism,
            flow_steps=self.flow_steps,
            steering=self.steering,
            chunk=self.chunk,
        ).make_value_estimator(gamma=self.discount)

    def phases(self) -> list[Phase]:
        cloning = Phase(["flow"], ["loss_flow"], stop=self.clone_steps, copies={"actor": "flow", "target_flow": "flow"})
        # One step moves everything, and the authors' target updates read the weights from before it.
        tuning = Phase(
            [*self.roles],
            self.loss_class.outputs.field_names(),
            start=self.clone_steps,
            targets_before=["critic", "flow"],
            steered=["multiplier", "kl_average"],
        )
        return [cloning, tuning]

    def passes(self, role: str) -> int:
        return self.flow_steps if role == "actor" else 1

    def schedule_note(self, last_step: int) -> str | None:
        if self.clone_steps >= last_step:
            return f"This run only clones the data, because it ends within algo.clone_steps={self.clone_steps}."
        return f"The first {self.clone_steps:,} updates only clone the data." if self.clone_steps else None

    def act(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, explore: bool) -> Tensor:
        """The actor's sample. SQAM explores through the noise alone, and draws it at test time too."""
        return networks["actor"](observation, noise, self.flow_steps)
