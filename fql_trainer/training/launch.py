"""From jobs to finished runs: check everything, set the stack up, and train it."""

import contextlib
import functools
import logging
from collections.abc import Sequence

import torch

from fql_trainer.data.task import Task
from fql_trainer.runs.choice import prepare_to_train
from fql_trainer.runs.compatibility import read_compatible, require_same_task, with_stored_intervals
from fql_trainer.runs.folder import RunFolder
from fql_trainer.runs.job import Job
from fql_trainer.runs.record import RunRecord
from fql_trainer.runs.resume import Start, decide_start, stack_id
from fql_trainer.runs.run import Run
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.stored_data import is_read_anew
from fql_trainer.runs.summary import Summary
from fql_trainer.support.device import free_memory, model_of, pick_device, threads_for
from fql_trainer.support.errors import DivergedError, UnfinishedError, first_line
from fql_trainer.support.files import disk_faults
from fql_trainer.support.plurals import amount
from fql_trainer.support.signals import Signals
from fql_trainer.training.checks import checked
from fql_trainer.training.console import Transcript, logging_to_console
from fql_trainer.training.room import require_room
from fql_trainer.training.stack import Stack
from fql_trainer.training.trainer import Trainer

log = logging.getLogger(__name__)


def train_alone(job: Job) -> Run:
    """Any end but a finished run is an error."""
    (run,) = train_stack([job])
    if run.status == "diverged":
        raise DivergedError(f"The run in {run.path} diverged.")
    if run.status != "finished":
        raise UnfinishedError(f"The run in {run.path} is saved, but did not finish. {run.error or ''}")
    return run.for_the_user(job.given)


def train_stack(
    jobs: Sequence[Job], device: torch.device | None = None, task: Task | None = None, bar: bool = True
) -> list[SavedRun]:
    """Train jobs that differ only in seed and `PerRun` settings as one update, or go on where their folders stand.

    A sweep has already chosen the `device` and checked the `task`. Stacks side by side cannot share a `bar`.
    """
    settings = jobs[0].settings
    transcript = Transcript()
    then = f"{jobs[0].how_to_resume}. Its earlier checkpoints are whole"
    with logging_to_console(transcript), Signals() as signals, disk_faults(then), contextlib.ExitStack() as held:
        # Whatever the user can get wrong is found here, before a file is written or anything compiles.
        for job in jobs:
            held.enter_context(RunFolder(job.folder).locked())
        saved = [read_compatible(job) for job in jobs]
        jobs = [with_stored_intervals(job, run) for job, run in zip(jobs, saved, strict=True)]
        device = device or pick_device(settings.device)
        if device.type == "cuda":
            torch.cuda.set_device(device)  # a CUDA graph replays on the current device
        if task:
            for warning in task.dataset.warnings:
                log.warning(warning, extra={"quiet": True})  # the console had it when the data was loaded
        else:
            task = checked(jobs[0], jobs[0].load_task(), saved[0])
            require_room(jobs, task.dataset.spec, free_memory(device))
        for run in saved:  # another launch may have written there before they were locked
            require_same_task(run, task)
        _describe(task, jobs[0])
        for run in saved:
            if is_read_anew(run, task.dataset):
                log.warning(
                    f"An earlier release misread the data of {run.path}. Any further training uses the corrected "
                    "transitions. For a policy that has never seen the others, train in a new folder."
                )
        if start := decide_start(saved, settings.trainer.last_step):
            for job in jobs:
                prepare_to_train(job.folder, with_its_sweep=job.sweep == job.folder.parent)
            stack = Stack(jobs, start, task, device)
            for run, job in zip(saved, jobs, strict=True):
                run.folder.write_settings(job.settings)
            transcript.write_to([run.folder.log for run in saved])
            _train(stack, start, task, signals, bar)
    return [SavedRun(job.folder) for job in jobs]


def _train(stack: Stack, start: Start, task: Task, signals: Signals, bar: bool) -> None:
    learner, jobs = stack.learner, stack.jobs
    summary_for = functools.partial(
        Summary.at_start,
        task,
        device=str(learner.device),
        hardware=model_of(learner.device),
        runs=len(jobs),
        stack_id=stack_id(jobs),
        acceleration=learner.acceleration,
        masked=stack.masked,
    )
    records: dict[int, RunRecord] = {}
    failure = None
    try:
        for run, saved in start.runs.items():
            record = RunRecord(jobs[run], stack.policy(run), saved, summary_for(jobs[run].settings.seed))
            record.begin(start.step)
            records[run] = record
            records[run].log_message(logging.INFO, f"Run folder: {jobs[run].folder}")
        with threads_for(learner.flops):
            stack.warm_up()
            for record in records.values():
                record.note_acceleration(learner.acceleration)
            Trainer(stack, records, signals, bar).run()
    except Exception as error:
        log.exception("Training failed.", extra={"quiet": True})  # the caller shows it on the console
        failure = first_line(error)
        raise
    finally:
        with signals.deferred():
            for record in records.values():
                if record.running:
                    record.end("interrupted", failure)
            try:
                signals.pass_on()  # a cluster's job is requeued before anything waits for the network
            finally:
                RunRecord.close_all(records.values())


def _describe(task: Task, job: Job) -> None:
    data = task.dataset
    rewards = data.rows.rewards[data.index]
    earned = f"mean return {data.returns.mean():,.1f}, rewards {rewards.min():.3g} to {rewards.max():.3g}"
    log.info(
        f"Data: {data.name}, {len(data):,} transitions in {amount(len(data.returns), 'episode')} "
        f"({amount(data.terminations, 'terminal step')}), "
        f"{earned if data.rows.reward_origin else 'no rewards'}; {data.spec}"
    )
    for member in task.members():
        log.info(f"  {member['name']}: {member['transitions']:,} transitions, {member['share']:.1%} of a batch")
    if job.agent.reads_state(data.spec) and not data.spec.state_size:
        log.info("The data has no global state, so the mixer reads the agents' joined observations.")
    if task.validation:
        log.info(f"Validation holds out {amount(len(task.validation.returns), 'episode')}.")
    log.info("Simulator: %s", task.simulator.id if task.simulator else "none, so there is no evaluation")
    if task.simulator and task.simulator.caveat:
        log.info(task.simulator.caveat)
    if note := job.agent.algorithm.schedule_note(job.settings.trainer.last_step):
        log.info(note)
