"""Evaluating policies in their simulator: all episodes of all policies at once, from fixed seeds."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from fql_trainer.envs.pool import EnvPool
from fql_trainer.envs.rollout import Act, play
from fql_trainer.envs.settings import Simulator
from fql_trainer.envs.video import Camera
from fql_trainer.policy.policy import Policy

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Evaluation:
    """The return is undiscounted, the score is 0 to 100 between reference returns, and success is the last step's.

    A team's return is the mean over its agents.
    """

    return_mean: float
    return_std: float
    episodes: int
    normalized_score: float | None
    success_rate: float | None

    @classmethod
    def from_metrics(cls, line: Mapping[str, Any]) -> Self:
        """A return that was not finite has become null in the file."""
        values: dict[str, Any] = {field.name: line.get(f"eval/{field.name}") for field in fields(cls)}
        values |= {name: math.nan for name in ("return_mean", "return_std") if values[name] is None}
        return cls(**values)

    def __str__(self) -> str:
        parts = [f"return {self.return_mean:,.1f} ± {self.return_std:,.1f} over {self.episodes} episodes"]
        if self.normalized_score is not None:
            parts.append(f"normalised score {self.normalized_score:.1f}")
        if self.success_rate is not None:
            parts.append(f"success {self.success_rate:.0%}")
        return ", ".join(parts)


def average(evaluations: Sequence[Evaluation]) -> Evaluation:
    """Each figure's mean over several evaluations of one run."""

    def mean(name: str) -> float:
        return float(np.mean([getattr(evaluation, name) for evaluation in evaluations]))

    last = evaluations[-1]
    return Evaluation(
        return_mean=mean("return_mean"),
        return_std=mean("return_std"),
        episodes=last.episodes,
        normalized_score=None if last.normalized_score is None else mean("normalized_score"),
        success_rate=None if last.success_rate is None else mean("success_rate"),
    )


def evaluate(
    policies: Sequence[Policy], seeds: Sequence[int], simulator: Simulator, episodes: int, camera: Camera | None = None
) -> list[Evaluation]:
    """Episode i starts from the simulator's seed i for every policy. A policy's noise comes from its own seed."""
    count = len(policies) * episodes
    returns, success = np.zeros(count), np.full(count, np.nan)
    with contextlib.closing(EnvPool(simulator, count, camera=camera)) as envs:
        for step in play(envs, _act_together(policies, seeds, episodes), [*range(episodes)] * len(policies)):
            returns += np.where(step.running, step.outcome.reward.reshape(count, -1).mean(1), 0)
            success = np.where(step.running, step.outcome.success, success)
    return [
        Evaluation(
            return_mean=float(run.mean()),
            return_std=float(run.std()),
            episodes=episodes,
            normalized_score=simulator.normalized_score(float(run.mean())),
            success_rate=None if np.isnan(succeeded).all() else float(np.nan_to_num(succeeded).mean()),
        )
        for run, succeeded in zip(returns.reshape(-1, episodes), success.reshape(-1, episodes), strict=True)
    ]


def _act_together(policies: Sequence[Policy], seeds: Sequence[int], episodes: int) -> Act:
    first = policies[0]
    respond = _stacked(policies)
    generators = [np.random.default_rng(seed) for seed in seeds]
    rows, device = (episodes, *first.sizes.team), first.scaling.action_low.device
    carried: Tensors = {}

    def by_policy(values: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.as_tensor(values, dtype=dtype, device=device).reshape(len(policies), *rows, -1)

    @torch.no_grad()
    def act(observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        nonlocal carried
        noise = np.stack([generator.standard_normal((*rows, first.noise_size)) for generator in generators])
        given = {"observation": by_policy(observation), "noise": by_policy(noise), **carried}
        if mask is not None and first.sizes.discrete:
            given["mask"] = by_policy(mask, torch.bool)
        action, carried = respond(given)
        return action.flatten(0, 1).cpu().numpy()

    return act


class _Responder(nn.Module):
    """`Policy.respond` as a module's `forward`, and with no None in or out, as `torch.vmap` wants it."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, given: Tensors) -> tuple[Tensor, Tensors]:
        action, memory = self.policy.respond(
            given["observation"], given["noise"], given.get("mask"), given.get("memory")
        )
        return action, {} if memory is None else {"memory": memory}


def _stacked(policies: Sequence[Policy]) -> Callable[[Tensors], tuple[Tensor, Tensors]]:
    """One function of inputs shaped [policies, episodes, …]."""
    modules = [_Responder(policy) for policy in policies]
    if len(modules) == 1:
        return modules[0]
    state = torch.func.stack_module_state(list(modules))
    each = torch.vmap(lambda state, given: torch.func.functional_call(modules[0], state, (given,)))
    return lambda given: each(state, given)
