"""Running a sweep's stacks through submitit, as one cluster job each."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fql_trainer.errors import UserError, first_line, missing_extra
from fql_trainer.sweep.local import run_here
from fql_trainer.sweep.plan import MOST_RUNS, describe, groups, load_tasks, plan, split
from fql_trainer.training.console import speaking
from fql_trainer.training.job import Job

log = logging.getLogger(__name__)


def run_on_cluster(jobs: Sequence[Job], folder: Path, cluster: str, parameters: Mapping[str, Any]) -> None:
    try:
        import submitit
    except ModuleNotFoundError:
        raise missing_extra("hydra/launcher=slurm", "slurm") from None
    if cluster not in ("slurm", "local"):
        raise UserError(f"hydra.launcher.cluster cannot be {cluster!r}: it should be slurm or local.")
    parameters = dict(parameters)
    requeues = {f"{cluster}_max_num_timeout": parameters.pop("max_num_timeout")}
    try:
        executor = submitit.AutoExecutor(folder, cluster=cluster, **requeues)
        executor.update_parameters(**{name: value for name, value in parameters.items() if value is not None})
    except (NameError, RuntimeError, ValueError, AssertionError) as error:
        raise UserError(
            f"submitit cannot be set up: {first_line(error)}. Check the keys under hydra.launcher, "
            "or try the sweep without Slurm with hydra.launcher.cluster=local."
        ) from error

    # Only a node knows its memory. If a stack is too large there, its job trains it in parts.
    stacks = [stack for group in groups(jobs) for stack in split(group, MOST_RUNS)]
    log.info(describe(stacks, [cluster] * len(stacks)))
    try:
        submitted = executor.map_array(OnNode(), stacks)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the jobs: {first_line(error)}. Check the keys under hydra.launcher.") from error
    log.info("Submitted %s. They go on if this command is stopped.", ", ".join(job.job_id for job in submitted))
    refusals = []
    for number, job in enumerate(submitted, 1):
        if job.exception() is None:
            log.info("Stack %d has ended.", number)
            refusals.append(job.result())
        else:
            log.warning("Stack %d failed: see %s.", number, job.paths.stderr)
    for refusal in filter(None, refusals):
        raise UserError(refusal)


class OnNode:
    def __call__(self, jobs: Sequence[Job]) -> str | None:
        """Returns what the user got wrong, if anything."""
        try:
            with speaking():
                run_here(plan(jobs, load_tasks(jobs)))
        except UserError as error:
            return str(error)
        return None

    def checkpoint(self, jobs: Sequence[Job]) -> Any:
        """submitit requeues only what has this method. The same jobs find their own checkpoints."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, jobs)
