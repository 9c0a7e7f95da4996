"""`sweep.json`: the jobs of a sweep, so that `resume` also finds those that never began."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fql_trainer.runs.settings import StoredSettings
from fql_trainer.support.errors import UserError, first_line
from fql_trainer.support.files import write_output
from fql_trainer.support.schema import Count, Settings

if TYPE_CHECKING:
    from fql_trainer.runs.job import Job

LISTING, FORMAT = "sweep.json", 1


class Entry(Settings):
    setting: str
    config: StoredSettings


class _Notes(Settings):
    launcher: dict[str, Any] | None = None
    tune: dict[Literal["fit_steps"], Count | None] | None = None


class _Listing(Settings):
    format: int
    notes: _Notes
    jobs: dict[str, Entry]


def write_listing(folder: Path, jobs: Sequence["Job"], notes: Mapping[str, Any]) -> None:
    """Jobs that are listed already stay: a sweeper may launch its jobs in several batches."""
    entries = read_listing(folder) | {job.folder: Entry(setting=job.setting, config=job.settings) for job in jobs}
    jobs_by_name = {os.path.relpath(path, folder): entry.model_dump() for path, entry in entries.items()}
    listing = {"format": FORMAT, "notes": dict(notes), "jobs": jobs_by_name}
    write_output(folder / LISTING, json.dumps(listing).encode())


def read_listing(folder: Path) -> dict[Path, Entry]:
    """Each job, by its folder."""
    return _read(folder)[1]


def read_notes(folder: Path) -> dict[str, Any]:
    """What the command that launched the sweep needs to go on with it."""
    return _read(folder)[0]


def _read(folder: Path) -> tuple[dict[str, Any], dict[Path, Entry]]:
    file = folder / LISTING
    if not file.exists():
        return {}, {}
    try:
        listing = json.loads(file.read_bytes())
        if int(listing["format"]) == FORMAT:
            jobs = _Listing.parse(listing).jobs
            return listing["notes"], {(folder / name).resolve(): entry for name, entry in jobs.items()}
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise UserError(
            f"{file} is damaged, or is not a list of a sweep's jobs ({first_line(error)}). Move it away; `resume` then "
            "finds the runs that have begun."
        ) from None
    raise UserError(f"{file} has format {listing['format']}, and this release reads {FORMAT}. Upgrade fql_trainer.")
