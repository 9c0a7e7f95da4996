"""The logged transitions, with the action that some policy would have taken next."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from tensordict import TensorDict
from torch import Tensor

from fql_trainer.data.choosing import propensities
from fql_trainer.data.dataset import Dataset
from fql_trainer.ope.fitted_q.doubly_robust import DoublyRobust, doubly_robust
from fql_trainer.ope.proposals import ROWS_AT_ONCE, groups, rows_at_once
from fql_trainer.policy.policy import Policy
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.weights import Weights
from fql_trainer.replay.windows import SINGLE_STEPS, BatchSpec
from fql_trainer.specs import TaskSpec


def joint_spec(spec: TaskSpec) -> TaskSpec:
    """The task as one agent's with continuous actions: a team is joined, and a choice is one-hot."""
    spec = spec.for_networks()
    return TaskSpec.flat(spec.agents * spec.observation.size + spec.state_size, spec.agents * spec.action.size)


class Counterfactual:
    """A source of batches for fitted Q evaluation, in the terms of `joint_spec`.

    Without a policy, the next action is the logged one, and the last step of a truncated episode has no weight.
    For a policy that plans chunks, the batches must have chunks of that length.

    Attributes:
        stray: How far the policy's actions lie from the logged ones: the root mean square, as a share of the action's
            range, or the share of choices that differ.
    """

    grows = False
    weights: Weights | None = None

    def __init__(self, dataset: Dataset, replay: Replay, policy: Policy | None) -> None:
        self._replay, self.device, self.spec = replay, replay.device, joint_spec(replay.spec)
        _, starts, episode = np.unique(dataset.episode_of_each, return_index=True, return_inverse=True)
        self._starts, self._episode = (torch.from_numpy(numbers).to(self.device) for numbers in (starts, episode))
        self._episode_weights = torch.ones(len(starts), device=self.device)
        self._logged, self._chunk = policy is None, policy.chunk if policy else 1
        actions, self._next_actions, self.stray = self._play(dataset, policy)
        self._first_actions = actions[self._starts]
        self._propensities = propensities(dataset.rows, dataset.spec.action, dataset.index)
        self._last = dataset.last[dataset.index]
        # The policy's action is one draw, so whether it is the logged one is an unbiased draw of that one's chance.
        self._actions = None if self._propensities is None or self._chunk > 1 or len(starts) < 2 else actions

    def __len__(self) -> int:
        return len(self._replay)

    def resampled(self, seed: int) -> Self:
        """With the episodes weighted as in a Bayesian bootstrap."""
        other, weights = copy.copy(self), np.random.default_rng(seed).exponential(size=len(self._episode_weights))
        other._episode_weights = torch.from_numpy(weights).to(self._episode_weights)
        return other

    def starts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each episode's first observation, the policy's action there, and the episode's weight."""
        observation = self._joint_observation(self._replay.read(self._starts))
        return observation, self._joint_action(self._first_actions), self._episode_weights

    def doubly_robust(self, q: Callable[[Tensor, Tensor], Tensor], discount: float) -> DoublyRobust | None:
        """With that critic as the model. It needs propensities, and a policy that plans one action at a time."""
        if self._actions is None or self._propensities is None:
            return None
        td_errors, agrees = [], []
        for numbers in torch.arange(len(self), device=self.device).split(ROWS_AT_ONCE):
            batch = self.read(numbers, BatchSpec(next_action=True))
            after = batch["next"]
            ahead = q(after["observation"], after["action"]) * ~after["terminated"][:, 0]
            td_errors.append(after["reward"][:, 0] + discount * ahead - q(batch["observation"], batch["action"]))
            agrees.append(torch.isclose(self._joint_action(self._actions[numbers]), batch["action"], atol=1e-4).all(-1))
        errors, ratios = (torch.cat(parts).double().cpu().numpy() for parts in (td_errors, agrees))
        first, starts = q(*self.starts()[:2]).cpu().numpy(), self._starts.cpu().numpy()
        ratios = ratios if self._logged else ratios / self._propensities
        return doubly_robust(first, errors, ratios, starts, self._last, discount)

    def read(self, numbers: Tensor, spec: BatchSpec) -> TensorDict:
        batch = self._replay.read(numbers, replace(spec, next_action=False))
        steps = batch.get("steps_to_next_obs", torch.ones_like(numbers))
        reward, terminated, done = (self._agents(batch["next"])[name] for name in ("reward", "terminated", "done"))
        if self._replay.spec.team:
            reward, terminated, done = reward.mean(-2), terminated.all(-2), done.all(-2)
        has_target = terminated[..., 0] | (~done[..., 0] if self._logged else steps >= spec.chunk)
        after = {"observation": self._joint_observation(batch["next"]), "reward": reward, "terminated": terminated}
        if spec.next_action:
            after["action"] = self._joint_action(self._next_actions[numbers + steps - 1])
        return TensorDict(
            observation=self._joint_observation(batch),
            action=self._joint_action(self._agents(batch)["action"]),
            priority_weight=self._episode_weights[self._episode[numbers]] * has_target,
            steps_to_next_obs=steps,
            next=after,
            batch_size=numbers.shape,
        )

    def _agents(self, step: TensorDict) -> TensorDict:
        return step["agents"] if self._replay.spec.team else step

    def _joint_observation(self, step: TensorDict) -> Tensor:
        observation = self._agents(step)["observation"].flatten(step.ndim)
        return torch.cat([observation, step["state"]], -1) if self._replay.spec.state_size else observation

    def _joint_action(self, action: Tensor) -> Tensor:
        spec = self._replay.spec
        vectors = F.one_hot(action[..., 0], spec.action.size).float() if spec.action.discrete else action
        return vectors.flatten(-2) if spec.team else vectors

    @torch.no_grad()
    def _play(self, dataset: Dataset, policy: Policy | None) -> tuple[Tensor, Tensor, float]:
        """The action at each transition's observation, the action at its next observation, and `stray`."""
        last, discrete = torch.from_numpy(dataset.last[dataset.index]).to(self.device), dataset.spec.action.discrete
        like = self._agents(self._replay.read(self._starts[:1], BatchSpec(chunk=self._chunk)))["action"]
        actions, at_ends = (like.new_zeros(len(self), *like.shape[1:]) for _ in range(2))
        generator, distance = torch.Generator(self.device).manual_seed(0), 0.0
        hidden: Tensor | None = None
        has_cameras = policy is not None and policy.spec.observation.images  # it has its own way to see them
        seen = Replay(dataset, policy.scaling, self.device) if policy and has_cameras else self._replay
        at_once = rows_at_once(policy) if policy and has_cameras else ROWS_AT_ONCE
        for numbers, continued in groups(last, at_once, by_time_step=policy is not None and policy.hidden_size > 0):
            logged = self._agents(self._replay.read(numbers, SINGLE_STEPS))["action"]
            if policy is None:
                actions[numbers] = logged
                continue
            batch, ending = seen.read_raw(numbers, SINGLE_STEPS, policy.spec.history), last[numbers]
            hidden = None if hidden is None or continued is None else hidden[continued]
            actions[numbers], hidden = self._act(policy, batch, hidden, generator)
            if ending.any():
                carried = None if hidden is None else hidden[ending]
                at_ends[numbers[ending]] = self._act(policy, batch["next"][ending], carried, generator)[0]
            first = actions[numbers][..., : logged.shape[-1]]  # a chunk's first action
            difference = first != logged if discrete else ((first - logged) / 2).square()
            distance += float(difference.float().mean()) * len(numbers) / len(self)
        following = torch.where(last.view(-1, *[1] * (actions.ndim - 1)), at_ends, actions.roll(-1, 0))
        return actions, following, distance if discrete else distance**0.5

    def _act(
        self, policy: Policy, step: TensorDict, hidden: Tensor | None, generator: torch.Generator
    ) -> tuple[Tensor, Tensor | None]:
        rows, state = (*step.shape, *policy.spec.team), {} if hidden is None else {"hidden": hidden}
        noise = torch.randn((*rows, policy.noise_size), generator=generator, device=self.device)
        action, state = policy.plan(step["observation"], noise, state, step.get("action_mask", None))
        chunk = self._replay.preprocessor.action_in(action.reshape(*rows, self._chunk, -1))
        return chunk.flatten(-2), state.get("hidden")
