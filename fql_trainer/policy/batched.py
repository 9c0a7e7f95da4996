"""`Policy.step` for many policies of one kind at once."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from fql_trainer.policy.acting import State

if TYPE_CHECKING:
    from fql_trainer.policy.policy import Policy

Tensors = dict[str, Tensor]


class _StepModule(nn.Module):
    def __init__(self, policy: "Policy") -> None:
        super().__init__()
        self.policy = policy

    def forward(self, inputs: Tensors, state: State, **options: Any) -> tuple[Tensor, State]:
        return self.policy.step(**inputs, state=state, **options)


def side_by_side(policies: "Sequence[Policy]", weights: Mapping[str, Tensor] | None) -> Callable[..., Any]:
    """A function like `Policy.step`, in which each policy takes an equal share of the rows.

    `weights` are stacked, and replace those entries of the policies' `state_dict()`. Each call reads them anew.
    """
    if weights is None:
        states = [policy.state_dict() for policy in policies]
        weights = {name: torch.stack([state[name] for state in states]) for name in states[0]}
    stacked = {f"policy.{name}": value for name, value in weights.items()}
    # One policy skips vmap, whose batched products are slower than plain ones.
    at_once = torch.vmap(_caller(_with_common_settings(policies))) if len(policies) > 1 else None
    apart = list(enumerate(map(_caller, policies)))

    def step(observation: Tensor, noise: Tensor, state: State, mask: Tensor | None, **options: Any) -> Any:
        nonlocal at_once
        inputs = {"observation": observation, "noise": noise} | ({} if mask is None else {"mask": mask})
        inputs, state = (
            {name: x.unflatten(0, (len(policies), -1)) for name, x in xs.items()} for xs in (inputs, state)
        )
        if at_once is not None:
            try:
                action, state = at_once(stacked, inputs, state, **options)
                return action.flatten(0, 1), {name: value.flatten(0, 1) for name, value in state.items()}
            except AttributeError:  # acting reads a setting in which the policies differ, so each must act alone
                at_once = None
        results = [call(*(_of_run(xs, run) for xs in (stacked, inputs, state)), **options) for run, call in apart]
        actions, states = zip(*results, strict=True)
        return torch.cat(actions), {name: torch.cat([state[name] for state in states]) for name in states[0]}

    return step


def _of_run(tensors: Tensors, run: int) -> Tensors:
    return {name: value[run] for name, value in tensors.items()}


def _caller(policy: "Policy") -> Callable[..., tuple[Tensor, State]]:
    """A function of the weights, the inputs by name and the state. `torch.vmap` would not take a mask of None."""
    call = functools.partial(torch.func.functional_call, _StepModule(policy))
    return lambda weights, inputs, state, **options: call(weights, (inputs, state), options)


def _with_common_settings(policies: "Sequence[Policy]") -> "Policy":
    """The first policy, without the `PerRun` settings in which another differs from it."""
    policy, algorithm = copy.copy(policies[0]), policies[0].agent.algorithm.model_copy()
    for name in algorithm.per_run_settings():
        if any(getattr(other.agent.algorithm, name) != getattr(algorithm, name) for other in policies):
            del vars(algorithm)[name]
    policy.agent = dataclasses.replace(policy.agent, algorithm=algorithm)
    return policy
