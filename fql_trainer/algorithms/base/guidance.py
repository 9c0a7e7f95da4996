"""Letting the critic choose among a policy's actions, and move them first."""

from collections.abc import Callable

import torch
from torch import Tensor

from fql_trainer.algorithms.base.choices import best
from fql_trainer.preprocessing.parts import Observation, for_each_part


def best_by_critic(
    critics: Callable[[Observation, Tensor], Tensor], observation: Observation, actions: Tensor, guidance: float = 0.0
) -> Tensor:
    """Of the candidate `actions` [..., N, size], the one with the highest min_j Q_j.

    With `guidance`, each first moves that far along ∇Q / ‖∇Q‖ (the last step of the beam search in arXiv 2605.12416).
    """
    observation = for_each_candidate(observation, actions.shape[-2])

    def q(actions: Tensor) -> Tensor:
        return critics(observation, actions).amin(0)

    if guidance:
        slope = torch.func.grad(lambda actions: q(actions).sum())(actions)  # rows are independent
        actions = (actions + guidance * slope / (slope.norm(dim=-1, keepdim=True) + 1e-8)).clamp(-1, 1)
    return (actions * best(q(actions), None)[..., None]).sum(-2)


def for_each_candidate(observation: Observation, count: int) -> Observation:
    return for_each_part(lambda part: part[..., None, :].expand(*part.shape[:-1], count, -1), observation)
