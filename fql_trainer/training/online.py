"""The online phase: each run plays in its own simulator, and makes one update for each step there."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fql_trainer.envs.settings import LearnedSettings, Simulator
from fql_trainer.envs.vector import Envs
from fql_trainer.learner import compiling
from fql_trainer.learner.acceleration import is_gpu
from fql_trainer.learner.feed import BLOCK
from fql_trainer.ope.learned.simulator import PracticeEnvs
from fql_trainer.policy.acting import with_random_choices
from fql_trainer.policy.batched import batched_step
from fql_trainer.support.errors import first_line
from fql_trainer.support.signals import Signals
from fql_trainer.support.torch_internals import trace_values
from fql_trainer.training.stack import Stack

log = logging.getLogger(__name__)


class Collector:
    """Alternates steps in the simulators with updates. It begins with fresh episodes, also after a resume.

    A run's episodes and exploration follow from its seed and the step at which this began. A simulator's failure and
    a signal are raised between two updates, before anything of that step is stored.
    """

    def __init__(self, stack: Stack, simulator: Simulator, signals: Signals) -> None:
        learner, jobs = stack.learner, stack.jobs
        self._learner, self._experiences, self._signals = learner, stack.experiences, signals
        self._policies = [stack.policy(run) for run in range(len(jobs))]
        self._policy = policy = self._policies[0]
        self._settings = jobs[0].settings.trainer
        self._generators = [np.random.default_rng([job.settings.seed, learner.step]) for job in jobs]
        self._envs: Envs | PracticeEnvs = (
            PracticeEnvs(stack.model, LearnedSettings.parse(simulator.kwargs).penalty)
            if stack.model
            else Envs(simulator, states=policy.spec.state_size > 0)
        )
        try:
            with signals.breakable():
                self._now = self._envs.reset([int(rng.integers(2**32)) for rng in self._generators])
        except BaseException:
            self._envs.close()
            raise
        self._returns = np.zeros(len(jobs))
        self._ended: list[list[float]] = [[] for _ in jobs]

        def zeros(width: int) -> Tensor:
            return torch.zeros(len(jobs), *policy.spec.team, width, device=learner.device)

        # A captured graph reads and writes fixed addresses, so these tensors are only ever changed in place.
        self._inputs = {"observation": zeros(policy.observation_size), "noise": zeros(policy.noise_size)}
        if policy.spec.action.discrete:
            self._inputs["mask"] = zeros(policy.action_size) == 0
        self._state = {name: zeros(width) for name, width in policy.state_sizes.items()}
        self._action, self._step = self._accelerated_step()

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
        return [{"return_mean": float(np.mean(own)), "episodes": len(own)} if own else {} for own in ended]

    def close(self) -> None:
        self._envs.close()

    def _accelerated_step(self) -> tuple[Tensor, Callable[[], None]]:
        """Acting is compiled or captured as the update is. It reads the learner's weights where they lie."""
        learner, inputs, state = self._learner, self._inputs, self._state
        weights = {f"networks.{name}": learner.state[name] for name in self._policy.networks.state_dict()}
        step = batched_step(self._policies, weights, explore=True)
        arguments = inputs["observation"], inputs["noise"], state, inputs.get("mask")
        action = torch.zeros_like(step(*arguments)[0])

        def in_place() -> None:
            next_action, next_state = step(*arguments)
            action.copy_(next_action)
            for name, value in next_state.items():
                state[name].copy_(value)

        run: Callable[[], None] = in_place
        if learner.acceleration.compile and not is_gpu(learner.device):
            try:
                run = compiling.on_kernels(in_place, changed=[action, *state.values()])
            except Exception as error:
                log.warning("Compiling the policy failed, so it acts without that: %s.", first_line(error))
        elif learner.acceleration.traced:
            run = compiling.eager(trace_values(in_place))
        if learner.acceleration.cuda_graph:
            try:
                run = compiling.captured(run, learner.device)
            except Exception as error:  # as for the update
                log.warning("Capturing the policy failed, so it acts without a CUDA graph: %s.", first_line(error))
        for value in state.values():
            value.zero_()
        return action, run

    def _act(self) -> np.ndarray:
        inputs, legal = self._inputs, self._now.action_mask
        noise = np.stack([rng.standard_normal(inputs["noise"].shape[1:], np.float32) for rng in self._generators])
        fresh = {"observation": self._now.observation, "noise": noise, "mask": legal}
        for name in inputs.keys() & fresh.keys():
            inputs[name].copy_(torch.from_numpy(fresh[name]))
        self._step()
        action = np.nan_to_num(self._action.cpu().numpy())  # a run that has diverged must not break its simulator
        done, total = self._learner.step - self._settings.steps, self._settings.online_steps
        for run, (policy, rng) in enumerate(zip(self._policies, self._generators, strict=True)):
            if share := policy.agent.algorithm.random_share(done, total):
                action[run] = with_random_choices(action[run], legal[run], share, rng, policy.spec.action.start)
                if (last := self._state.get("last_action")) is not None:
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
            for value in self._state.values():
                value[run] = 0
