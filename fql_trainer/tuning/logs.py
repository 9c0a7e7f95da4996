"""The logs that a trained run is judged on: its own data, or a newer log of the same system."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fql_trainer.config.stored import stored_job
from fql_trainer.data.actions import Actions
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.task import Task, load_task
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.envs.spaces import Spaces, read_spaces
from fql_trainer.policy.compatibility import require_same_spec
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import load_policy
from fql_trainer.runs.folder import RunFolder
from fql_trainer.runs.given import Given
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.settings import RunSettings
from fql_trainer.runs.stored_data import as_its_policy_describes
from fql_trainer.runs.summary import Summary
from fql_trainer.specs import ObservationSpec, TaskSpec
from fql_trainer.support.errors import NoSimulatorError, UserError

#: These describe the data that a run was trained on, and not the system.
OF_THE_OLD_LOG: dict[str, Any] = {
    **{f"dataset.{key}": None for key in ("path", "id", "weights", "keep", "columns.dither", "columns.propensity")},
    **{"dataset.validation": 0, "dataset.unconfounded": False},
}


def _without_given_labels(settings: RunSettings) -> dict[str, Any]:
    """Labels from outside the data belong to the old episodes. Another log has a column `success`, or needs its own."""
    dataset = settings.dataset
    return {"dataset.success": "success"} if dataset.success and not dataset.success_column else {}


def newer_log(run: Path, policy: Policy, changes: Mapping[str, Any], data: Any) -> tuple[Dataset, DatasetSettings]:
    """The log that `data` or the `changes` name. It is read with the run's keys, and in the terms of its policy."""
    if data is None and not (changes.get("dataset.path") or changes.get("dataset.id")):
        raise UserError("No log is named. Add dataset.path=FILE, or pass data= in Python.")
    action = policy.spec.action
    kind = {
        "dataset.max_change": None,
        "dataset.relative_actions": False,
        "dataset.actions": "discrete" if action.discrete else "mixed" if action.levels else "continuous",
    }
    stored = RunFolder(run).read_settings()
    changes = {"device": "auto", **OF_THE_OLD_LOG, **_without_given_labels(stored), **kind, **changes}
    settings = stored_job(run, stored, changes, Given(data)).settings
    spaces_of = functools.partial(_remembered_spaces, policy, RunFolder(run).read_summary())
    task = load_task(settings.dataset, settings.env, data, False, spaces_of, policy.spec.joints, like=policy.spec)
    dataset = task.dataset
    if dataset.spec.action.stored_size == action.stored_size and list(dataset.spec.action.keys) in (
        [],
        list(action.keys),
    ):
        dataset = replace(dataset, actions=Actions(dataset.actions.values, action))  # it may lack some of their values
    require_same_spec(str(run), policy.spec, dataset.spec)
    return dataset, settings.dataset


def own_log(run: Path, data: Any) -> tuple[Task, RunSettings]:
    """All of the data that the run was trained on, even if it kept only the best episodes."""
    settings = RunFolder(run).read_settings()
    whole = settings.replace({"dataset.keep": None}) if isinstance(settings.dataset.keep, float) else settings
    return read_data(run, whole, {}, data, None, warn=False)


def read_data(
    run: Path, settings: RunSettings, changes: Mapping[str, Any], data: Any, other_data: Any, warn: bool = True
) -> tuple[Task, RunSettings]:
    """The run's own, which is `data` if that was in memory. `other_data`, or what the `changes` name, replaces it."""
    replaced = other_data is not None or "dataset.path" in changes or "dataset.id" in changes
    unset = {key: value for key, value in OF_THE_OLD_LOG.items() if replaced and key != "dataset.keep"}
    unset |= _without_given_labels(settings) if replaced else {}
    in_memory = other_data if replaced else data
    job = stored_job(run, settings, {"device": "auto", **unset, **changes}, Given(in_memory))
    if job.without_data:
        raise UserError(f"{run} learnt online, with no dataset. Use `evaluate`, or add dataset.path=FILE.")
    try:
        spaces_of = functools.partial(_remembered_spaces, load_policy(run), RunFolder(run).read_summary())
        load = functools.partial(load_task, env=job.settings.env, data=in_memory, warn=warn, spaces_of=spaces_of)
        task = as_its_policy_describes(SavedRun(run), load(job.settings.dataset), job.settings.dataset, load)
    except NoSimulatorError as error:
        raise UserError(
            f"{error.cause} This data is made with it: add plugins=[MODULE], or name a copy with dataset.path=FILE."
        ) from error
    task.dataset.require_rewards()
    return task, job.settings


def _remembered_spaces(policy: Policy, summary: Summary | None, simulator: SimulatorSpec) -> Spaces:
    """What the simulator said about the data when the run was trained. It need not exist on this machine."""
    if summary and "time_limit" in summary.model_fields_set:
        limit = summary.time_limit
    elif (limit := simulator.max_episode_steps) is None:  # an earlier release's run
        with contextlib.suppress(UserError):
            limit = read_spaces(simulator).max_episode_steps
    observation = policy.spec.observation
    unnamed = replace(ObservationSpec.of(observation.size, special=observation.special), images=observation.images)
    return Spaces(simulator.id, TaskSpec(unnamed, policy.spec.action, policy.spec.agents), limit)
