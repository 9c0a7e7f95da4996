"""From the `dataset` and `env` settings to the data to train on and the simulator to evaluate in."""

import logging
from dataclasses import dataclass
from pathlib import Path

from fql_trainer.data import cache, formats
from fql_trainer.data.actions import read_actions
from fql_trainer.data.dataset import Dataset, assemble
from fql_trainer.data.episodes import find_episodes
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.envs.settings import EnvSettings, Simulator
from fql_trainer.envs.spaces import read_spaces
from fql_trainer.errors import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    dataset: Dataset
    simulator: Simulator | None


def load_task(settings: DatasetSettings, env: EnvSettings) -> Task:
    name, path, notices = _locate(settings, env)
    rows = formats.read(path)
    simulator = env.simulator(rows.simulator)
    spaces = None if simulator is None else read_spaces(simulator)
    if simulator is not None and rows.simulator is not None and rows.simulator.id != simulator.id:
        rows.warnings.append(f"The data names {rows.simulator.id}, but evaluation uses {simulator.id}.")
    limit = None if spaces is None else spaces.max_episode_steps
    if limit is not None and settings.max_episode_steps is None and rows.ends is None:
        log.info("The data marks no timeouts, so episodes end at the simulator's limit of %d steps.", limit)
    actions = read_actions(name, rows, settings, spaces)
    dataset = assemble(name, rows, find_episodes(rows, settings.max_episode_steps, limit), actions)
    if spaces is not None:
        spaces.check_fit(name, dataset.sizes)
    for warning in dataset.warnings:
        log.warning(warning)
    dataset.warnings.extend(notices)
    return Task(dataset, simulator)


def _locate(settings: DatasetSettings, env: EnvSettings) -> tuple[str, Path, list[str]]:
    """The data's true name, where it lies, and what has been said about the choice."""
    if settings.path is not None:
        return settings.path, Path(settings.path), []
    if settings.id is not None:
        return settings.id, cache.fetch(settings.id), []
    simulator, notices = env.simulator(), []
    if env.dataset is not None and not settings.recorded:
        try:
            return env.dataset, cache.fetch(env.dataset), []
        except cache.UnavailableError as error:
            if env.behaviour is None:
                raise
            notices.append(
                f"{error.cause} TRAINING ON OTHER DATA INSTEAD, recorded from {env.behaviour.describe()}. "
                f"The results are not comparable with published ones. dataset.id={env.dataset} never falls back."
            )
            log.warning(notices[0])
    if simulator is None or env.behaviour is None:
        raise UserError(
            f"There is no data to train on: env={env.name} brings none. "
            "Give dataset.path=FILE or dataset.id=MINARI_ID, or a preset such as env=halfcheetah."
        )
    return *cache.recorded(simulator, env.behaviour), notices
