"""From jobs to finished runs: check everything, set the stack up, and train it."""

import dataclasses
import logging
import time
from collections.abc import Sequence

import torch

from fql_trainer.data.replay import Replay
from fql_trainer.data.scaling import Scaling
from fql_trainer.data.task import Task, load_task
from fql_trainer.device import pick_device
from fql_trainer.errors import first_line
from fql_trainer.learner.acceleration import threads_for
from fql_trainer.learner.learner import Learner
from fql_trainer.training.console import Transcript, duration, speaking
from fql_trainer.training.folder import RunFolder
from fql_trainer.training.job import Job, Run
from fql_trainer.training.record import RunRecord
from fql_trainer.training.signals import interruptible
from fql_trainer.training.trainer import Trainer

log = logging.getLogger(__name__)

LONG_RUN_SECONDS = 2 * 3_600


def train_stack(
    jobs: Sequence[Job], device: torch.device | None = None, task: Task | None = None, bar: bool = True
) -> list[Run]:
    """Train jobs that differ only in seed and `PerRun` settings, as one update.

    A sweep has already chosen the `device` and loaded the `task`. Stacks side by side cannot share a `bar`.
    """
    settings = jobs[0].settings
    folders = [RunFolder(job.folder) for job in jobs]
    transcript = Transcript()
    with speaking(transcript), interruptible():
        # Whatever the user can get wrong is found here, before a file is written or anything compiles.
        for folder in folders:
            folder.require_unused()
        device = device or pick_device(settings.device)
        if device.type == "cuda":
            torch.cuda.set_device(device)  # a CUDA graph replays on the current device
        for warning in task.dataset.warnings if task else ():
            log.warning(warning, extra={"quiet": True})  # the console had it when the data was loaded
        task = task or load_task(settings.dataset, settings.env, jobs[0].data)
        jobs[0].agent.require_fit(task.dataset.name, task.dataset.sizes)
        _describe(task, jobs[0])
        scaling = Scaling.fit(task.training, settings.dataset)
        replay = Replay(task.training, scaling, device)
        validation = replay.part(task.validation) if task.validation else None
        learner = Learner([job.agent for job in jobs], [job.settings.seed for job in jobs], replay, settings.trainer)

        for folder, job in zip(folders, jobs, strict=True):
            folder.create(job.config)
        transcript.write_to([folder.log for folder in folders])
        facts = {
            "device": str(device),
            "stacked_runs": len(jobs),
            "dataset": task.summary(),
            "simulator": task.simulator and task.simulator.model_dump(),
        }
        records: list[RunRecord] = []
        try:
            for job in jobs:
                records.append(RunRecord(job, facts))
                records[-1].say(logging.INFO, f"Run folder: {job.folder}")
            with threads_for(learner.graphs.values()):
                _warm_up(learner, settings.trainer.steps)
                for record in records:
                    record.summary["acceleration"] = dataclasses.asdict(learner.acceleration)
                Trainer(learner, records, scaling, task.simulator, validation, bar).run()
        except Exception as error:
            log.exception("Training failed.", extra={"quiet": True})  # the caller shows it on the console
            for record in records:
                if record.running:
                    record.summary["error"] = first_line(error)
            raise
        finally:
            for record in records:
                if record.running:
                    record.end("interrupted")
    return [record.result() for record in records]


def _describe(task: Task, job: Job) -> None:
    data = task.dataset
    rewards = data.rows.rewards[data.index]
    log.info(
        f"Data: {data.name}, {len(data):,} transitions in {len(data.returns):,} episodes "
        f"({data.terminations:,} terminated), mean return {data.returns.mean():,.1f}, "
        f"rewards {rewards.min():.3g} to {rewards.max():.3g}; {data.sizes}"
    )
    if job.agent.reads_state(data.sizes) and not data.sizes.state_size:
        log.info("The data has no global state, so the mixer reads the agents' joined observations.")
    if task.validation:
        log.info(f"{len(task.validation.returns):,} episodes are held out for validation.")
    log.info("Simulator: %s", task.simulator.id if task.simulator else "none, so there is no evaluation")


def _warm_up(learner: Learner, steps: int) -> None:
    if learner.device.type == "cpu":
        seconds = steps * _seconds_an_update(learner)
        if seconds > LONG_RUN_SECONDS:
            log.warning(
                f"On this CPU, {steps:,} updates will take up to about {duration(seconds)}. "
                "For a result in minutes add experiment=quickstart; for the full run use a GPU."
            )
    if learner.acceleration.compile:
        log.info("Compiling the update. The first time, this takes a minute or two.")
    learner.accelerate()
    log.info(f"Training for {steps:,} updates on {learner.device}: {learner.acceleration}")


def _seconds_an_update(learner: Learner) -> float:
    times = []
    with learner.rehearsal():
        for _ in range(3):
            began = time.perf_counter()
            learner.advance(1)
            times.append(time.perf_counter() - began)
    return min(times)
