"""From a resolved config to a job with typed settings."""

import dataclasses
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fql_trainer.config.overrides import without
from fql_trainer.data.settings import is_a_label_file
from fql_trainer.runs.settings import RunSettings
from fql_trainer.support.plugins import import_plugins

if TYPE_CHECKING:
    from fql_trainer.runs.given import Given
    from fql_trainer.runs.job import Job


def make_job(
    config: dict[str, Any], folder: str | Path, launch_folder: str | Path, given: "Given | None" = None
) -> "Job":
    """Relative paths count from `launch_folder`, wherever the job itself runs."""
    settings = run_settings(config, Path(launch_folder))

    # Only now, since these take seconds to import.
    from fql_trainer.runs.given import NOTHING
    from fql_trainer.runs.job import Job

    return Job.of(settings, Path(launch_folder, folder).resolve(), given=given or NOTHING)


def in_sweep(job: "Job", sweep: Path, setting: str) -> "Job":
    details = " ".join(without(setting.split(), "algo", "mixer", "env"))
    return dataclasses.replace(job, sweep=sweep, setting=setting, details=details)


def setting_of(overrides: Sequence[str]) -> str:
    return " ".join(without(overrides, "seed", "hydra*"))


def run_settings(config: dict[str, Any], launch_folder: Path) -> RunSettings:
    settings = RunSettings.parse(config)
    import_plugins(settings.plugins, launch_folder)
    paths = {key: operator.attrgetter(key)(settings) for key in ("dataset.path", "dataset.cache", "trainer.init_from")}

    def from_the_launch(path: str | list[str]) -> str | list[str]:
        if isinstance(path, list):
            return [str(launch_folder / Path(each).expanduser()) for each in path]
        return str(launch_folder / Path(path).expanduser())

    absolute = {key: from_the_launch(path) for key, path in paths.items() if path is not None}

    def labels(success: Any) -> Any:
        if isinstance(success, list):
            return list(map(labels, success))
        return from_the_launch(success) if is_a_label_file(success) else success

    absolute["dataset.success"] = labels(settings.dataset.success)
    return settings.replace(absolute)
