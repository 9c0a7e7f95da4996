"""The value of policies, estimated from logged data alone. Every fit of a critic is one run of a stack."""

import functools
import gc
import logging
import math
import zlib
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.signal
import scipy.stats
import torch
from torch import Tensor

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.algorithms.fqe import FQE
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.extras import PROPENSITY
from fql_trainer.data.rows import of_the_team
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.learner.memory import USABLE_MEMORY, bytes_per_run
from fql_trainer.models.critics import CriticSettings
from fql_trainer.ope.fits import BATCH_SIZE, Reporter, advance, fitting
from fql_trainer.ope.fitted_q.counterfactual import Counterfactual, joint_spec
from fql_trainer.ope.fitted_q.doubly_robust import DoublyRobust
from fql_trainer.policy.policy import Policy
from fql_trainer.preprocessing.fitting import fit_preprocessor, fit_thumbnails
from fql_trainer.replay.replay import Replay
from fql_trainer.specs import NO_HISTORY, History, TaskSpec
from fql_trainer.support.device import free_memory

log = logging.getLogger(__name__)

CRITIC = CriticSettings(name="ensemble", hidden=[64, 64], activation="relu", layer_norm=True, init="torch", count=1)
LEARNING_RATE, TAU = 3e-3, 0.2
#: A target that follows at the rate τ looks one step further ahead every 1/τ updates. Let it see this many horizons.
HORIZONS = 8
FEWEST_STEPS, MOST_STEPS = 2_000, 100_000
COVERAGE = 0.95
#: An estimate has settled if, over the last third of its fit, it moved by less than this share of the values' spread.
SETTLED = 0.1
#: Its own check needs this many episodes, and may miss their return by this share of the values' spread.
FEWEST_EPISODES, AGREES = 10, 0.25
#: A stack of fits stays within both on a CPU, where a larger one is no faster.
MOST_FITS_ON_A_CPU, MOST_BYTES_ON_A_CPU = 64, 300e6


class Candidate(NamedTuple):
    """A policy to evaluate. It is loaded only when its turn comes, since hundreds would not fit in memory."""

    load: Callable[[], Policy]
    chunk: int
    history: History = NO_HISTORY
    #: Tells its weights from any other's.
    name: str = ""


@dataclass(frozen=True)
class Estimate:
    """The discounted return from the logged episodes' first observations, in the user's reward units."""

    estimate: float
    low: float
    high: float
    stray: float
    settled: bool
    fits: tuple[float, ...]
    #: Only a log with propensities gives one.
    doubly_robust: DoublyRobust | None = None

    def surely_above(self, other: "Estimate") -> bool:
        """Fit i used the same bootstrap resample for both estimates, so most of their sampling noise cancels."""
        differences = np.subtract(self.fits, other.fits)
        return bool(differences.mean() > _reach(differences))


def _reach(fits: np.ndarray) -> float:
    """Half an interval's width. The fits are bootstrap replicates, so their deviation is the standard error itself."""
    return float(scipy.stats.t.ppf((1 + COVERAGE) / 2, len(fits) - 1) * fits.std(ddof=1))


def default_steps(discount: float) -> int:
    return int(np.clip(round(HORIZONS / (TAU * max(1 - discount, 1e-9)), -2), FEWEST_STEPS, MOST_STEPS))


def estimate_values(
    candidates: Sequence[Candidate],
    dataset: Dataset,
    settings: DatasetSettings,
    device: torch.device,
    *,
    discount: float,
    steps: int,
    fits: int,
    known: MutableMapping[str, Estimate],
    reporter: Reporter,
) -> list[Estimate]:
    """The logged behaviour's estimate, and then each policy's. Fit i has the same seed for all of them.

    Those that are `known` are not fitted again, and the others are added there as soon as their stack has finished.
    """
    plain = settings.for_a_fit()
    histories = [NO_HISTORY, *(candidate.history for candidate in candidates)]
    # A policy's value depends on all that it sees, so every critic sees the longest history.
    longest = History(max(history.steps for history in histories), any(history.actions for history in histories))
    names = ["logged", *(candidate.name or str(number) for number, candidate in enumerate(candidates))]
    chances = dataset.rows.extras.get(PROPENSITY)
    data = dataset.fingerprint + (f"-{zlib.crc32(chances.numbers.tobytes())}" if chances else "")
    keys = [f"{name} {data} {discount} {steps} {fits} {longest}" for name in names]
    if missing := [
        (key, candidate)
        for key, candidate in dict(zip(keys, [None, *candidates], strict=True)).items()
        if key not in known
    ]:
        log.info(f"Fitted Q evaluation: training {len(missing) * fits} critics for {steps:,} updates on {device}.")
        replay, algorithm = (
            Replay(dataset, fit_preprocessor(dataset, plain, longest, fit_thumbnails(dataset)), device),
            _algorithm(dataset, discount),
        )
        chunks, done = [candidate.chunk if candidate else 1 for _, candidate in missing], 0
        with reporter(steps, len(missing) * fits) as report:
            for chunk, numbers in _stacks(chunks, algorithm, len(dataset), replay.spec, fits, device):
                stack_keys, subjects = zip(*(missing[number] for number in numbers), strict=True)
                stack = [
                    Counterfactual(dataset, replay, candidate and candidate.load().to(device)) for candidate in subjects
                ]

                def progress(step: int, before: int = done, count: int = len(numbers)) -> None:
                    report((before * steps + count * step) // len(missing))

                found = _fit(algorithm.model_copy(update={"chunk": chunk}), stack, steps, fits, progress)
                for key, estimate in zip(stack_keys, found, strict=True):
                    known[key] = estimate
                done += len(numbers)
                del stack
                gc.collect()  # a learner holds cycles, and must be gone before the next is built
    return [known[key] for key in keys]


def why_not_trusted(logged: Estimate, dataset: Dataset, discount: float) -> str | None:
    """Its own check: the estimate of the logged behaviour must agree with the returns that the log itself has."""
    starts = np.unique(dataset.episode_of_each, return_index=True)[1]
    if len(starts) < FEWEST_EPISODES:
        return f"it averages over the first steps of episodes, and the data has fewer than {FEWEST_EPISODES} episodes"
    if not logged.settled:
        return "its estimate for the logged behaviour has not converged"
    values = _logged_values(dataset, discount)
    if abs(logged.estimate - (true := values[starts].mean())) > AGREES * values.std() + (logged.high - logged.low) / 2:
        return (
            f"it estimates the value of the logged behaviour at {logged.estimate:,.4g}, where the log has {true:,.4g}"
        )
    return None


def _stacks(
    chunks: Sequence[int], algorithm: FQE, transitions: int, task: TaskSpec, fits: int, device: torch.device
) -> list[tuple[int, list[int]]]:
    """Each stack's chunk length and the numbers of its policies. Stacks of even size share their compiled code."""
    stacks, spec, room = [], joint_spec(task), USABLE_MEMORY * free_memory(device)
    for chunk in dict.fromkeys(chunks):  # chunks of another length need a critic of another shape
        agent = Agent(algorithm.model_copy(update={"chunk": chunk}), {"critic": CRITIC})
        next_actions = transitions * (8 + 4 * chunk * spec.action.size)
        size = fits * bytes_per_run(agent, spec, BATCH_SIZE) + next_actions
        most = room / size
        if device.type == "cpu":
            most = min(most, MOST_BYTES_ON_A_CPU / size, MOST_FITS_ON_A_CPU / fits)
        numbers = [number for number, length in enumerate(chunks) if length == chunk]
        parts = np.array_split(numbers, math.ceil(len(numbers) / max(1, int(most))))
        stacks += [(chunk, part.tolist()) for part in parts]
    return stacks


def _fit(
    algorithm: FQE, subjects: Sequence[Counterfactual], steps: int, fits: int, on_progress: Callable[[int], None]
) -> list[Estimate]:
    sources = [subject.resampled(seed) for subject in subjects for seed in range(fits)]
    agent = Agent(algorithm, {"critic": CRITIC})
    networks = agent.networks(sources[0].spec, seed=0).to(sources[0].device)

    @torch.no_grad()
    def q(runs: Sequence[Mapping[str, Tensor]], observation: Tensor, action: Tensor) -> Tensor:
        """The mean of the critics that have those weights."""
        values = []
        for weights in runs:
            networks.load_state_dict({name: weights[name] for name in networks.state_dict()})
            values.append(algorithm.value(networks["critic"](observation, action)))
        return torch.stack(values).mean(0)

    def start_value(weights: Mapping[str, Tensor], source: Counterfactual) -> float:
        observation, action, weight = source.starts()
        return float(q([weights], observation, action) @ weight / weight.sum())

    values = []
    with fitting(agent, [*range(fits)] * len(subjects), [*sources], steps) as learner:
        for stop in (steps * 2 // 3, steps):
            advance(learner, stop, on_progress)
            values.append(
                np.reshape([start_value(learner.of_run(run), source) for run, source in enumerate(sources)], (-1, fits))
            )
        runs = [learner.of_run(run) for run in range(len(sources))]
        corrected = [
            subject.doubly_robust(functools.partial(q, runs[number * fits :][:fits]), algorithm.discount)
            for number, subject in enumerate(subjects)
        ]
    return [
        replace(_summarised(earlier, final, subject.stray, algorithm, steps), doubly_robust=robust)
        for earlier, final, subject, robust in zip(*values, subjects, corrected, strict=True)
    ]


def _summarised(earlier: np.ndarray, final: np.ndarray, stray: float, algorithm: FQE, steps: int) -> Estimate:
    mean, reach = float(final.mean()), _reach(final)
    long_enough = steps >= default_steps(algorithm.discount) / 2  # one that has barely begun hardly moves either
    settled = bool(long_enough and abs(mean - earlier.mean()) <= max(reach, SETTLED * algorithm.spread))
    low, high = min(mean, max(mean - reach, algorithm.lowest)), max(mean, min(mean + reach, algorithm.highest))
    return Estimate(mean, low, high, stray, settled, tuple(final.tolist()))


def _outcomes(dataset: Dataset, discount: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Each transition's reward and termination, and the number of steps that the discount looks ahead."""
    rewards = dataset.rows.rewards[dataset.index].reshape(len(dataset), -1).mean(1, dtype=np.float64)
    horizon = 1 / (1 - discount) if discount < 1 else np.bincount(dataset.episode_of_each).max()
    return rewards, of_the_team(dataset.episodes.terminated)[dataset.index], float(horizon)


def _logged_values(dataset: Dataset, discount: float) -> np.ndarray:
    rewards, terminated, horizon = _outcomes(dataset, discount)
    tail = rewards.mean() * min(horizon, 1 / max(terminated.mean(), 1e-12))
    return _returns_to_go(rewards, terminated, dataset.last[dataset.index], discount, tail)


def _algorithm(dataset: Dataset, discount: float) -> FQE:
    (rewards, terminated, horizon), values = _outcomes(dataset, discount), _logged_values(dataset, discount)
    bounds = [rewards.min() * horizon, rewards.max() * horizon]
    if terminated.any():  # an episode may end after any one reward
        bounds += [rewards.min(), rewards.max()]
    return FQE(
        name="fqe",
        lr=LEARNING_RATE,
        lr_schedule="cosine",
        max_grad_norm=None,
        discount=discount,
        tau=TAU,
        td_steps=1,
        centre=values.mean(),
        spread=max(values.std(), rewards.std(), 1e-6 * abs(values.mean()), 1e-12),
        lowest=min(bounds),
        highest=max(bounds),
    )


def _returns_to_go(
    rewards: np.ndarray, terminated: np.ndarray, last: np.ndarray, discount: float, tail: float
) -> np.ndarray:
    """The logged discounted return from each transition on. `tail` stands for what a cut-off episode had to come.

    >>> _returns_to_go(np.ones(3), np.array([0, 1, 0], bool), np.array([0, 1, 1], bool), 0.5, 10).tolist()
    [1.5, 1.0, 6.0]
    """
    endless = np.append(scipy.signal.lfilter([1], [1, -discount], rewards[::-1])[::-1], 0)
    numbers, ends = np.arange(len(rewards)), np.flatnonzero(last | terminated)
    end = ends[np.searchsorted(ends, numbers)]
    return endless[:-1] + discount ** (end + 1 - numbers) * (np.where(terminated[end], 0, tail) - endless[end + 1])
