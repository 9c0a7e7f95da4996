"""Evaluating policies in their simulator: many episodes of many policies at once, from fixed seeds."""

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fql_trainer.envs.pool import EnvPool
from fql_trainer.envs.rollout import Act, play
from fql_trainer.envs.settings import Simulator
from fql_trainer.envs.video import Camera
from fql_trainer.evaluation.figures import Evaluation
from fql_trainer.evaluation.info import KINDS, InfoTally, info_figures
from fql_trainer.ope.learned.model import Model
from fql_trainer.ope.learned.simulator import LearnedEnvs
from fql_trainer.policy.acting import State, Step
from fql_trainer.policy.batched import batched_step, step_of_one
from fql_trainer.policy.policy import Policy
from fql_trainer.support.errors import SimulatorError

log = logging.getLogger(__name__)

#: Episodes that are played at a time, and so the most simulators that an evaluation holds.
MOST_AT_ONCE = 64


class Evaluator:
    """Plays episodes in a pool of simulators, which it keeps until `close`.

    Episode i starts from the simulator's seed i for every policy, and a policy's noise comes from its own seed.
    The policies are called on groups of up to `MOST_AT_ONCE` episodes. If the pool holds fewer simulators than that,
    a group is played in waves. Each call then still has the whole group's shape, so that it rounds in the same way.
    A `model` takes the place of the pool, for the learned simulator.
    """

    def __init__(
        self,
        simulator: Simulator,
        episodes: int,
        camera: Camera | None = None,
        *,
        candidates: int | None = None,
        guidance: float = 0.0,
        info: Sequence[str] = (),
        model: Model | None = None,
    ) -> None:
        self._simulator = simulator.model_copy(update={"info": () if model else tuple(info)})
        self._episodes, self._camera, self._model = episodes, camera, model
        info_shape = len(self._simulator.info), len(KINDS)
        self._played = np.dtype([("return", float), ("success", float), ("info", float, info_shape), ("fault", object)])
        #: The names in `info` of which the user has not been told that the simulator lacks them.
        self._expected = list(info)
        self._guided: dict[str, Any] = {"candidates": candidates, "guidance": guidance}
        self._pool: EnvPool | LearnedEnvs | None = None
        #: As for `EnvPool`.
        self.isolated = False

    def __call__(self, policies: Sequence[Policy], seeds: Sequence[int]) -> list[Evaluation | SimulatorError]:
        """A step that fails spoils only the evaluation of the policy that made it."""
        played = np.zeros((len(policies), self._episodes), self._played)
        spans = _evenly(self._episodes, MOST_AT_ONCE)
        try:
            for runs in _evenly(len(policies), MOST_AT_ONCE // (spans[0].stop - spans[0].start)):
                for span in spans:
                    played[runs, span] = self._play_group(policies[runs], seeds[runs], span)
        except BaseException:
            self.close()  # its workers may be in the middle of a step
            raise
        if played["fault"].any():
            self.close()  # a simulator that has failed may not recover
        return [self._figures(own) for own in played]

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _play_group(self, policies: Sequence[Policy], seeds: Sequence[int], span: slice) -> np.ndarray:
        starts = np.tile(np.arange(span.start, span.stop), len(policies))
        policy_step = _step_of(policies, self._guided)
        self._pool = LearnedEnvs(self._model) if self._model else self._pool
        processes = 1 if policies[0].spec.observation.images else None  # OpenGL may not work in a fork
        pool = self._pool = self._pool or EnvPool(self._simulator, len(starts), processes, self._camera, self.isolated)
        played, waiting = np.zeros(len(starts), self._played), np.arange(len(starts))
        while len(waiting):
            act = _padded(self._actor(policies[0], policy_step, seeds, span), pool, waiting, len(starts))
            returns: Any = 0
            info = InfoTally()
            for step in play(pool, act, starts[waiting].tolist()):
                last = step.outcome  # an episode that has ended keeps its last row
                returns += np.where(step.running, last.reward.reshape(len(step.running), -1).mean(1), 0)
                info.add(last.info, step.running)
            results = returns, last.success, info.by_episode(), last.fault.tolist()
            played[waiting[pool.begun]] = list(zip(*results, strict=True))
            waiting = np.delete(waiting, pool.begun)
        return played.reshape(len(policies), -1)

    def _actor(self, first: Policy, step: Step, seeds: Sequence[int], span: slice) -> Act:
        generators = [np.random.default_rng(seed) for seed in seeds]
        team, device = first.spec.team, first.scaling.action_low.device
        shape = (self._episodes, *team, first.noise_size_for(self._guided["candidates"]))
        state: State = {}

        def by_policy(values: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
            rows = (len(seeds), span.stop - span.start, *team)
            return torch.as_tensor(values, dtype=dtype, device=device).reshape(*rows, -1)

        @torch.no_grad()
        def act(observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
            nonlocal state
            # Drawn for all episodes, so that an episode's noise does not depend on its group.
            noise = np.stack([generator.standard_normal(shape)[span] for generator in generators])
            legal = None if mask is None else by_policy(mask, torch.bool)
            action, state = step(by_policy(observation), by_policy(noise), state, legal)
            return action.flatten(0, 1).cpu().numpy()

        return act

    def _figures(self, played: np.ndarray) -> Evaluation | SimulatorError:
        for fault in played["fault"]:
            if fault:
                return SimulatorError(fault)
        returns, success = played["return"], played["success"]
        info = info_figures(self._simulator.info, played["info"])
        for name in [name for name in self._expected if f"{name}_mean" not in info]:
            log.warning(f"eval.info names {name}, but {self._simulator.id} gave no such number in its info. Check it.")
            self._expected.remove(name)
        return Evaluation(
            return_mean=float(returns.mean()),
            return_std=float(returns.std()),
            episodes=len(played),
            normalized_score=self._simulator.normalized_score(float(returns.mean())),
            success_rate=None if np.isnan(success).all() else float(np.nan_to_num(success).mean()),
            info=info,
        )


def evaluate(
    policies: Sequence[Policy],
    seeds: Sequence[int],
    simulator: Simulator,
    episodes: int,
    camera: Camera | None = None,
    **guided: Any,
) -> list[Evaluation]:
    """One use of an `Evaluator`, in which any failure is raised."""
    with contextlib.closing(Evaluator(simulator, episodes, camera, **guided)) as evaluator:
        results = evaluator(policies, seeds)
    for error in (result for result in results if isinstance(result, SimulatorError)):
        raise error
    return [result for result in results if isinstance(result, Evaluation)]


def _step_of(policies: Sequence[Policy], options: Mapping[str, Any]) -> Step:
    if len(policies) == 1:
        return step_of_one(policies[0], **options)
    states = [policy.state_dict() for policy in policies]
    return batched_step(policies, {name: torch.stack([own[name] for own in states]) for name in states[0]}, **options)


def _evenly(count: int, most: int) -> list[slice]:
    """As few slices of at most that length as cover `count`. The first is the longest."""
    length = math.ceil(count / math.ceil(count / most))
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def _padded(act: Act, pool: EnvPool | LearnedEnvs, waiting: np.ndarray, count: int) -> Act:
    """Pads the pool's episodes to the `count` rows that `act` takes. `waiting` lists the rows not yet played."""

    def placed(values: np.ndarray) -> np.ndarray:
        whole = np.zeros((count, *values.shape[1:]), values.dtype)
        whole[waiting[pool.begun]] = values
        return whole

    return lambda observation, mask: act(placed(observation), None if mask is None else placed(mask))[
        waiting[pool.begun]
    ]
