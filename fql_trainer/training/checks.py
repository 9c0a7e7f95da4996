"""What a launch checks before anything is written: each job against its data, its simulator and its folder."""

import functools
import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from fql_trainer.data.task import Task, load_task
from fql_trainer.ope.learned.model import require_learnable
from fql_trainer.policy.storage import read_policy
from fql_trainer.preprocessing.fitting import reward_scale
from fql_trainer.runs.compatibility import require_same_task
from fql_trainer.runs.job import Job
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.stored_data import as_its_policy_describes, in_the_order_of
from fql_trainer.specs import NO_JOINTS
from fql_trainer.support.errors import UserError, missing_extra
from fql_trainer.training.console import each_message_once

log = logging.getLogger(__name__)


def checked_tasks(jobs: Sequence[Job]) -> dict[Path, Task]:
    """Each job's task, by its folder. Jobs that read the same data share one copy of it."""
    loaded: dict[str, Task] = {}
    # Several tasks may read one file.
    with each_message_once("fql_trainer.data.task"), each_message_once("fql_trainer.data.locate"):
        for job in jobs:
            if (key := _task_key(job)) not in loaded:
                if loaded:  # so that it is clear which runs any further warning is about
                    log.info(f"Reading the data for {job.setting or job.name}.")
                loaded[key] = job.load_task()
    return {job.folder: checked(job, loaded[_task_key(job)], SavedRun(job.folder)) for job in jobs}


def checked(job: Job, task: Task, saved: SavedRun) -> Task:
    """The job's `task`, as the policy describes it that is `saved` in its folder, or that it starts from."""
    load = functools.partial(load_task, env=job.settings.env, data=job.given.data, warn=False)
    task = as_its_policy_describes(saved, task, job.settings.dataset, load)
    if (source := job.settings.trainer.init_from) and task.dataset.spec.joints != NO_JOINTS and not saved.steps:
        task = in_the_order_of(read_policy(source)[0].spec, task, job.settings.dataset, load)
    _require_suitable(job, task)
    require_same_task(saved, task)
    return task


def _task_key(job: Job) -> str:
    scaling = {"normalize", "reward_scale", "reward_shift"}  # applied later, for each stack
    dataset = job.settings.dataset.model_dump_json(exclude=scaling)
    return f"{dataset} {job.settings.env.model_dump_json()} {job.without_data}"


def _require_suitable(job: Job, task: Task) -> None:
    data, settings, chunk = task.training, job.settings, job.agent.algorithm.chunk
    if job.agent.algorithm.needs_rewards:
        data.require_rewards()
    job.agent.require_fit(data.name, data.spec)
    if chunk > data.longest_stretch:
        raise UserError(
            f"algo.chunk={chunk} is longer than every episode of {data.name}, so no chunk would be whole. "
            f"Set it to {data.longest_stretch} or less."
        )
    if settings.eval.candidates or settings.eval.guidance:
        job.agent.critic_to_guide("eval.candidates and eval.guidance")
    if settings.eval.info and not (task.simulator and task.simulator.is_environment):
        raise UserError("eval.info reads a real simulator's info, and there is none. Name one, or leave it out.")
    if settings.logger.name == "tensorboard" and not find_spec("tensorboard"):
        raise missing_extra("logger=tensorboard", "tensorboard")
    if task.simulator and task.simulator.learned:
        require_learnable(task.dataset)
    if settings.trainer.online_steps and (task.simulator is None or task.simulator.is_environment):
        task.first_observation()
    reward_scale(data, settings.dataset)  # it refuses some data
