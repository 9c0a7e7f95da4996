"""What an update reads anew at each step: a batch, its noise, Adam's coefficients and the schedules' factors."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fql_trainer.algorithms.base.algorithm import Algorithm
from fql_trainer.algorithms.base.batch import Noise
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.learner import adam, averaging
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.learner.staging import Staging
from fql_trainer.replay.prepared import Prepared
from fql_trainer.replay.sampler import Draw, OnDisk, Sampler, Source, Tensors
from fql_trainer.replay.shifts import Shift

#: Steps whose random numbers are drawn at once. Changing it changes every run's random numbers.
BLOCK = 100
#: In bytes. Kernels load an input fastest if its address is a multiple of this.
ALIGNMENT = 256
#: In bytes, for all sources of a stack.
MOST_PREPARED = 100e6


def sampler_for(algorithm: Algorithm, loss: Loss, like: Source, shift: Shift | None = None) -> Sampler:
    """A sampler whose batches hold what the loss reads, under the loss's keys."""
    keys = loss.tensor_keys
    return Sampler(
        like,
        algorithm.batch_spec(loss),
        keys=[*loss.in_keys, *loss.optional_keys],
        action_key=keys.action,
        noise={getattr(keys, name): noise.draw for name, noise in loss.noise.items()},
        noise_reads_actions=any(type(noise) is not Noise for noise in loss.noise.values()),
        shift=shift,
    )


class Feed:
    """Prepares the inputs of many steps at a time, and hands them out through tensors that never move.

    A run's random numbers for a block depend on its seed and the block's number alone: not on its neighbours
    in the stack, and not on anything that happens between updates.

    Attributes:
        steps_ahead: For how many steps the inputs are prepared at once: a whole block, or a part that fits in memory.
        batch: The current step's data and noise, by the loss's keys, each [sources, batch, ...].
        rates: Its `size.<phase>` and `eps.<phase>` for Adam, each [algorithms]. A phase whose targets do not
            follow at every step has `follow.<phase>` too, which is 1 or 0. A network that several phases move has
            its own `size.<phase>.<network>` and `eps.<phase>.<network>`. `keep` and `average` go with them for
            weight decay and for `algo.ema`. A scheduled scalar has `factor.<scalar>`.
        ahead: The entries of both, with a leading axis of the steps that are prepared.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        seeds: Sequence[int],
        sampler: Sampler,
        algorithms: Sequence[Algorithm],
        settings: LearnerSettings,
    ) -> None:
        self._sampler, self._algorithms, self._seeds = sampler, algorithms, seeds
        self._sources = _prepared_if_small(sources, sampler, settings.last_step * settings.batch_size)
        self._settings, device = settings, sources[0].device
        fitting = sampler.steps_that_fit(settings.batch_size, sources)
        self.steps_ahead = max(steps for steps in range(1, BLOCK + 1) if BLOCK % steps == 0 and steps <= fitting)
        batch, rates = sampler.sample(sources[0], settings.batch_size, seed=0), self._rates(0)
        examples = {key: value.expand(len(seeds), *value.shape) for key, value in batch.items()}
        examples |= {key: value[0] for key, value in rates.items()}
        # A step's inputs lie in one row of bytes, so that fetching them all is one copy.
        self._rows, self.ahead = _packed(examples, self.steps_ahead, device)
        self._row, current = _packed(examples, 1, device)
        self.batch, self.rates = ({key: current[key][0] for key in keys} for keys in (batch, rates))
        self._draws: list[Draw] = []
        #: The first of the steps that are prepared.
        self._first: int | None = None
        self._on_disk = {
            run: source for run, source in enumerate(sources) if isinstance(source, OnDisk) and source.on_disk
        }
        #: The first of those whose rows were last asked for from disk.
        self._fetched: int | None = None
        self._cursor = torch.zeros(1, dtype=torch.long, device=device)
        self._staging = Staging(device) if any(getattr(each, "on_host", False) for each in self._sources) else None

    def seek(self, step: int) -> None:
        """Make `step` the one that `take` gives next. Call it at every multiple of `steps_ahead`."""
        self._cursor.fill_(step % self.steps_ahead)
        if (first := step - step % self.steps_ahead) == self._first:
            return
        with self._staging.preparing() if self._staging else contextlib.nullcontext():
            if self._first is None or self._first // BLOCK != step // BLOCK:
                self._draws.clear()
                self._draws += [self._draw(run, step // BLOCK) for run in range(len(self._seeds))]
            self._fetch_ahead(first, self._draws)
            parts = (draw.part(first % BLOCK, self.steps_ahead) for draw in self._draws)
            batches: Iterable[Tensors] = map(self._sampler.gather, self._sources, parts)
            if self._staging:  # otherwise they are gathered one at a time, which takes less memory
                batches = list(batches)
            following = first + self.steps_ahead
            self._fetch_ahead(following, self._draws if following % BLOCK else None)
        for run, batch in enumerate(batches):
            for key, value in batch.items():
                self.ahead[key][:, run] = value
        if self._staging:
            self._staging.done_reading()
        for key, value in self._rates(first).items():
            self.ahead[key].copy_(value, non_blocking=True)
        self._first = first

    def take(self) -> None:
        """Move on by one step. The cursor lives on the device, so that a CUDA graph can hold this too."""
        torch.index_select(self._rows, 0, self._cursor, out=self._row)
        self._cursor.add_(1).remainder_(self.steps_ahead)

    def skip(self, steps: int) -> int:
        """Move on without a copy, for a reader of `ahead` on the CPU. Returns the first of those steps' rows."""
        first = int(self._cursor)
        self._cursor.fill_((first + steps) % self.steps_ahead)
        return first

    def _fetch_ahead(self, first: int, draws: Sequence[Draw] | None) -> None:
        """Data on disk is read while the updates before it run. A block that has no `draws` yet is drawn for this."""
        if first != self._fetched:
            for run, source in self._on_disk.items():
                draw = draws[run] if draws else self._draw(run, first // BLOCK)
                source.fetch_ahead(draw.part(first % BLOCK, self.steps_ahead).numbers, self._sampler.spec)
        self._fetched = first

    def _draw(self, run: int, block: int) -> Draw:
        entropy = int(np.random.SeedSequence([self._seeds[run], block]).generate_state(1, np.uint64)[0])
        return self._sampler.draw(self._sources[run], (BLOCK, self._settings.batch_size), entropy)

    def _rates(self, first: int) -> dict[Any, Tensor]:
        """As data, schedules stay out of the compiled code, and are worked out in double precision."""
        algorithm, phases = self._algorithms[0], self._algorithms[0].phases()
        block = first - first % BLOCK  # vectorised arithmetic may round by position, which must not depend on memory
        done = torch.arange(block, block + BLOCK, dtype=torch.float64)[:, None]
        lr = torch.tensor([member.lr for member in self._algorithms], dtype=torch.float64)
        factors = algorithm.scalar_factors(done.expand(BLOCK, len(lr)))
        lr = lr * factors.get("lr", 1.0)
        rates: dict[Any, Tensor] = {f"factor.{name}": factor.float() for name, factor in factors.items()}
        for index, phase in enumerate(phases):
            scheduled = lr * adam.schedule_factor(algorithm, phase, done, self._settings)
            for name, count in adam.step_counts(phases, index, done).items():
                size, eps = adam.coefficients(scheduled, count)
                rates |= {f"size.{name}": size.float(), f"eps.{name}": eps.float()}
                if algorithm.weight_decay:
                    rates[f"keep.{name}"] = (1 - scheduled * algorithm.weight_decay).float()
                if algorithm.ema:
                    rates[f"average.{name}"] = averaging.rate(algorithm.ema, count).expand_as(size).float()
            if phase.targets_every > 1:
                rates[f"follow.{index}"] = ((done + 1) % phase.targets_every == 0).expand_as(size).float()
        return {key: value[first - block :][: self.steps_ahead] for key, value in rates.items()}


def _prepared_if_small(sources: Sequence[Source], sampler: Sampler, draws: int) -> Sequence[Source]:
    distinct = {id(source): source for source in sources}
    if any(source.grows or len(source) > draws for source in sources):
        return sources
    if sum(map(sampler.bytes_of_all, distinct.values())) > MOST_PREPARED:
        return sources
    prepared = {key: Prepared(source, sampler.spec) for key, source in distinct.items()}
    return [prepared[id(source)] for source in sources]


def _packed(examples: dict[Any, Tensor], rows: int, device: torch.device) -> tuple[Tensor, dict[Any, Tensor]]:
    """One block of memory, and views of it that each hold `rows` tensors like one of the `examples`."""
    lengths = [example.numel() * example.itemsize for example in examples.values()]
    starts = [0, *itertools.accumulate(length + -length % ALIGNMENT for length in lengths)]
    memory = torch.zeros(rows, starts[-1], dtype=torch.uint8, device=device)
    views = {
        key: memory[:, start : start + length].view(example.dtype).view(rows, *example.shape)
        for (key, example), start, length in zip(examples.items(), starts, lengths, strict=False)
    }
    return memory.view(torch.int64), views
