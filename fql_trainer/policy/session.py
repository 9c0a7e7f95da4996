"""Acting step after step. Evaluation, backtests, the online phase, `record`, `act` and `decide` all do it this way."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fql_trainer.policy.acting import State
from fql_trainer.policy.batched import side_by_side
from fql_trainer.policy.supervisor import supervised_step

if TYPE_CHECKING:
    from fql_trainer.policy.policy import Policy

#: Gives standard normal noise of the shape that it is asked for.
NoiseSource = Callable[[tuple[int, ...]], np.ndarray]


def seeded_noise(seed: int | None) -> NoiseSource:
    draw: Any = np.random.default_rng(seed).standard_normal
    return functools.partial(draw, dtype=np.float32)  # unlike a lambda, it lets a policy be pickled


class Session:
    """Some systems, each in an episode of its own. It holds what `Policy.step` does not: state, noise and options.

    Args:
        policies: They are of one kind, and each steers an equal share of the rows, in their order.
        noise: By default, fresh random numbers.
        weights: As for `side_by_side`.
        options: As for `Policy.step`.
    """

    def __init__(
        self,
        policies: "Sequence[Policy]",
        noise: NoiseSource | None = None,
        weights: Mapping[str, Tensor] | None = None,
        **options: Any,
    ) -> None:
        self.policy, self.options = policies[0], options
        self._noise = noise or seeded_noise(None)
        self._step = self.policy.step if len(policies) == 1 and weights is None else side_by_side(policies, weights)
        self.state: State = {}
        #: For each row of the last step that had a fallback, its `Reason`.
        self.reasons = torch.zeros(0)

    @torch.no_grad()
    def __call__(
        self, observation: np.ndarray, mask: np.ndarray | None, fallback: np.ndarray | None = None
    ) -> np.ndarray:
        """The action for each row of a simulator's observations."""
        device, width = self.policy.device, self.policy.noise_size_for(self.options.get("candidates"))
        noise = self._noise((*observation.shape[:-1], width))
        seen, drawn = (torch.tensor(values, dtype=torch.float32, device=device) for values in (observation, noise))
        legal = None if mask is None else torch.tensor(mask, dtype=torch.bool, device=device)
        other = None if fallback is None else torch.tensor(fallback, dtype=torch.float32, device=device)
        return self.advance(seen, drawn, legal, other).cpu().numpy()

    def advance(
        self, observation: Tensor, noise: Tensor, mask: Tensor | None, fallback: Tensor | None = None
    ) -> Tensor:
        """A `fallback` is for a single policy. It has a vector for each row, even of a discrete action."""
        if fallback is None:
            action, self.state = self._step(observation, noise, self.state, mask, **self.options)
        else:
            parts = self.policy.scaling.by_name(observation)
            action, self.state, self.reasons = supervised_step(
                self.policy, parts, noise, self.state, mask, fallback, **self.options
            )
        return action

    def restart(self, row: int) -> None:
        """That system begins a new episode."""
        for value in self.state.values():
            value[row] = 0
