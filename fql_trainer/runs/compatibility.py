"""Whether a folder holds the very run that a job describes, so that the job can go on with it."""

import dataclasses
import json
from typing import Any

from fql_trainer.algorithms.base.algorithm import ALGORITHMS
from fql_trainer.data.settings import is_a_label_file
from fql_trainer.data.task import Task
from fql_trainer.envs.probe import differ
from fql_trainer.models.encoders import parse_encoder
from fql_trainer.runs.job import Job
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.settings import FREE_KEYS, RunSettings, is_free
from fql_trainer.runs.stored_data import require_same_data
from fql_trainer.support.errors import UserError
from fql_trainer.support.schema import flatten

ELSEWHERE = "choose another hydra.run.dir (hydra.sweep.dir for a sweep)"


def read_compatible(job: Job) -> SavedRun:
    """What the job's folder holds, which may be nothing. A run with other settings is refused."""
    saved = SavedRun(job.folder)
    folder, checkpoints = saved.folder, saved.checkpoints
    if not folder.config.exists():
        files = [folder.summary, folder.metrics.path, folder.curves, folder.log, checkpoints.policy]
        files += map(checkpoints.path, saved.steps)
        for file in files:
            if file.exists():
                raise UserError(
                    f"{job.folder} already holds {file.name}, but no config.yaml to resume it by. "
                    f"Move it, or {ELSEWHERE}."
                )
        return saved
    _ = saved.summary  # this refuses a newer format first, whose settings this release might not know
    _require_same_settings(job, saved)
    _require_steps_left(job, saved)
    return saved


def with_stored_intervals(job: Job, saved: SavedRun) -> Job:
    """A run that has begun keeps any interval for which `auto` now stands."""
    if not saved.folder.config.exists():
        return job
    now, before = job.settings, saved.settings
    log_every = before.trainer.log_every if now.trainer.log_every == "auto" else now.trainer.log_every
    every = before.eval.every if now.eval.every == "auto" else now.eval.every
    return dataclasses.replace(job, settings=now.replace({"trainer.log_every": log_every, "eval.every": every}))


def require_same_task(saved: SavedRun, task: Task) -> None:
    require_same_data(saved, task.dataset)
    if (before := saved.summary) is None or before.simulator_probe is None:
        return
    if differ(before.simulator_probe, task.probe) or (task.probe and before.time_limit != task.time_limit):
        raise UserError(
            f"{saved.path} already holds a run that was evaluated in another environment: the same seed and actions "
            f"give another episode in this one. Pass the same env=, or {ELSEWHERE}. To play the stored policy in this "
            "environment, use evaluate."
        )


def _require_same_settings(job: Job, saved: SavedRun) -> None:
    before, now = _comparable(saved.settings), _comparable(with_stored_intervals(job, saved).settings)
    for flat in (before, now):  # a table of labels may have moved, and the data's fingerprint covers its content
        entries = success if isinstance(success := flat.get("dataset.success"), list) else [success]
        if any(map(is_a_label_file, entries)):
            flat["dataset.success"] = ["a table" if is_a_label_file(entry) else entry for entry in entries]
    changed = [key for key in before | now if before.get(key) != now.get(key) and not is_free(key)]
    # Another algorithm, simulator or size brings many other differences with it.
    changed = [key for key in changed if key.endswith((".name", ".kind")) or key == "model.hidden"] or changed
    if changed:
        named = [f"{key} is {json.dumps(before.get(key))} there and {json.dumps(now.get(key))} here" for key in changed]
        raise UserError(
            f"{job.folder} already holds a run with other settings: {'; '.join(named[:5])}. To resume it, change only "
            f"{', '.join(FREE_KEYS)}. For a new run, {ELSEWHERE}; trainer.init_from=RUN starts it from these weights."
        )


def _comparable(settings: RunSettings) -> dict[str, Any]:
    """By dotted keys. A key that an earlier release did not have gets its default."""
    algorithm = ALGORITHMS.parse(settings.algo.model_dump(), "algo")
    defaults = {"algo": algorithm.model_dump()}
    if "encoder" not in algorithm.roles:
        defaults["model.encoder"] = parse_encoder(settings.model.networks.get("encoder")).model_dump()
    return dict(flatten(settings.replace(defaults).model_dump()))


def _require_steps_left(job: Job, saved: SavedRun) -> None:
    if not (step := max(saved.steps, default=0)):
        return
    now, before = job.settings.trainer, saved.settings.trainer
    if now.steps != before.steps and step > before.steps:
        raise UserError(
            f"The run in {job.folder} went online at step {before.steps:,}, so trainer.steps cannot change any more. "
            "A higher trainer.online_steps extends it."
        )
    # It evaluates at the end of each phase, which a run that has passed that step cannot make up for.
    for key, end, earlier in (("steps", now.steps, before.steps), ("online_steps", now.last_step, before.last_step)):
        if end != earlier and end <= step:
            raise UserError(
                f"The run in {job.folder} is already at step {step:,}, so trainer.{key}={getattr(now, key)} would "
                f"not extend it. Give a higher number, or {ELSEWHERE}."
            )
