"""Checking a dataset, and showing how it is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fql_trainer.api.arguments import Place, gather, naming_env, path_of, settings_with, working
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.describe import describe
from fql_trainer.data.task import load_task
from fql_trainer.envs.given import EnvOrFactory
from fql_trainer.ope.exploration import exploration_warnings, unexplained_shares
from fql_trainer.runs.settings import AlgoSettings
from fql_trainer.runs.summary import DataSummary
from fql_trainer.support.errors import UserError
from fql_trainer.support.files import FRAMES, write_output

KEYS = ("dataset.KEY=VALUE", "experiment=NAME", "mixer=NAME", "model.history=N", "model.history_actions=true")


@dataclass(frozen=True, eq=False)
class Inspection:
    """What `inspect` returns. It prints as the command does.

    Args:
        summary: The figures that `inspect --json` prints.
        warnings: What looks wrong, each with its remedy.
        episodes: A row for each episode, with its number of `transitions` and its `return`.
        frames: The picture of sample frames, if the data has cameras.
        text: How the data is read, in words.

    Example:
        >>> inspect([f"dataset.path={data_file}"]).episodes.shape
        (200, 2)
    """

    summary: dict[str, Any]
    warnings: list[str]
    episodes: pd.DataFrame
    frames: Path | None
    text: str

    def __repr__(self) -> str:
        return self.text


def inspect(
    overrides: Sequence[str] = (), data: Any = None, *, env: EnvOrFactory | None = None, frames: Place = FRAMES
) -> Inspection:
    """Read a dataset as training would, and say what was found and what looks wrong.

    Args:
        overrides: `dataset.path`, and any other `dataset` or `env` keys.
        data, env: As for `train`.
        frames: Where the sample frames of any cameras are drawn, as a PNG file.

    Example:
        >>> inspect([f"dataset.path={data_file}"]).summary["episodes"]
        200
    """
    with working(given := gather(data, env)):
        settings = settings_with(naming_env(overrides, given), *KEYS)
        task = load_task(settings.dataset, settings.env, data, warn=False)
        dataset, improves = task.dataset, _needs_rewards(settings.algo)
        if improves:
            dataset.require_rewards()
        unexplained = unexplained_shares(dataset, settings.dataset)
        if improves:
            dataset = replace(dataset, warnings=[*dataset.warnings, *exploration_warnings(unexplained)])
            task = replace(task, dataset=dataset)
        summary, text = DataSummary.of(task).as_json() | {"unexplained": unexplained}, describe(task, unexplained)
        if file := path_of(frames) if dataset.rows.cameras else None:
            from fql_trainer.data.sheet import sample_frames, unclaimed  # late: only cameras need Matplotlib

            if file.suffix.lower() != ".png" and file.is_file():
                raise UserError(f"{file} is no PNG file, so it is not replaced. End the name of the picture in .png.")
            file = unclaimed(file) if frames == FRAMES else file
            write_output(file, sample_frames(dataset))
            summary["frames"] = str(file)
            text += f"\n\nSample frames, as the policy will see them: {file}"
    return Inspection(summary, dataset.warnings, _episodes(dataset), file, text)


def _needs_rewards(algorithm: AlgoSettings) -> bool:
    if algorithm.name == "fql":  # the default, for which there is no need to spend seconds on importing TorchRL
        return True
    from fql_trainer.algorithms.base.algorithm import ALGORITHMS

    return ALGORITHMS.parse(algorithm.model_dump(), "algo").needs_rewards


def _episodes(dataset: Dataset) -> pd.DataFrame:
    lengths = np.bincount(dataset.episode_of_each, minlength=len(dataset.returns))
    returns = dataset.returns if dataset.rows.reward_origin else np.nan
    return pd.DataFrame({"transitions": lengths, "return": returns}).rename_axis("episode")
