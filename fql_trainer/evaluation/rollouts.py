"""Evaluating policies in their simulator: all episodes of all policies at once, from fixed seeds."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fql_trainer.envs.pool import EnvPool
from fql_trainer.envs.rollout import Act, play
from fql_trainer.envs.settings import Simulator
from fql_trainer.policy.policy import Policy


@dataclass(frozen=True)
class Evaluation:
    """The return is undiscounted, the score is 0 to 100 between reference returns, and success is the last step's."""

    return_mean: float
    return_std: float
    episodes: int
    normalized_score: float | None
    success_rate: float | None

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


def evaluate(policies: Sequence[Policy], seeds: Sequence[int], simulator: Simulator, episodes: int) -> list[Evaluation]:
    """Episode i starts from the simulator's seed i for every policy. A policy's noise comes from its own seed."""
    count = len(policies) * episodes
    returns, success = np.zeros(count), np.full(count, np.nan)
    with contextlib.closing(EnvPool(simulator, count)) as envs:
        for step in play(envs, _act_together(policies, seeds, episodes), [*range(episodes)] * len(policies)):
            returns += np.where(step.running, step.outcome.reward, 0)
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
    forward = _stacked(policies)
    generators = [np.random.default_rng(seed) for seed in seeds]
    device = first.scaling.action_low.device

    def act(observation: np.ndarray) -> np.ndarray:
        noise = np.stack([generator.standard_normal((episodes, first.noise_size)) for generator in generators])
        inputs = observation.reshape(len(policies), episodes, -1), noise
        with torch.no_grad():
            action = forward(*(torch.as_tensor(value, dtype=torch.float32, device=device) for value in inputs))
        return action.flatten(0, 1).cpu().numpy()

    return act


def _stacked(policies: Sequence[Policy]) -> Callable[[Tensor, Tensor], Tensor]:
    """One function of inputs shaped [policies, episodes, size]."""
    if len(policies) == 1:
        return policies[0]
    state = torch.func.stack_module_state(list(policies))
    each = torch.vmap(lambda state, *inputs: torch.func.functional_call(policies[0], state, inputs))
    return lambda observation, noise: each(state, observation, noise)
