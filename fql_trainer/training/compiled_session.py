"""Exploring with a stack's policies, compiled or captured as its update is."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fql_trainer.learner import compiling
from fql_trainer.learner.acceleration import is_gpu
from fql_trainer.learner.learner import Learner
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.session import NoiseSource, Session
from fql_trainer.support.errors import first_line
from fql_trainer.support.torch_internals import trace_values

log = logging.getLogger(__name__)


class CompiledSession(Session):
    """It has one row for each run, and reads the learner's weights where they lie.

    A captured graph reads and writes fixed addresses, so its inputs and its state are only ever changed in place.
    """

    def __init__(self, policies: Sequence[Policy], noise: NoiseSource, learner: Learner) -> None:
        policy = policies[0]
        weights = {f"networks.{name}": learner.state[name] for name in policy.networks.state_dict()}
        super().__init__(policies, noise, weights, explore=True)

        def zeros(width: int) -> Tensor:
            return torch.zeros(len(policies), *policy.spec.team, width, device=learner.device)

        self._observation, self._drawn = zeros(policy.observation_size), zeros(policy.noise_size)
        self._mask = zeros(policy.action_size) == 0 if policy.spec.action.discrete else None
        self.state = {name: zeros(width) for name, width in policy.state_sizes.items()}
        self._action = torch.zeros_like(self._outputs()[0])
        self._run = self._accelerated(learner)
        for value in self.state.values():
            value.zero_()

    def __call__(self, observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:  # type: ignore[override]
        self._observation.copy_(torch.from_numpy(observation))
        self._drawn.copy_(torch.from_numpy(self._noise(self._drawn.shape)))
        if self._mask is not None and mask is not None:
            self._mask.copy_(torch.from_numpy(mask))
        self._run()
        return self._action.cpu().numpy()

    def _outputs(self) -> tuple[Tensor, dict[str, Tensor]]:
        return self._step(self._observation, self._drawn, self.state, self._mask, **self.options)

    def _accelerated(self, learner: Learner) -> Callable[[], None]:
        def in_place() -> None:
            action, state = self._outputs()
            self._action.copy_(action)
            for name, value in state.items():
                self.state[name].copy_(value)

        run: Callable[[], None] = in_place
        if learner.acceleration.compile and not is_gpu(learner.device):
            try:
                run = compiling.on_kernels(in_place, changed=[self._action, *self.state.values()])
            except Exception as error:
                log.warning("Compiling the policy failed, so it acts without that: %s.", first_line(error))
        elif learner.acceleration.traced:
            run = compiling.eager(trace_values(in_place))
        if learner.acceleration.cuda_graph:
            try:
                run = compiling.captured(run, learner.device)
            except Exception as error:  # as for the update
                log.warning("Capturing the policy failed, so it acts without a CUDA graph: %s.", first_line(error))
        return run
