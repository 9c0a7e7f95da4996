"""From the `dataset` and `env` settings to the data to train on and the simulator to evaluate in."""

import contextlib
import functools
import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.episodes.find import last_steps
from fql_trainer.data.locate import locate_and_read
from fql_trainer.data.mixtures.like_a_policy import with_the_labels_of
from fql_trainer.data.mixtures.matching import with_joints_in_order
from fql_trainer.data.origins import DataOrigin
from fql_trainer.data.reading import comparable, to_dataset
from fql_trainer.data.rows import Log, Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.envs.behaviour import behaviour_policy
from fql_trainer.envs.given import NAMESPACE, is_missing
from fql_trainer.envs.guarded import Outcome
from fql_trainer.envs.probe import probe
from fql_trainer.envs.recording import record
from fql_trainer.envs.settings import Behaviour, EnvSettings, SimulatorSpec, sparse
from fql_trainer.envs.spaces import Spaces, read_spaces
from fql_trainer.envs.vector import Envs
from fql_trainer.specs import NO_JOINTS, Joints, TaskSpec
from fql_trainer.support.errors import UserError

log = logging.getLogger(__name__)

NO_SIMULATOR = (
    "trainer.online_steps needs a simulator to step in, and there is none. "
    "Name one with a preset such as env=pendulum or with env=gym env.id=ID, or leave trainer.online_steps out."
)


@dataclass(frozen=True)
class Task:
    dataset: Dataset
    origin: DataOrigin
    simulator: SimulatorSpec | None
    #: The parts of `dataset` to train on, and to measure the losses on.
    training: Dataset
    validation: Dataset | None
    #: The simulator's.
    time_limit: int | None = None
    #: How it is known that no action was chosen from anything that the observations lack, if that is known.
    unconfounded: str | None = None

    @functools.cached_property
    def probe(self) -> list[float] | None:
        """Tells a simulator that a Python caller has passed from another with the same id."""
        return probe(self.simulator) if self.simulator and self.simulator.id.startswith(NAMESPACE) else None

    def members(self) -> list[dict[str, Any]]:
        """The figures of each dataset in a mixture."""
        dataset = self.dataset
        of_episodes, shares = dataset.member_of(dataset.episodes.starts), self.training.batch_shares.tolist()
        return [
            {
                "name": member.name,
                "episodes": int((of_episodes == number).sum()),
                "transitions": int(dataset.transitions_by_member[number]),
                "mean_return": float(dataset.returns[of_episodes == number].mean()) if member.has_rewards else None,
                "share": shares[number],
            }
            for number, member in enumerate(dataset.members)
        ]

    def simulator_gives_masks(self) -> bool:
        real = self.simulator is not None and self.simulator.is_environment
        return real and self.dataset.spec.action.discrete and bool(self.first_observation().masked.any())

    def first_observation(self) -> Outcome:
        """What the simulator shows at an episode's start, if its steps can stand beside the data's."""
        if self.simulator is None:
            raise UserError(NO_SIMULATOR)
        if self.dataset.rows.reward_origin in ("expression", "success"):
            raise UserError(
                f"trainer.online_steps would mix the rewards of {self.simulator.id} with those from dataset.reward or "
                "dataset.success. Save the simulator's rewards with the data, or leave trainer.online_steps out."
            )
        wanted = self.dataset.spec.state_size
        with contextlib.closing(Envs(self.simulator, states=wanted > 0)) as envs:
            view = envs.reset([0])
        if view.state.size != wanted:
            raise UserError(
                f"{self.dataset.name} has a global state of size {wanted}, but {self.simulator.id} gives "
                f"{view.state.size or 'none'}. To train online, save the data without its state."
            )
        return view


def random_start(settings: DatasetSettings, env: EnvSettings) -> Task:
    """For learning from nothing: a few random episodes, which give the first batches and the scaling."""
    if (simulator := env.simulator()) is None:
        raise UserError(NO_SIMULATOR)
    if simulator.learned:
        raise UserError("env=learned learns its simulator from data, and there is none. Add dataset.path=FILE.")
    behaviour = Behaviour(policy="random", noise=0, episodes=settings.random_episodes)
    actor = behaviour_policy(behaviour, read_spaces(simulator), seed=0)
    with tempfile.TemporaryDirectory() as scratch:
        record(simulator, actor, behaviour.episodes, 0, folder := Path(scratch, "start"), "start-v0", "random actions")
        task = load_task(settings.model_copy(update={"path": str(folder), "validation": 0}), env, warn=False)
    name = f"{behaviour.episodes} random episodes of {simulator.id}"
    dataset = replace(task.dataset, name=name, rows=replace(task.dataset.rows, files=()), warnings=[])
    return Task(dataset, "random", task.simulator, dataset, None, task.time_limit)


def load_task(
    settings: DatasetSettings,
    env: EnvSettings,
    data: Any = None,
    warn: bool = True,
    spaces_of: Callable[[SimulatorSpec], Spaces] = read_spaces,
    joints: Joints = NO_JOINTS,
    like: TaskSpec | None = None,
) -> Task:
    """`data` is data in memory, which takes the place of a file.

    To suit a trained policy, the data can take the order of its `joints`, and number its labels `like` it.
    """
    (name, _, origin, notices), logs = locate_and_read(settings, env, data)
    logs = [each._replace(rows=with_joints_in_order(each.rows, joints, settings)) for each in logs]
    logs = [with_the_labels_of(like, each, settings) for each in logs] if like else logs
    logs, spaces = comparable(logs, settings), None
    simulator, notes = _simulator_for(logs, env)
    if settings.sparse:
        logs = [each._replace(rows=_with_sparse_rewards(each, settings)) for each in logs]
        simulator = simulator and simulator.with_sparse_rewards()
    if simulator is not None and simulator.is_environment:
        spaces = spaces_of(simulator := simulator.reading(logs[0].rows.observation_names))
        logs = [each._replace(rows=_in_the_simulators_terms(each.rows, spaces)) for each in logs]
    dataset = to_dataset(name, logs, settings, spaces)
    rows, episodes, warnings = dataset.rows.with_notes(*notes), dataset.episodes, list(dataset.warnings)
    if spaces and rows.reward_origin in ("expression", "success"):
        rows = rows.with_notes(f"Evaluation reports the rewards of {spaces.name}, and not those that training uses.")
    if spaces is not None:
        if rows.declared.tasks and len(rows.declared.tasks.names) > 1:
            raise UserError(
                f"{name} has {len(rows.declared.tasks.names):,} tasks, and {spaces.name} does not say which to do. Use "
                "env=none, keep one task with dataset.keep, or hide them from the policy with dataset.columns.task=[]."
            )
        spaces.check_fit(name, dataset.spec)
        longest = int(last_steps(episodes.ends, rows.final)[1].max())
        if longest > (spaces.max_episode_steps or longest) + 1 and (env.max_episode_steps is None or env.is_preset):
            advice = "" if env.is_preset or env.name == "ogbench" else " See env.max_episode_steps."
            warnings.append(
                f"The data's episodes last up to {longest:,} steps, but evaluation stops after "
                f"{spaces.max_episode_steps:,}, so their returns are not comparable.{advice}"
            )
    if warn:
        for note in (*rows.notes, *episodes.notes):
            log.info(note)
        for warning in warnings:
            log.warning(warning)
    dataset = replace(dataset, rows=rows, warnings=[*warnings, *notices])
    limit, known = spaces.max_episode_steps if spaces else None, _why_unconfounded(rows, origin, settings)
    return Task(dataset, origin, simulator, *dataset.split(settings.validation), limit, known)


def _simulator_for(logs: Sequence[Log], env: EnvSettings) -> tuple[SimulatorSpec | None, list[str]]:
    """With any note on why there is none."""
    named = [each.rows.declared.simulator for each in logs if each.rows.declared.simulator]
    simulator = env.simulator(named[0] if named else None)
    if simulator is None:
        return None, []
    if env.id is None and simulator.is_environment and len(ids := dict.fromkeys(spec.id for spec in named)) > 1:
        return None, [f"The data was recorded in {' and '.join(ids)}. To evaluate in one, name it with env.id."]
    if env.id is None and is_missing(simulator.id):
        return None, [f"The data was recorded in {simulator.id}. To evaluate there, pass it as env= in Python."]
    caveat = logs[0].rows.declared.caveat
    return simulator.with_caveat(caveat) if caveat else simulator, []


def _with_sparse_rewards(dataset: Log, settings: DatasetSettings) -> Rows:
    if settings.reward or dataset.rows.reward_origin is None:
        raise UserError("dataset.sparse=true changes the rewards that a file holds, and none are read. Leave it out.")
    if (best := np.nanmax(dataset.rows.rewards, initial=0)) > 0:
        raise UserError(
            f"dataset.sparse=true is for rewards that are 0 on success and negative otherwise, as OGBench's are. "
            f"{dataset.name} has rewards up to {best:g}, which it would turn into penalties. Leave dataset.sparse out."
        )
    return replace(dataset.rows, rewards=sparse(dataset.rows.rewards))


def _in_the_simulators_terms(rows: Rows, spaces: Spaces) -> Rows:
    rows = rows.with_warnings(*_about_the_simulator(rows, spaces))
    if spaces.spec.observation.size == rows.observations.shape[-1] and not rows.declared.observation_parts:
        return rows.with_declared(observation_parts=spaces.spec.observation.special)
    return rows


def _about_the_simulator(rows: Rows, spaces: Spaces) -> Iterator[str]:
    named = rows.declared.simulator
    if spaces.spec.observation.keys and not rows.observation_names and named is None:
        yield (
            f"{spaces.name} gives a dict, and the data one vector. It is taken to join "
            f"{', '.join(spaces.spec.observation.keys)} in that order. If it does not, save it by key."
        )
    if named is not None and named.id != spaces.name:
        yield f"The data names {named.id}, but evaluation uses {spaces.name}."
    if spaces.wrappers is not None and (missing := Counter(rows.declared.wrappers) - Counter(spaces.wrappers)):
        yield (
            f"The data was recorded through wrappers ({', '.join(missing)}) that evaluation does not apply. "
            "If they change observations or actions, use env=none."
        )


def _why_unconfounded(rows: Rows, origin: DataOrigin, settings: DatasetSettings) -> str | None:
    if settings.unconfounded:
        return "dataset.unconfounded says so"
    if settings.columns.observation is not None:  # whoever acted may have used a column that is now left out
        return None
    if rows.declared.recorded_by_us or origin == "regenerated":
        return "fql_trainer recorded the data"
    return "the data is a preset's" if origin == "downloaded" and settings.id is None else None
