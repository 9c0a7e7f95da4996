"""Double Q-learning (van Hasselt et al. 2016) with CQL's conservative term (Kumar et al. 2020).

With a mixer this is QMIX, VDN or independent Q-learning as in PyMARL, and offline as in og-marl.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import MainKey, PerRun, Phase, ValueAlgorithm, register_algorithm
from fql_trainer.algorithms.base.batch import Batch, Noise
from fql_trainer.algorithms.base.choices import best, draw, one_hot, or_all, without_illegal
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.algorithms.base.team import TeamLoss
from fql_trainer.algorithms.base.terms import critic_terms
from fql_trainer.models.mixers import Mixer
from fql_trainer.preprocessing.parts import Observation, any_part, for_each_part
from fql_trainer.support.errors import UserError
from fql_trainer.support.schema import Count, Fraction, NonNegative

#: How many random joint actions stand in for all of them in a mixed team's conservative term.
JOINT_ACTIONS = 20


class DQNLosses(Losses):
    """What `DQNLoss` returns with `return_tensorclass=True`.

    Args:
        loss_qvalue: The squared TD error. Trains the Q-network and the mixer.
        loss_cql: 2 × `cql_weight` × the gap. Trains both too.
        cql_gap: How far the soft maximum over actions lies above the value of the data's action.
        q_mean, q_min, q_max: The mean and the range of Q for the data's actions, after mixing.
    """

    loss_qvalue: Tensor
    loss_cql: Tensor
    cql_gap: Tensor
    q_mean: Tensor
    q_min: Tensor
    q_max: Tensor


class DQNLoss(TeamLoss):
    """Double Q-learning with a conservative term, for discrete actions given as numbers or one-hot.

    Legal actions are read from `action_mask`, now and under `next`, if the batch has it. The values are written
    back as `action_value` and `chosen_action_value`. All three lie beside the action unless their keys are set.

    Args:
        value_network: A module like `QNetwork`. With one like `RecurrentQNetwork`, the batch's last axis is time,
            and the memory starts from zeros at its first step and after each `done`.
        mixer, agent_ids: As for `TeamLoss`.
        cql_weight: The weight of the conservative term, beside half the squared TD error.
        options: As for `Loss`.

    Example:
        >>> from tensordict import TensorDict
        >>> from torchrl.objectives import HardUpdate
        >>> from fql_trainer.models import QMixer, QNetwork
        >>> loss = DQNLoss(QNetwork(4, 5), QMixer(state_size=12, agents=3), cql_weight=0.1)
        >>> updater = HardUpdate(loss, value_network_update_interval=200)
        >>> now = {"observation": torch.randn(8, 3, 4), "action": torch.randint(5, (8, 3))}
        >>> after = {"observation": torch.randn(8, 3, 4), "reward": torch.ones(8, 3, 1)}
        >>> batch = TensorDict(agents=now, next={"agents": after, "terminated": torch.zeros(8, 1) > 0}, batch_size=[8])
        >>> loss(batch)["loss_qvalue"].backward()
        >>> batch["agents", "action_value"].shape
        torch.Size([8, 3, 5])
    """

    outputs = DQNLosses
    noise: ClassVar = {"joint_actions": Noise(torch.rand, width=JOINT_ACTIONS)}

    @dataclasses.dataclass
    class _AcceptedKeys(TeamLoss._AcceptedKeys):
        action_mask: NestedKey = "action_mask"
        action_value: NestedKey = "action_value"
        value: NestedKey = "chosen_action_value"

    def __init__(
        self,
        value_network: nn.Module,
        mixer: Mixer | None = None,
        *,
        agent_ids: bool = False,
        cql_weight: float | Tensor = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(mixer, agent_ids=agent_ids, **options)
        self.add_network("critic", value_network, target=True)
        self.add_scalar("cql_weight", cql_weight)
        self.hidden_size = hidden_size(value_network)

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        values, next_values = self._values(self.critic, batch)  # [*rows, choices]
        _, target_values = self._values(self.target("critic"), batch)
        y = self.td_target(batch, self.mix(batch, self.next_value(batch, next_values, target_values), "target"))

        taken = one_hot(batch.action, values)
        chosen = (values * taken).sum(-1)
        # Were the data's action not among the legal ones, the gap could fall without end.
        legal = torch.ones_like(taken) if batch.action_mask is None else batch.action_mask | taken
        if self.mixer is None or self.mixer.independent:
            q, soft_maximum = chosen, without_illegal(values, legal).logsumexp(-1)
        else:
            drawn = (values * draw(legal, batch.noise["joint_actions"].movedim(-1, 0))).sum(-1)
            joint = self.mix(batch, torch.cat([chosen[None], drawn]))
            q, soft_maximum = joint[0], joint[..., :1].logsumexp(0)
        gap = soft_maximum - q
        # Twice og-marl's ½·TD² + c·gap, which Adam does not notice. So the TD loss is TorchRL's, and c is og-marl's.
        conservative = {"loss_cql": 2 * self.cql_weight * gap, "cql_gap": batch.mean(gap)}
        return critic_terms(batch, q[None], y) | conservative | {"action_value": values, "value": chosen[..., None]}

    def next_value(self, batch: Batch, values: Tensor, target_values: Tensor) -> Tensor:
        """Double Q: the online network's `values` of s' choose, and the target network says what that is worth."""
        return (target_values * best(values.detach(), batch.next_action_mask)).sum(-1)

    def _values(self, network: Callable[..., Any], batch: Batch) -> tuple[Tensor, Tensor]:
        """Q(s, ·) and Q(s', ·)."""
        if not self.hidden_size:
            return network(batch.observation), network(batch.next_observation)
        if batch.steps is not None:
            raise UserError("A recurrent network's memory cannot skip to an n-step target. Set algo.td_steps=1.")
        time = len(batch.rows) - 1 - (self.mixer is not None)
        ends, steps = batch.done.unbind(time), []
        hidden = batch.reward.new_zeros(*ends[0].shape, self.hidden_size)
        for step, done in enumerate(ends):
            observation = for_each_part(functools.partial(torch.select, dim=time, index=step), batch.observation)
            steps.append(network(observation, hidden))
            hidden = torch.where(done[..., None], 0.0, steps[-1][1])
        values, memories = (torch.stack(each, time) for each in zip(*steps, strict=True))
        return values, network(batch.next_observation, memories)[0]

    # Where a discrete batch differs.

    def _beside_the_action(self) -> dict[str, str]:
        names = {"action_mask": "action_mask", "action_value": "action_value", "value": "chosen_action_value"}
        return super()._beside_the_action() | names

    def _extras(self) -> list[str]:
        return [*super()._extras(), "action_mask"]

    def _names(self) -> tuple[str, ...]:
        return (*self.inputs, "done") if self.hidden_size else self.inputs

    def _fetch(self, tensordict: TensorDictBase) -> dict[str, Tensor]:
        inputs = super()._fetch(tensordict)
        action = inputs["action"].reshape(*any_part(inputs["observation"]).shape[:-1], -1)
        inputs["action"] = action if action.shape[-1] == 1 else action.float().argmax(-1, keepdim=True)
        return inputs | {name: inputs[name] != 0 for name in inputs if name.endswith("action_mask")}

    def _write(self, tensordict: TensorDictBase, batch: Batch, terms: dict[str, Tensor]) -> None:
        for name in ("action_value", "value"):
            tensordict.set(getattr(self.tensor_keys, name), terms.pop(name).detach())
        super()._write(tensordict, batch, terms)


def hidden_size(network: nn.Module) -> int:
    return getattr(network, "hidden_size", 0)


@register_algorithm("dqn")
class DQN(ValueAlgorithm):
    """`algo=dqn`: conservative double DQN, for one agent or a team.

    Args:
        cql_weight: As for `DQNLoss`.
        target_every: The targets follow once in this many updates.
        sequence_length: The steps in each row of a batch, for a recurrent network.
        epsilon: The chance of a random choice when exploring.
        epsilon_start, epsilon_steps: Online, that chance starts at this value and falls over this many steps.
    """

    loss_class: ClassVar[type[DQNLoss]] = DQNLoss
    roles: ClassVar = {"critic": "q_network"}
    main_key: ClassVar = MainKey("cql_weight", (0, 0.03, 0.1, 0.3, 1, 3, 10), fine_tuned=(0.03, 0.3), cloning=1_000)
    discrete: ClassVar = True
    serves_teams: ClassVar = True

    cql_weight: PerRun[NonNegative]
    target_every: Count
    sequence_length: Count
    epsilon: Fraction
    epsilon_start: Fraction = 1.0
    epsilon_steps: Count | None = None

    def loss(self, networks: nn.ModuleDict) -> Loss:
        mixer = getattr(networks, "mixer", None)
        loss = self.loss_class(networks["critic"], mixer, agent_ids=True, cql_weight=self.cql_weight)
        return loss.make_value_estimator(gamma=self.discount)

    def phases(self) -> list[Phase]:
        networks, outputs = ["critic", "mixer"], self.loss_class.outputs.field_names()
        return [Phase(networks, outputs, targets_after=networks, targets_every=self.target_every)]

    def noise_size(self, action_size: int) -> int:
        return 2

    def random_share(self, done: int, total: int) -> float:
        """On top of `respond`'s ε, this makes a chance that falls in a straight line from `epsilon_start` to that."""
        left = max(0.0, 1 - done / (self.epsilon_steps or total / 4))
        return (
            left * (self.epsilon_start - self.epsilon) / (1 - self.epsilon) if self.epsilon_start > self.epsilon else 0
        )

    def memory_size(self, networks: nn.ModuleDict) -> int:
        return hidden_size(networks["critic"])

    def sequence_shape(self, networks: nn.ModuleDict) -> tuple[int, ...]:
        return (self.sequence_length,) if self.memory_size(networks) else ()

    def act(self, networks: nn.ModuleDict, observation: Observation, noise: Tensor, explore: bool) -> Tensor:
        return self.respond(networks, observation, noise, explore, None, None)[0]

    def respond(
        self,
        networks: nn.ModuleDict,
        observation: Observation,
        noise: Tensor,
        explore: bool,
        mask: Tensor | None,
        memory: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """The best legal action. Exploring takes a random legal one with the chance ε."""
        values, memory = self._action_values(networks, observation, memory)
        choice = best(values, mask)
        if explore:
            coin, lot = torch.special.ndtr(noise).unbind(-1)
            legal = torch.ones_like(choice) if mask is None else or_all(mask)
            choice = torch.where(coin[..., None] < self.epsilon, draw(legal, lot), choice)
        return choice.long().argmax(-1, keepdim=True), memory

    def agent_values(
        self, networks: nn.ModuleDict, observation: Observation, action: Tensor, memory: Tensor | None = None
    ) -> Tensor:
        return self._action_values(networks, observation, memory)[0].gather(-1, action).movedim(-1, 0)

    def _action_values(
        self, networks: nn.ModuleDict, observation: Observation, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if not (size := self.memory_size(networks)):
            return networks["critic"](observation), None
        part = any_part(observation)
        fresh = torch.zeros(*part.shape[:-1], size, device=part.device)
        return networks["critic"](observation, fresh if memory is None else memory)
