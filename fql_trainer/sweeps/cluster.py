"""Running a sweep's stacks through submitit, as one cluster job each."""

import functools
import logging
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fql_trainer.policy.storage import POLICY_FILE
from fql_trainer.runs.job import Job
from fql_trainer.runs.saved import SavedRun
from fql_trainer.support.errors import Interrupted, UnfinishedError, UserError, first_line, missing_extra
from fql_trainer.sweeps.local import run_here
from fql_trainer.sweeps.plan import MOST_RUNS, describe, groups, plan, split
from fql_trainer.training.checks import checked_tasks
from fql_trainer.training.console import logging_to_console

log = logging.getLogger(__name__)

#: How long before its time limit a job is told to stop. A short job gets a third of its time.
SECONDS_OF_WARNING = 300
#: By default, Slurm kills a cancelled job 30 seconds after its SIGTERM.
SECONDS_AFTER_SIGTERM = 40

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    """`settings` are the keys under `hydra.launcher`."""

    settings: Mapping[str, Any]

    def train(self, jobs: Sequence[Job], folder: Path) -> None:
        if not all(job.portable for job in jobs):
            raise UserError(
                "A cluster's nodes cannot get data=, env=, callbacks or a notebook's classes. Save the data and add "
                "dataset.path, move the code into a module and add plugins=[MODULE], or train on this machine."
            )
        # Only a node knows its memory. If a stack is too large there, its job trains it in parts.
        stacks = [stack for group in groups(jobs) for stack in split(group, MOST_RUNS) if not all(map(_done, stack))]
        if stacks:
            log.info(describe(stacks, [self.settings["cluster"]] * len(stacks)))
            self.run([functools.partial(_train_on_node, stack) for stack in stacks], folder, "Stack")

    def run(self, functions: Sequence[Callable[[], T]], folder: Path, noun: str) -> list[T | None]:
        """Each function as one job. Returns their results, with None for a job that failed."""
        executor = self._executor(folder / "submitit")
        from submitit.core.utils import FailedJobError

        try:
            submitted = executor.map_array(OnNode(), functions)
        except FailedJobError as error:
            raise UserError(
                f"Slurm refused the jobs: {first_line(error)}. Check the keys under hydra.launcher."
            ) from error
        log.info("Submitted %s. They go on if this command is stopped.", ", ".join(job.job_id for job in submitted))
        results = []
        for number, job in enumerate(submitted, 1):
            if failed := job.exception() is not None:
                log.warning("%s %d failed: see %s.", noun, number, job.paths.stderr)
            else:
                log.info("%s %d has ended.", noun, number)
            results.append(None if failed else job.result())
        if refusals := [result for result in results if isinstance(result, UserError | UnfinishedError)]:
            raise refusals[0]
        return results

    def _executor(self, folder: Path) -> Any:
        try:
            import submitit
        except ModuleNotFoundError:
            raise missing_extra("hydra/launcher=slurm", "slurm") from None
        parameters = {name: value for name, value in self.settings.items() if value is not None}
        if (cluster := parameters.pop("cluster", None)) not in ("slurm", "local"):
            raise UserError(f"hydra.launcher.cluster cannot be {cluster!r}: it should be slurm or local.")
        requeues = {f"{cluster}_max_num_timeout": parameters.pop("max_num_timeout", 0)}
        try:
            executor = submitit.AutoExecutor(folder, cluster=cluster, **requeues)
            warning = min(SECONDS_OF_WARNING, 20 * int(parameters.get("timeout_min", 5)))
            executor.update_parameters(**{"slurm_signal_delay_s": warning} | parameters)
        except (NameError, RuntimeError, ValueError, AssertionError) as error:
            raise UserError(
                f"submitit cannot be set up: {first_line(error)}. Check the keys under hydra.launcher, "
                "or try the sweep without Slurm with hydra.launcher.cluster=local."
            ) from error
        return executor


def _done(job: Job) -> bool:
    return SavedRun(job.folder).finished_at(job.settings.trainer.last_step) and (job.folder / POLICY_FILE).exists()


def _train_on_node(jobs: Sequence[Job]) -> None:
    run_here(plan(jobs, checked_tasks(jobs)))


class OnNode:
    def __call__(self, function: Callable[[], T]) -> T | UserError | UnfinishedError:
        """An error that is meant for the user is returned, so that the waiting command can show it."""
        try:
            with logging_to_console():
                return outlasting_sigterm(function)
        except (UserError, UnfinishedError) as error:
            return error

    def checkpoint(self, function: Callable[[], Any]) -> Any:
        """submitit requeues only what has this method. The same jobs find their own checkpoints."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, function)


def outlasting_sigterm(train: Callable[[], T]) -> T:
    """Within submitit's job, `train` goes on from its checkpoints if nothing follows a SIGTERM.

    Slurm sends SIGTERM both to preempt a job and to cancel it, so that signal alone must not requeue. After a
    preemption comes SIGUSR2, on which submitit requeues the job and exits. After a cancellation comes SIGKILL.
    """
    while True:
        try:
            return train()
        except Interrupted as stop:
            if stop.signal_number != signal.SIGTERM or "SUBMITIT_FOLDER" not in os.environ:
                raise
        time.sleep(SECONDS_AFTER_SIGTERM)
