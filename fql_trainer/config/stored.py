"""From the folders of runs and sweeps back to their jobs."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fql_trainer.config.compose import values_of
from fql_trainer.config.jobs import in_sweep, make_job
from fql_trainer.config.overrides import LAUNCHER_KEYS, with_key_renamed, without
from fql_trainer.config.repeat import what_differs
from fql_trainer.runs.folder import RunFolder, find_runs, runs_under
from fql_trainer.runs.given import NOTHING, Given
from fql_trainer.runs.job import Job
from fql_trainer.runs.settings import FREE_KEYS, RunSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.schema import with_values
from fql_trainer.sweeps.listing import read_listing


def stored_job(folder: Path, settings: RunSettings, changes: Mapping[str, Any], given: Given = NOTHING) -> Job:
    """The plugins that `settings` name are not imported: a stored file never decides which code runs."""
    job = make_job(with_values(settings.model_dump(), {"plugins": [], **changes}), folder, Path.cwd())
    summary = RunFolder(folder).read_summary()
    if changes.get("dataset.path") is not None:
        given = dataclasses.replace(given, data=None)
    elif summary and summary.dataset.comes_from("memory") and given.data is None and not job.settings.dataset.path:
        raise UserError(
            f"{folder} was trained on data in memory, which its folder does not hold. In Python, pass the Run itself, "
            "or that data as data=. On the command line, save the data and add dataset.path=FILE."
        )
    return dataclasses.replace(job, given=given)


def jobs_to_resume(named: Path, overrides: Sequence[str], given: Given) -> list[Job]:
    folder, changes = named.resolve(), _changes(overrides, named)
    if RunFolder(folder).config.is_file():
        return [stored_job(folder, RunFolder(folder).read_settings(), changes, given)]
    listing = read_listing(folder)
    runs = {path: entry.config for path, entry in listing.items()}
    for path in runs_under(folder) if listing else find_runs([named]):
        stored = RunFolder(path).read_settings()
        # A sweep that was stopped while it was being extended has runs that have not heard of that yet.
        both = stored.trainer, runs.get(path, stored).trainer
        steps = {f"trainer.{key}": max(getattr(trainer, key) for trainer in both) for key in ("steps", "online_steps")}
        runs[path] = stored.replace(steps)
    listed = listing.keys() == runs.keys()
    labels = [entry.setting for entry in listing.values()] if listed else what_differs([*runs.values()])
    return [
        in_sweep(stored_job(path, settings, changes, given), folder, label)
        for (path, settings), label in zip(runs.items(), labels, strict=True)
    ]


def _changes(overrides: Sequence[str], folder: Path) -> dict[str, Any]:
    words = with_key_renamed(without(overrides, *LAUNCHER_KEYS), "logger", "logger.name")
    if fixed := without(words, *FREE_KEYS, "dataset.success"):  # a table of labels may have moved
        raise UserError(
            f"A run that is resumed cannot take {fixed[0]}: only {', '.join(FREE_KEYS)} may change. For other "
            f"settings, start a new run from its weights with trainer.init_from={shlex.quote(str(folder))}."
        )
    return values_of(words)
