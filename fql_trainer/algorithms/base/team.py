"""What a loss needs to serve a team as well as one agent: keys, the team's rewards, and the mixer."""

import dataclasses
from typing import Any, Literal

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor

from fql_trainer.algorithms.base.batch import Batch, per_row
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.models.mixers import Mixer

TEAM_ACTION = ("agents", "action")
FLAGS = ("terminated", "done")


def with_agent_ids(observation: Tensor) -> Tensor:
    """Appends each agent's one-hot id to observations [..., agents, size], for a network that they share.

    Example:
        >>> with_agent_ids(torch.zeros(2, 1))
        tensor([[0., 1., 0.],
                [0., 0., 1.]])
    """
    ids = torch.eye(observation.shape[-2], dtype=observation.dtype, device=observation.device)
    return torch.cat([observation, ids.expand(*observation.shape[:-1], -1)], -1)


class TeamLoss(Loss):
    """A loss that takes a mixer. Without one it is a plain `Loss`.

    With one, the agents are the batch's last axis of rows, and each agent's row holds the team's reward, flags and
    (after `mix`) value. So the maths for one agent serves a team unchanged.

    Args:
        mixer: A `Mixer`, or None for one agent.
        agent_ids: Whether the networks see `with_agent_ids(observation)`.
        options: As for `Loss`.

    Example:
        >>> from fql_trainer.models import VDNMixer
        >>> loss = TeamLoss(VDNMixer())
        >>> loss.set_keys(action=("robots", "move"))
        >>> loss.tensor_keys.observation
        ('robots', 'observation')
    """

    @dataclasses.dataclass
    class _AcceptedKeys(Loss._AcceptedKeys):
        state: NestedKey = "state"

    def __init__(self, mixer: Mixer | None = None, *, agent_ids: bool = False, **options: Any) -> None:
        super().__init__(**options)
        if mixer is not None and any(True for _ in mixer.parameters()):
            self.add_network("mixer", mixer, target=True)
        else:
            self.mixer = mixer
        self.agent_ids = agent_ids
        self._chosen: dict[str, NestedKey] = {}
        self.set_keys()

    def mix(self, batch: Batch, values: Tensor, weights: Literal["online", "frozen", "target"] = "online") -> Tensor:
        """The team's value in place of each agent's. The target mixer reads the next state."""
        if self.mixer is None:
            return values
        mixer = self.mixer if weights == "online" or "mixer" not in self.networks else getattr(self, weights)("mixer")
        values = values if batch.mask is None else torch.where(batch.mask, values, 0.0)
        return mixer(values, batch.next_state if weights == "target" else batch.state).expand_as(values)

    # Keys.

    def _beside_the_action(self) -> dict[str, str]:
        """The keys that lie in the action's namespace unless they are set, with their last parts."""
        return {} if self.mixer is None else {name: name for name in ("observation", "reward", *FLAGS)}

    def set_keys(self, **keys: NestedKey | None) -> None:
        super().set_keys(**keys)
        self._chosen = {name: key for name, key in (self._chosen | keys).items() if key is not None}
        action = unravel_key(self._chosen.get("action", "action" if self.mixer is None else TEAM_ACTION))
        namespace = () if isinstance(action, str) else action[:-1]
        following = {name: unravel_key((*namespace, last)) for name, last in self._beside_the_action().items()}
        super().set_keys(**following | {"action": action} | self._chosen)

    def _now_and_next(self, name: str) -> dict[str, NestedKey]:
        key = getattr(self.tensor_keys, name)
        return {name: unravel_key(key), f"next_{name}": unravel_key(("next", key))}

    def _extras(self) -> list[str]:
        """Inputs that a batch may lack, unless their key was set."""
        return ["state"] if self.mixer is not None and self.mixer.reads_state else []

    def _required(self) -> dict[str, NestedKey]:
        chosen = [self._now_and_next(name) for name in self._extras() if name in self._chosen]
        return super()._required() | {name: key for pair in chosen for name, key in pair.items()}

    @property
    def optional_keys(self) -> list[NestedKey]:
        return [*super().optional_keys, *(key for name in self._extras() for key in self._now_and_next(name).values())]

    # Reading and writing a batch.

    def _fetch(self, tensordict: TensorDictBase) -> dict[str, Tensor]:
        keys = self._required()
        for name in self._extras():
            if tensordict.get(getattr(self.tensor_keys, name), None) is not None:
                keys |= self._now_and_next(name)
        for name in {"reward", *FLAGS} & keys.keys() - self._chosen.keys():
            if tensordict.get(keys[name], None) is None and tensordict.get(("next", name), None) is not None:
                keys[name] = "next", name  # some environments have one for the whole team
        return {name: tensordict[key] for name, key in keys.items()}

    def _read(self, tensordict: TensorDictBase) -> Batch:
        batch = super()._read(tensordict)
        if self.mixer is None:
            return batch
        if self.mixer.reads_state and batch.state is None:
            batch.state, batch.next_state = batch.observation.flatten(-2), batch.next_observation.flatten(-2)
        if self.agent_ids:
            batch.observation, batch.next_observation = map(with_agent_ids, (batch.observation, batch.next_observation))
        if not self.mixer.independent:
            there = torch.ones_like(batch.terminated) if batch.mask is None else batch.mask
            reward = batch.reward.sum(-2, keepdim=True) / there.sum(-1).clamp_min(1)[..., None, None]
            batch.reward = reward.expand_as(batch.reward)
            for name in filter(lambda name: hasattr(batch, name), FLAGS):
                setattr(batch, name, per_row((getattr(batch, name) | ~there).all(-1), batch.rows, name))
        return batch

    def _write(self, tensordict: TensorDictBase, batch: Batch, terms: dict[str, Any]) -> None:
        if self.mixer is not None:  # a replay buffer wants one priority for each of its rows
            tensordict.set(self.tensor_keys.priority, batch.masked(terms.pop("td_error").detach()).amax(-1))
        super()._write(tensordict, batch, terms)
