"""`Policy.step` for many policies of one kind at once. Its inputs and outputs have a leading axis of policies."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fql_trainer.policy.acting import State, Step
from fql_trainer.policy.policy import Policy

Tensors = dict[str, Tensor]
#: From the inputs by name and the state, to the action and the next state. `torch.vmap` would not take a None.
_Call = Callable[[Tensors, State], tuple[Tensor, State]]


class _StepModule(nn.Module):
    def __init__(self, policy: Policy, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.policy, self.options = policy, options

    def forward(self, inputs: Tensors, state: State) -> tuple[Tensor, State]:
        return self.policy.step(**inputs, state=state, **self.options)


def batched_step(policies: Sequence[Policy], weights: Mapping[str, Tensor], **options: Any) -> Step:
    """`weights` are stacked, and replace those entries of the policies' `state_dict()`. Each call reads them anew."""
    at_once: _Call | None = _vmapped(_with_common_settings(policies), weights, options)
    rows = [slice(run, run + 1) for run in range(len(policies))]
    apart = [_vmapped(policy, _indexed(weights, row), options) for policy, row in zip(policies, rows, strict=True)]

    def step(observation: Tensor, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        nonlocal at_once
        inputs = {"observation": observation, "noise": noise} | ({} if mask is None else {"mask": mask})
        if at_once is not None:
            try:
                return at_once(inputs, state)
            except AttributeError:  # acting reads a setting in which the policies differ, so each must act alone
                at_once = None
        results = [own(_indexed(inputs, row), _indexed(state, row)) for own, row in zip(apart, rows, strict=True)]
        actions, states = zip(*results, strict=True)
        return torch.cat(actions), {name: torch.cat([own[name] for own in states]) for name in states[0]}

    return step


def step_of_one(policy: Policy, **options: Any) -> Step:
    """As `batched_step`, for one policy with its own weights. That saves swapping them in at each step."""

    def step(observation: Tensor, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        action, state = policy.step(observation[0], noise[0], state, None if mask is None else mask[0], **options)
        return action[None], state

    return step


def _with_common_settings(policies: Sequence[Policy]) -> Policy:
    """The first policy, without the `PerRun` settings in which another differs from it."""
    policy, algorithm = copy.copy(policies[0]), policies[0].agent.algorithm.model_copy()
    for name in algorithm.per_run_settings():
        if any(getattr(other.agent.algorithm, name) != getattr(algorithm, name) for other in policies):
            del vars(algorithm)[name]
    policy.agent = dataclasses.replace(policy.agent, algorithm=algorithm)
    return policy


def _vmapped(policy: Policy, weights: Mapping[str, Tensor], options: Mapping[str, Any]) -> _Call:
    module, weights = _StepModule(policy, options), {f"policy.{name}": value for name, value in weights.items()}

    def one(weights: Tensors, inputs: Tensors, state: State) -> tuple[Tensor, State]:
        return torch.func.functional_call(module, weights, (inputs, state))

    if len(next(iter(weights.values()))) > 1:
        return functools.partial(torch.vmap(one), weights)
    # One policy skips vmap, whose batched products are slower than plain ones.
    own = _indexed(weights, 0)

    def alone(inputs: Tensors, state: State) -> tuple[Tensor, State]:
        action, state = one(own, _indexed(inputs, 0), _indexed(state, 0))
        return action[None], _indexed(state, None)

    return alone


def _indexed(tensors: Mapping[str, Tensor], index: int | slice | None) -> Tensors:
    return {name: value[index] for name, value in tensors.items()}
