"""What an update reads anew at each step: a batch, its noise, and Adam's coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fql_trainer.algorithms.algorithm import Algorithm
from fql_trainer.algorithms.loss import Loss
from fql_trainer.data.replay import Source
from fql_trainer.learner import adam
from fql_trainer.learner.settings import LearnerSettings

#: Steps whose inputs are made at once. Changing it changes every run's random numbers.
BLOCK = 100


def draw(replay: Source, loss: Loss, algorithm: Algorithm, shape: tuple[int, ...], seed: int) -> dict[Any, Tensor]:
    """Random transitions and their noise, by the loss's keys."""
    generator, keys = torch.Generator(replay.device).manual_seed(seed), loss.tensor_keys
    rows = torch.randint(len(replay), shape, generator=generator, device=replay.device)
    for steps in algorithm.steps_in_a_row(loss.networks):  # they run on into the next episode: nothing is padded
        rows = (rows[..., None] + torch.arange(steps, device=replay.device)) % len(replay)
    transitions = replay.read(rows, algorithm.window, "next_action" in loss.inputs, algorithm.action_steps)
    batch = dict(transitions.select(*loss.in_keys, *loss.optional_keys, strict=False).items(True, True))
    for name, noise in loss.noise.items():
        batch[getattr(keys, name)] = noise.draw(transitions[keys.action], generator)
    return batch


class Feed:
    """Makes the inputs of `BLOCK` steps at a time, and hands them out through tensors that never move.

    A run's part of a block depends on its seed and the block's number alone: not on its neighbours
    in the stack, and not on anything that happens between updates.

    Attributes:
        batch: The current step's data and noise, by the loss's keys, each [runs, batch, ...].
        rates: Its `size.<phase>` and `eps.<phase>` for Adam, each [runs]. A phase whose targets do not
            follow at every step has `follow.<phase>` too, which is 1 or 0.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        loss: Loss,
        algorithms: Sequence[Algorithm],
        seeds: Sequence[int],
        settings: LearnerSettings,
    ) -> None:
        self._sources, self._loss, self._algorithms, self._seeds = sources, loss, algorithms, seeds
        self._settings = settings
        self._device = sources[0].device
        self.batch = {key: value.new_zeros(len(seeds), *value.shape[1:]) for key, value in self._draw(0, 0).items()}
        self.rates = {key: torch.zeros(len(seeds), device=self._device) for key in self._rates(0)}
        self._current = self.batch | self.rates
        self._block = {key: value.new_zeros(BLOCK, *value.shape) for key, value in self._current.items()}
        self._filled: int | None = None
        self._cursor = torch.zeros(1, dtype=torch.long, device=self._device)

    def seek(self, step: int) -> None:
        """Make `step` the one that `take` gives next. Call it whenever a block is used up."""
        number, row = divmod(step, BLOCK)
        self._cursor.fill_(row)
        if number == self._filled:
            return
        for run in range(len(self._seeds)):
            for key, value in self._draw(run, number).items():
                self._block[key][:, run] = value
        for key, value in self._rates(number).items():
            self._block[key].copy_(value, non_blocking=True)
        self._filled = number

    def take(self) -> None:
        """Move on by one step. The cursor lives on the device, so that a CUDA graph can hold this too."""
        for key, value in self._current.items():
            torch.index_select(self._block[key], 0, self._cursor, out=value[None])
        self._cursor.add_(1).remainder_(BLOCK)

    def _draw(self, run: int, number: int) -> dict[Any, Tensor]:
        entropy = int(np.random.SeedSequence([self._seeds[run], number]).generate_state(1, np.uint64)[0])
        return draw(self._sources[run], self._loss, self._algorithms[0], (BLOCK, self._settings.batch_size), entropy)

    def _rates(self, number: int) -> dict[Any, Tensor]:
        """As data, schedules stay out of the compiled code, and are worked out in double precision."""
        first = self._algorithms[0]
        done = torch.arange(number * BLOCK, (number + 1) * BLOCK, dtype=torch.float64)[:, None]
        lr = torch.tensor([algorithm.lr for algorithm in self._algorithms], dtype=torch.float64)
        scheduled = lr * adam.schedule_factor(first.lr_schedule, done, self._settings)
        rates: dict[Any, Tensor] = {}
        for index, phase in enumerate(first.phases()):
            count = ((done + 1) // phase.every).clamp(min=1)
            size, eps = adam.coefficients(scheduled if phase.scheduled else lr, count)
            rates |= {f"size.{index}": size.float(), f"eps.{index}": eps.float()}
            if phase.targets_every > 1:
                rates[f"follow.{index}"] = ((done + 1) % phase.targets_every == 0).expand_as(size).float()
        return rates
