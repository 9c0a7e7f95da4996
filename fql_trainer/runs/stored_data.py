"""The data of a stored run: reading it as the run's policy describes it, and telling whether it is still the same."""

import math
import shlex
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.names import switches_off_or_on
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.task import Task
from fql_trainer.policy.storage import read_origin, read_spec
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.summary import Summary
from fql_trainer.specs import Clock, TaskSpec
from fql_trainer.support.errors import UserError


def as_its_policy_describes(saved: SavedRun, task: Task, settings: DatasetSettings, load: Callable[..., Task]) -> Task:
    """`task`, unless today's rules give the run's files other columns than its policy has. Then they are read again."""
    summary = saved.summary
    if not (summary and saved.checkpoints.policy.exists()) or summary.dataset.fingerprint == task.dataset.fingerprint:
        return task
    stored = read_spec(saved.checkpoints.policy)
    if not (changes := _changes_for(stored, task.dataset, settings)):
        return in_the_order_of(stored, task, settings, load)
    try:
        return load(settings.model_copy(update=changes), joints=stored.joints)
    except UserError:  # the data lacks the policy's columns, so it is other data
        return task


def in_the_order_of(policy: TaskSpec, task: Task, settings: DatasetSettings, load: Callable[..., Task]) -> Task:
    """`task`, or its data read again if that has the policy's joints in another order."""
    pairs = zip(astuple(policy.joints), astuple(task.dataset.spec.joints), strict=True)
    if any(stored != found and sorted(stored) == sorted(found) for stored, found in pairs):
        return load(settings, joints=policy.joints)
    return task


def _changes_for(stored: TaskSpec, dataset: Dataset, settings: DatasetSettings) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    observation, now = stored.observation, dataset.spec
    if now.tasks and not stored.tasks:  # its release blended the tasks
        return {"columns": settings.columns.model_copy(update={"task": []})}
    if observation.names != now.observation.names:
        clocks = {part.name for part in observation.parts if isinstance(part, Clock)}
        # A single column has no name in a policy that sees no camera beside it.
        names = [name for name in observation.names or now.observation.keys if name not in clocks]
        prefix = now.observation.prefix or ""
        changes["columns"] = settings.columns.model_copy(update={"observation": [prefix + name for name in names]})
    labelled = [part for part in now.action.levels.values() if part.labels and not switches_off_or_on(part.labels)]
    if stored.action.continuous_only and (labelled or now.action.labels):
        changes["actions"] = "continuous"
    if stored.agents > now.agents:
        changes["second_axis"] = "agents"
    return changes


def require_same_data(saved: SavedRun, dataset: Dataset) -> None:
    if saved.summary:
        name, fingerprint = saved.summary.dataset.name, saved.summary.dataset.fingerprint
    elif saved.checkpoints.policy.exists():
        origin = read_origin(saved.checkpoints.policy)
        name, fingerprint = origin.dataset, origin.fingerprint
    else:
        return
    if fingerprint != dataset.fingerprint and not is_read_anew(saved, dataset):
        raise UserError(
            f"The data has changed: the run in {saved.path} was trained on {name} with the fingerprint "
            f"{fingerprint}, and {dataset.name} now has {dataset.fingerprint}. Point dataset.path at the "
            f"original, or train on the new data in another folder, with "
            f"trainer.init_from={shlex.quote(str(saved.path))}."
        )


def is_read_anew(saved: SavedRun, dataset: Dataset) -> bool:
    """Whether the run's own files now give other transitions, because a misreading has been corrected."""
    if (summary := saved.summary) is None or summary.dataset.fingerprint == dataset.fingerprint:
        return False
    if "files_digest" in summary.model_fields_set:
        return summary.files_digest is not None and summary.files_digest == dataset.files_digest
    # Without a digest, a correction must account for the difference, and the files must not be known to be newer.
    paths, written = saved.settings.dataset.paths, saved.folder.summary.stat().st_mtime
    if any(
        file.is_relative_to(path) and file.stat().st_mtime > written for path in paths for file in dataset.rows.files
    ):
        return False
    if summary.dataset.observation_size != dataset.spec.observation.size:
        return False
    corrected = dataset.rows.corrected or dataset.episodes.corrected
    return corrected or (saved.folder.predates_gaps() and _only_divided_otherwise(summary, dataset))


def _only_divided_otherwise(summary: Summary, dataset: Dataset) -> bool:
    """Whether the data holds the same rewards as before, in other episodes or transitions."""
    before = summary.dataset
    counts = len(dataset.returns), len(dataset), dataset.terminations
    if (before.episodes, before.transitions, before.terminations) == counts and not dataset.rows.notes:
        return False
    return math.isclose((before.mean_return or 0) * before.episodes, dataset.returns.sum(), rel_tol=1e-6)
