"""The online phase: each run plays in its own simulator, and makes one update for each step there."""

import numpy as np
import torch

from fql_trainer.envs.simulator import Simulator
from fql_trainer.learner.feed import BLOCK
from fql_trainer.policy.acting import with_random_choices
from fql_trainer.support.signals import Signals
from fql_trainer.training.compiled_session import CompiledSession
from fql_trainer.training.stack import Stack


class Collector:
    """Alternates steps in the simulators with updates. It begins with fresh episodes, also after a resume.

    A run's episodes and exploration follow from its seed and the step at which this began. A simulator's failure and
    a signal are raised between two updates, before anything of that step is stored.
    """

    def __init__(self, stack: Stack, simulator: Simulator, signals: Signals) -> None:
        learner, jobs = stack.learner, stack.jobs
        self._learner, self._experiences, self._signals = learner, stack.experiences, signals
        self._policies = [stack.policy(run) for run in range(len(jobs))]
        self._settings = jobs[0].settings.trainer
        self._generators = [np.random.default_rng([job.settings.seed, learner.step]) for job in jobs]
        self._envs = simulator.for_training(self._policies[0].spec)
        try:
            with signals.breakable():
                self._now = self._envs.reset([int(rng.integers(2**32)) for rng in self._generators])
        except BaseException:
            self._envs.close()
            raise
        self._returns = np.zeros(len(jobs))
        self._ended: list[list[float]] = [[] for _ in jobs]
        self._session = CompiledSession(self._policies, self._noise, learner)

    def advance(self, steps: int) -> None:
        learner = self._learner
        for _ in range(steps):
            action = self._act()
            if learner.step % BLOCK == 0:  # the learner is about to draw its next batches
                for experience in self._experiences:
                    experience.flush()
            learner.advance(1)  # a GPU works on this while the simulators step
            self._play(action)

    def metrics(self) -> list[dict[str, float]]:
        """For each run, the episodes that have ended since the last call."""
        ended, self._ended = self._ended, [[] for _ in self._ended]
        return [
            {"return_mean": float(np.mean(returns)), "episodes": len(returns)} if returns else {} for returns in ended
        ]

    def close(self) -> None:
        self._envs.close()

    def _noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.stack([rng.standard_normal(shape[1:], np.float32) for rng in self._generators])

    def _act(self) -> np.ndarray:
        legal = self._now.action_mask
        action = np.nan_to_num(
            self._session(self._now.observation, legal)
        )  # a diverged run must not break its simulator
        done, total = self._learner.step - self._settings.steps, self._settings.online_steps
        for run, (policy, rng) in enumerate(zip(self._policies, self._generators, strict=True)):
            if share := policy.agent.algorithm.random_share(done, total):
                action[run] = with_random_choices(action[run], legal[run], share, rng, policy.spec.action.start)
                if (last := self._session.state.get("last_action")) is not None:
                    last[run, ..., 0] = torch.as_tensor(action[run])
        return action

    def _play(self, action: np.ndarray) -> None:
        with self._signals.breakable():
            before, after = self._now, self._envs.step(action, np.ones(len(action), bool))
        step = {"action": action, "reward": after.reward, "terminated": after.terminated, "episode_end": after.ended}
        for side, outcome in {"current": before, "next": after}.items():
            step[f"{side}.observation"], step[f"{side}.state"] = outcome.observation, outcome.state
            step[f"{side}.action_mask"] = outcome.action_mask
        for run, experience in enumerate(self._experiences):
            experience.add({name: values[run] for name, values in step.items()})
        self._now = after
        self._returns += after.reward.reshape(len(action), -1).mean(1)
        for run in np.flatnonzero(after.ended).tolist():
            self._ended[run].append(self._returns[run])
            self._returns[run] = 0
            with self._signals.breakable():
                self._now = self._envs.restart(run, int(self._generators[run].integers(2**32)))
            self._session.restart(run)
