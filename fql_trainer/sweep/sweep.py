"""A sweep from its jobs to its table."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fql_trainer.errors import UserError
from fql_trainer.sweep.cluster import run_on_cluster
from fql_trainer.sweep.local import run_here
from fql_trainer.sweep.table import results_table
from fql_trainer.training.console import speaking
from fql_trainer.training.folder import RunFolder
from fql_trainer.training.job import Job, Run

log = logging.getLogger(__name__)


def run_sweep(jobs: Sequence[Job], folder: Path, cluster: str | None, parameters: Mapping[str, Any]) -> list[Run]:
    """Train every job. The results are read from the runs' folders, wherever they were trained."""
    for path, count in Counter(job.folder for job in jobs).items():
        if count > 1:
            raise UserError(f"{count} jobs would share {path}. Let hydra.sweep.subdir tell them apart.")
        RunFolder(path).require_unused()
    try:
        with speaking():
            log.info("Sweep folder: %s", folder)
            if cluster is None:
                run_here(jobs)
            else:
                run_on_cluster(jobs, folder / "submitit", cluster, parameters)
    finally:  # what has finished is shown even if the rest was stopped
        runs = [Run(job.folder, RunFolder(job.folder).read_summary()) for job in jobs]
        if any("step" in run.summary for run in runs):
            print(f"\n{results_table(jobs, runs)}\n\nThe runs are in {folder}")
    return runs
