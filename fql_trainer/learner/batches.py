"""Batches and noise, drawn for a block of steps at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from tensordict import NestedKey
from torch import Tensor
from torchrl.data import ReplayBuffer

from fql_trainer.algorithms.loss import Loss

#: Steps in a block. Changing it changes every run's random numbers.
BLOCK = 100


class Batches:
    """Fixed tensors [BLOCK, runs, batch, ...] that the update reads, refilled in place from the replay buffer.

    A run's part of a block depends on its seed and the block's number alone: not on its neighbours
    in the stack, and not on anything that happens between updates.
    """

    def __init__(self, replay: ReplayBuffer, loss: Loss, seeds: Sequence[int], batch_size: int) -> None:
        self._replay, self._loss, self._seeds, self._batch_size = replay, loss, seeds, batch_size
        self.device: torch.device = replay[:1].device
        self.tensors = {
            key: value.new_zeros(BLOCK, len(seeds), *value.shape[1:]) for key, value in self._draw(0, 0).items()
        }

    def fill(self, number: int) -> None:
        for run, seed in enumerate(self._seeds):
            for key, value in self._draw(seed, number).items():
                self.tensors[key][:, run] = value

    def _draw(self, seed: int, number: int) -> dict[NestedKey, Tensor]:
        generator = torch.Generator(self.device)
        generator.manual_seed(int(np.random.SeedSequence([seed, number]).generate_state(1, np.uint64)[0]))
        rows = torch.randint(len(self._replay), (BLOCK, self._batch_size), generator=generator, device=self.device)
        transitions = self._replay.storage.get(rows)
        keys = self._loss.tensor_keys
        block = {key: transitions[key] for key in self._loss.in_keys}
        for name, noise in self._loss.noise.items():
            block[getattr(keys, name)] = noise.draw(transitions[keys.action], generator)
        return block
