"""A sweep from its jobs to its table."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fql_trainer.runs.compatibility import read_compatible, with_stored_intervals
from fql_trainer.runs.folder import RunFolder
from fql_trainer.runs.job import Job
from fql_trainer.runs.saved import SavedRun
from fql_trainer.support.errors import UnfinishedError, UserError
from fql_trainer.sweeps.cluster import Cluster
from fql_trainer.sweeps.listing import write_listing
from fql_trainer.sweeps.local import run_here
from fql_trainer.sweeps.plan import plan
from fql_trainer.sweeps.table import results_table
from fql_trainer.training.checks import checked_tasks
from fql_trainer.training.console import logging_to_console
from fql_trainer.training.room import require_room

log = logging.getLogger(__name__)


def run_sweep(
    jobs: Sequence[Job],
    folder: Path,
    cluster: Cluster | None = None,
    notes: Mapping[str, Any] | None = None,
) -> list[SavedRun]:
    """Train every job, or go on with it. The results are read from the runs' folders, wherever they were trained."""
    for path, count in Counter(job.folder for job in jobs).items():
        if count > 1:
            raise UserError(f"{count} jobs would share {path}. Let hydra.sweep.subdir tell them apart.")
    jobs = [_checked_against_its_folder(job) for job in jobs]
    with logging_to_console():
        log.info("Sweep folder: %s", folder)
        # Also for a cluster: its nodes often have no network, and a queue is a slow way to find a typo.
        tasks = checked_tasks(jobs)
        stacks = plan(jobs, tasks) if cluster is None else []
        if cluster:
            for job in jobs:
                require_room([job], tasks[job.folder].dataset.spec, None)
    write_listing(folder, jobs, {**(notes or {}), "launcher": dict(cluster.settings) if cluster else {}})
    try:
        with logging_to_console():
            if cluster is None:
                run_here(stacks)
            else:
                tasks.clear()
                cluster.train(jobs, folder)
    finally:  # what has finished is shown even if the rest was stopped
        runs = [SavedRun(job.folder) for job in jobs]
        if any(run.summary for run in runs):
            print(f"\n{results_table(jobs, runs)}\n\nThe runs are in {folder}")
    return runs


def shortfall(runs: Sequence[SavedRun]) -> UnfinishedError | None:
    unfinished = [run for run in runs if run.status != "finished"]
    if not unfinished:
        return None
    cause = f" {unfinished[0].error}" if unfinished[0].error else ""
    return UnfinishedError(
        f"{len(unfinished)} of {len(runs)} runs did not finish, such as {unfinished[0].path}.{cause}"
    )


def _checked_against_its_folder(job: Job) -> Job:
    with RunFolder(job.folder).locked():
        return with_stored_intervals(job, read_compatible(job))
