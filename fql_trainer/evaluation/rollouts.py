"""Evaluating policies in their simulator: many episodes of many policies at once, from fixed seeds."""

import contextlib
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fql_trainer.envs.rollout import Act, play
from fql_trainer.envs.simulator import EvaluationEnvs, Simulator
from fql_trainer.evaluation.figures import Evaluation
from fql_trainer.evaluation.info import KINDS, InfoTally, info_figures
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.session import NoiseSource, Session
from fql_trainer.support.errors import SimulatorError

log = logging.getLogger(__name__)

#: Episodes that are played at a time, and so the most simulators that an evaluation holds.
MOST_AT_ONCE = 64


class Evaluator:
    """Plays episodes in a pool of simulators, which it keeps until `close`.

    Episode i starts from the simulator's seed i for every policy, and a policy's noise comes from its own seed.
    The policies are called on groups of up to `MOST_AT_ONCE` episodes. If the pool holds fewer simulators than that,
    a group is played in waves. Each call then still has the whole group's shape, so that it rounds in the same way.
    """

    def __init__(self, simulator: Simulator, episodes: int, info: Sequence[str] = (), **options: Any) -> None:
        """`info` is as for `eval.info`, and `options` are as for `Policy.step`."""
        self._simulator, self._episodes, self._info, self._options = simulator, episodes, info, options
        info_shape = len(info), len(KINDS)
        self._played = np.dtype([("return", float), ("success", float), ("info", float, info_shape), ("fault", object)])
        #: The names in `info` of which the user has not been told that the simulator lacks them.
        self._expected = list(info)
        self._pool: EvaluationEnvs | None = None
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
        return [self._figures(episodes) for episodes in played]

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _play_group(self, policies: Sequence[Policy], seeds: Sequence[int], span: slice) -> np.ndarray:
        starts = np.tile(np.arange(span.start, span.stop), len(policies))
        if self._pool is None:
            self._pool = self._simulator.for_evaluation(policies[0].spec, len(starts), self._info, self.isolated)
        pool = self._pool
        played, waiting = np.zeros(len(starts), self._played), np.arange(len(starts))
        while len(waiting):
            act = _padded(Session(policies, self._noise(seeds, span), **self._options), pool, waiting, len(starts))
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

    def _noise(self, seeds: Sequence[int], span: slice) -> NoiseSource:
        """It is drawn for all episodes, so that an episode's noise does not depend on its group."""
        generators = [np.random.default_rng(seed) for seed in seeds]
        return lambda shape: np.vstack([rng.standard_normal((self._episodes, *shape[1:]))[span] for rng in generators])

    def _figures(self, played: np.ndarray) -> Evaluation | SimulatorError:
        if faults := list(filter(None, played["fault"])):
            return SimulatorError(faults[0])
        returns, success, spec = played["return"], played["success"], self._simulator.spec
        info = info_figures(self._info, played["info"])
        for name in [name for name in self._expected if f"{name}_mean" not in info]:
            log.warning(f"eval.info names {name}, but {spec.id} gave no such number in its info. Check it.")
            self._expected.remove(name)
        return Evaluation(
            return_mean=float(returns.mean()),
            return_std=float(returns.std()),
            episodes=len(played),
            normalized_score=spec.normalized_score(float(returns.mean())),
            success_rate=None if np.isnan(success).all() else float(np.nan_to_num(success).mean()),
            info=info,
        )


def evaluate(
    policies: Sequence[Policy], seeds: Sequence[int], simulator: Simulator, episodes: int, **options: Any
) -> list[Evaluation]:
    """One use of an `Evaluator`, in which any failure is raised."""
    with contextlib.closing(Evaluator(simulator, episodes, **options)) as evaluator:
        results = evaluator(policies, seeds)
    if errors := [result for result in results if isinstance(result, SimulatorError)]:
        raise errors[0]
    return [result for result in results if isinstance(result, Evaluation)]


def _evenly(count: int, most: int) -> list[slice]:
    """As few slices of at most that length as cover `count`. The first is the longest."""
    length = math.ceil(count / math.ceil(count / most))
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def _padded(act: Act, pool: EvaluationEnvs, waiting: np.ndarray, count: int) -> Act:
    """Pads the pool's episodes to the `count` rows that `act` takes. `waiting` lists the rows not yet played."""

    def placed(values: np.ndarray) -> np.ndarray:
        whole = np.zeros((count, *values.shape[1:]), values.dtype)
        whole[waiting[pool.begun]] = values
        return whole

    def padded(observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        actions = act(placed(observation), None if mask is None else placed(mask))
        return actions[waiting[pool.begun]]

    return padded
