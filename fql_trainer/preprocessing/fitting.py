"""Fitting a preprocessor to a dataset."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fql_trainer.data.column import spans
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.relative import relative_places
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.preprocessing.coverage import FEWEST_ROWS, Coverage
from fql_trainer.preprocessing.features import THUMBNAIL, Features
from fql_trainer.preprocessing.offsets import Offsets
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.preprocessing.pretrained import Pretrained, PretrainedSettings
from fql_trainer.preprocessing.ranges import Ranges
from fql_trainer.specs import NO_HISTORY, History
from fql_trainer.support.errors import UserError

#: The coverage is fitted to at most this many steps, and this many numbers.
MOST_ROWS, MOST_NUMBERS = 20_000, 2**22
#: Every fifth of this many stretches is held out. Single rows would be too much like their neighbours.
STRETCHES = 50


def fit_preprocessor(
    dataset: Dataset,
    settings: DatasetSettings,
    history: History = NO_HISTORY,
    encoder: Features | None = None,
    chunk: int = 1,
) -> Preprocessor:
    spec = dataset.spec.with_history(history).with_features(encoder.projections[0].shape[-1] if encoder else 0)
    spec = replace(spec, relative=relative_places(settings, spec))
    offsets = Offsets.fitted(dataset, spec, chunk) if spec.relative else None
    fitted, observed = Preprocessor(spec, encoder, offsets), dataset.rows.current
    if settings.normalize and spec.observation.size:
        fitted.observation_mean, fitted.observation_std = _moments(observed["observation"], dataset.index)
        if history.steps > 1:
            fitted.change_std = _usual_change(dataset, fitted.observation_std)
        if dataset.spec.state_size:
            fitted.state_mean, fitted.state_std = _moments(observed["state"], dataset.index)
    scale = reward_scale(dataset, settings)
    size = _usual_reward(dataset, scale, settings.reward_shift) if settings.normalize_rewards else 1.0
    fitted.reward_scale.fill_(scale / size)
    fitted.reward_shift.fill_(settings.reward_shift / size)
    fitted.endless.fill_(not dataset.episodes.terminated.any())
    return fitted


def fit_pretrained(dataset: Dataset, settings: object, device: torch.device) -> Features | None:
    """None unless the data has cameras, and the encoder's `settings` are those of a pretrained one."""
    if not (dataset.rows.cameras and isinstance(settings, PretrainedSettings)):
        return None
    backbone = Pretrained.from_pretrained(settings)
    return Features.fitted(dataset.rows.cameras, backbone, settings.grid, settings.features, device)


def fit_thumbnails(dataset: Dataset) -> Features | None:
    """For the small fits that belong to no run, which could not afford to train an encoder."""
    cameras = dataset.rows.cameras
    return Features.fitted(cameras, None, *THUMBNAIL, torch.device("cpu")) if cameras else None


def add_coverage(dataset: Dataset, preprocessor: Preprocessor) -> None:
    """Teaches the preprocessor which steps are unfamiliar, if this kind of data allows that."""
    preprocessor.coverage = _fit_coverage(dataset, preprocessor)
    preprocessor.ranges = Ranges.fitted(dataset) if preprocessor.coverage else None


def _fit_coverage(dataset: Dataset, preprocessor: Preprocessor) -> Coverage | None:
    spec = dataset.spec.for_networks()
    if spec.team or dataset.rows.cameras or len(dataset) < FEWEST_ROWS:
        return None
    count = min(MOST_ROWS, max(FEWEST_ROWS, MOST_NUMBERS // (spec.observation.size + spec.action.size)))
    numbers = np.random.default_rng(0).choice(len(dataset), min(count, len(dataset)), replace=False)
    rows = dataset.index[numbers]
    observations, actions = (
        torch.from_numpy(values[rows]) for values in (dataset.rows.observations, dataset.actions.values)
    )
    order = torch.from_numpy(numbers.argsort().argsort())
    return Coverage.fitted(preprocessor.step_in(observations, actions), is_held_out(order, len(order)))


def is_held_out(numbers: Tensor, count: int) -> Tensor:
    """Whether those of `count` transitions belong to the fifth that a quick fit is checked on."""
    return numbers * min(STRETCHES, count) // count % 5 == 2


def _moments(values: np.ndarray, index: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each column's mean and deviation over the rows in `index`, and over a team's agents, who share a network."""
    width = values.shape[-1]
    parts = list(spans(len(index), values[0].size))
    count = len(index) * values[0].size // width
    mean = sum(values[index[part]].reshape(-1, width).sum(0, np.float64) for part in parts) / count
    std = np.sqrt(sum(np.square(values[index[part]].reshape(-1, width) - mean).sum(0) for part in parts) / count)
    # A column that varies by no more than its rounding is constant, and must not be blown up.
    constant = std <= np.maximum(np.finfo(np.float32).eps * np.abs(mean), 1e-12)
    return torch.tensor(mean).float(), torch.tensor(np.where(constant, np.maximum(1, 1e-5 * np.abs(mean)), std)).float()


def _usual_change(dataset: Dataset, deviation: Tensor) -> Tensor:
    """Each column's root mean square change in a step. A column that hardly ever changes keeps its `deviation`."""
    values, index = dataset.rows.observations, dataset.index[dataset.has_next_row[dataset.index]]
    squares = np.zeros(values.shape[-1])
    for part in spans(len(index), values[0].size):
        squares += (
            np.square(values[index[part] + 1] - values[index[part]], dtype=float).reshape(-1, len(squares)).sum(0)
        )
    change = torch.tensor(np.sqrt(squares / max(1, len(index) * dataset.spec.agents))).float()
    return torch.where(change > 1e-4 * deviation, change, deviation)


def _usual_reward(dataset: Dataset, scale: float, shift: float) -> float:
    """The rewards' root mean square. Their standard deviation would make values huge where they hardly vary."""
    rewards = scale * dataset.rows.rewards[dataset.index].astype(np.float64) + shift
    return float(np.sqrt(np.square(rewards).mean())) or 1.0


def reward_scale(dataset: Dataset, settings: DatasetSettings) -> float:
    if settings.reward_scale != "return_range":
        return settings.reward_scale
    # IQL's locomotion recipe sets the best and the worst episode 1000 apart.
    spread = float(np.ptp(dataset.returns))
    if spread <= 1e-6 * np.abs(dataset.returns).max():
        raise UserError(
            f"dataset.reward_scale=return_range needs episodes with different returns, but all of {dataset.name}'s "
            f"are {dataset.returns[0]:g}. Give a number, such as dataset.reward_scale=1."
        )
    return 1000 / spread
