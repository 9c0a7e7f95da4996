"""From the folders of runs and sweeps back to their jobs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fql_trainer.config.compose import override
from fql_trainer.config.jobs import make_job
from fql_trainer.config.repeat import what_differs
from fql_trainer.config.text import unprefixed
from fql_trainer.runs.folder import RunFolder, find_runs, runs_under
from fql_trainer.runs.given import NOTHING, Given
from fql_trainer.runs.job import Job
from fql_trainer.support.errors import UserError
from fql_trainer.sweeps.listing import read_listing


def stored_job(folder: Path, config: dict[str, Any], overrides: Sequence[str], given: Given = NOTHING) -> Job:
    """The plugins that `config` names are not imported: a stored file never decides which code runs."""
    job = make_job(override(config | {"plugins": []}, overrides), folder, Path.cwd())
    summary = RunFolder(folder).read_summary()
    if any(word.startswith("dataset.path=") and word != "dataset.path=null" for word in map(unprefixed, overrides)):
        given = dataclasses.replace(given, data=None)
    elif summary and summary.dataset.comes_from("memory") and given.data is None and not job.settings.dataset.path:
        raise UserError(
            f"{folder} was trained on data in memory, which its folder does not hold. In Python, pass the Run itself, "
            "or that data as data=. On the command line, save the data and add dataset.path=FILE."
        )
    return dataclasses.replace(job, given=given)


def jobs_to_resume(named: Path, overrides: Sequence[str], given: Given) -> list[Job]:
    folder = named.resolve()
    if RunFolder(folder).config.is_file():
        return [stored_job(folder, RunFolder(folder).read_config(), overrides, given)]
    listing = read_listing(folder)
    configs = {path: entry["config"] for path, entry in listing.items()}
    for path in runs_under(folder) if listing else find_runs([named]):
        own = RunFolder(path).read_config()
        # A sweep that was stopped while it was being extended has runs that have not heard of that yet.
        for key in ("steps", "online_steps"):
            own["trainer"][key] = max(config["trainer"].get(key, 0) for config in (own, configs.get(path, own)))
        configs[path] = own
    if listing.keys() == configs.keys():
        settings = [entry["setting"] for entry in listing.values()]
    else:
        settings = what_differs(list(configs.values()))
    return [
        dataclasses.replace(stored_job(path, config, overrides, given), sweep=folder.name, setting=setting)
        for (path, config), setting in zip(configs.items(), settings, strict=True)
    ]
