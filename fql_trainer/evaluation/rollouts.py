"""Evaluating policies in their simulator: all episodes of all policies at once, from fixed seeds."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fql_trainer.envs.pool import EnvPool
from fql_trainer.envs.rollout import Act, play
from fql_trainer.envs.settings import Simulator
from fql_trainer.envs.video import Camera
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.together import together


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
    policies: Sequence[Policy],
    seeds: Sequence[int],
    simulator: Simulator,
    episodes: int,
    camera: Camera | None = None,
    *,
    candidates: int | None = None,
    guidance: float = 0.0,
) -> list[Evaluation]:
    """Episode i starts from the simulator's seed i for every policy. A policy's noise comes from its own seed."""
    count = len(policies) * episodes
    returns, success = np.zeros(count), np.full(count, np.nan)
    with contextlib.closing(EnvPool(simulator, count, camera=camera)) as envs:
        act = _act_together(policies, seeds, episodes, candidates=candidates, guidance=guidance)
        for step in play(envs, act, [*range(episodes)] * len(policies)):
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


def _act_together(policies: Sequence[Policy], seeds: Sequence[int], episodes: int, **guided: Any) -> Act:
    first = policies[0]
    states = [policy.state_dict() for policy in policies]
    state = {name: torch.stack([own[name] for own in states]) for name in states[0]}
    respond = together(first, state, **guided)
    generators = [np.random.default_rng(seed) for seed in seeds]
    rows, device = (episodes, *first.sizes.team), first.scaling.action_low.device
    width = first.noise_size_for(guided["candidates"])
    carried: dict[str, Tensor] = {}

    def by_policy(values: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.as_tensor(values, dtype=dtype, device=device).reshape(len(policies), *rows, -1)

    @torch.no_grad()
    def act(observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        nonlocal carried
        noise = np.stack([generator.standard_normal((*rows, width)) for generator in generators])
        given = {"observation": by_policy(observation), "noise": by_policy(noise), **carried}
        if mask is not None and first.sizes.discrete:
            given["mask"] = by_policy(mask, torch.bool)
        carried = respond(given)
        return carried.pop("action").flatten(0, 1).cpu().numpy()

    return act
