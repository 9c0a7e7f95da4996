"""A trained policy, in the user's own units."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fql_trainer.algorithms.agent import Agent
from fql_trainer.algorithms.algorithm import ValueAlgorithm
from fql_trainer.data.scaling import Scaling
from fql_trainer.errors import UserError


class Policy(nn.Module):
    """A trained policy with its scaling. Get one from `load_policy`.

    `act`, `q` and `action_gradient` take and return NumPy arrays in the units of the logged data, for one
    observation or a batch. `forward`, `values` and `value_gradient` do the same on tensors, and can be compiled.

    Args:
        agent: The algorithm, and the settings of its networks.
        scaling: The map between the user's units and the networks'.

    Example:
        >>> import fql_trainer
        >>> policy = fql_trainer.load_policy(run_folder)
        >>> observations = np.zeros((5, policy.observation_size))
        >>> actions = policy.act(observations, seed=0)
        >>> actions.shape, policy.q(observations, actions).shape
        ((5, 1), (5,))
    """

    def __init__(self, agent: Agent, scaling: Scaling) -> None:
        super().__init__()
        self.agent = agent
        self.scaling = scaling
        self.observation_size, self.action_size = scaling.observation_size, scaling.action_size
        self.noise_size = agent.algorithm.noise_size(self.action_size)
        self.networks = agent.networks(self.observation_size, self.action_size, seed=0).requires_grad_(False).eval()

    def forward(self, observation: Tensor, noise: Tensor, explore: bool = False) -> Tensor:
        """`act` on tensors, without checks."""
        action = self.agent.algorithm.act(self.networks, self.scaling.observation_in(observation), noise, explore)
        return self.scaling.action_out(action)

    def act(
        self, observations: ArrayLike, *, seed: int | None = None, noise: ArrayLike | None = None, explore: bool = False
    ) -> np.ndarray:
        """The algorithm's test action, within the action bounds. Flow policies draw fresh noise on every call.

        Args:
            observations: [size], or [batch, size].
            seed: Fixes this call's noise.
            noise: The standard normal noise itself, of width `noise_size`: one row, or one for each observation.
            explore: Sample as for collecting data, where the test action is deterministic.
        """
        observation = self._vectors(observations, "observations", self.observation_size)
        if noise is None:
            noise = np.random.default_rng(seed).standard_normal((*observation.shape[:-1], self.noise_size))
        elif seed is not None:
            raise UserError("Both seed and noise are given, and each would fix the noise. Pass one of them.")
        return self(*_paired(observation, self._vectors(noise, "noise", self.noise_size)), explore).cpu().numpy()

    def q(self, observations: ArrayLike, actions: ArrayLike, *, reduce: str | None = "mean") -> np.ndarray:
        """The discounted return of taking `actions` and then following the policy, in the user's reward units.

        Args:
            observations: [size], or [batch, size].
            actions: Likewise.
            reduce: `"mean"` over the critics gives [batch]; `None` gives each critic's, as [critics, batch].
        """
        if reduce not in ("mean", None):
            raise UserError(f"reduce cannot be {reduce!r}: it should be 'mean' or None.")
        values = self.values(*self._pairs(observations, actions))
        return (values.mean(0) if reduce else values).cpu().numpy()

    def action_gradient(self, observations: ArrayLike, actions: ArrayLike) -> np.ndarray:
        """The gradient of `q`, in reward units for each unit of the user's action. It has the shape of `actions`."""
        with torch.inference_mode(False):  # which forbids gradients, even of a function
            return self.value_gradient(*self._pairs(observations, actions)).cpu().numpy()

    def values(self, observation: Tensor, action: Tensor) -> Tensor:
        """`q(..., reduce=None)` on tensors, without checks."""
        algorithm, scaling = self.agent.algorithm, self.scaling
        if not isinstance(algorithm, ValueAlgorithm):
            raise UserError(
                f"A policy from algo={algorithm.name} has no critic. For values, train with algo=fql or algo=iql."
            )
        values = self.networks["critic"](scaling.observation_in(observation), scaling.action_in(action))
        return scaling.value_out(values, algorithm.discount)

    def value_gradient(self, observation: Tensor, action: Tensor) -> Tensor:
        """`action_gradient` on tensors, without checks. Rows are independent, so one pass serves them all."""
        return torch.func.grad(lambda action: self.values(observation, action).mean(0).sum())(action)

    def _pairs(self, observations: ArrayLike, actions: ArrayLike) -> tuple[Tensor, Tensor]:
        observation = self._vectors(observations, "observations", self.observation_size)
        return _paired(observation, self._vectors(actions, "actions", self.action_size))

    def _vectors(self, values: ArrayLike, name: str, size: int) -> Tensor:
        try:
            array = np.asarray(values, dtype=np.float32).copy()
        except (TypeError, ValueError) as error:
            raise UserError(f"The {name} are not an array of numbers. Pass [{size}] or [batch, {size}].") from error
        if array.shape[-1:] != (size,):
            raise UserError(f"The {name} have shape {array.shape}. This policy takes [{size}] or [batch, {size}].")
        if not np.isfinite(array).all():
            where = np.argwhere(~np.isfinite(array))[0].tolist()
            raise UserError(f"The {name} hold NaN or infinity at index {where}. Pass finite numbers.")
        return torch.from_numpy(array).to(self.scaling.action_low.device)


def _paired(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Both with the same rows, repeating one that is a single row."""
    try:
        rows = np.broadcast_shapes(first.shape[:-1], second.shape[:-1])
    except ValueError:
        shapes = f"{tuple(first.shape)} and {tuple(second.shape)}"
        raise UserError(f"The inputs have shapes {shapes}. Pass the same number of rows in both.") from None
    return first.expand(*rows, -1), second.expand(*rows, -1)
