"""The runs that `tune` trains: an algorithm at each value of its main key, clones, and fine-tuned policies."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from fql_trainer.algorithms.base.algorithm import Algorithm, MainKey
from fql_trainer.config.compose import compose, compose_sweep, is_swept
from fql_trainer.config.jobs import in_sweep, make_job, run_settings
from fql_trainer.config.overrides import matching, text_of, with_key_renamed, without
from fql_trainer.config.text import spelled
from fql_trainer.data.task import Task
from fql_trainer.envs.settings import LEARNED
from fql_trainer.ope.learned.model import why_not_learnable
from fql_trainer.runs.job import Job
from fql_trainer.runs.settings import RunSettings
from fql_trainer.support.errors import UserError
from fql_trainer.sweeps.listing import read_listing

#: Regression averages the behaviour's noise away, and a flow keeps its modes apart. Either may be the better.
CLONING = ("bc", "flow_bc")
#: The share of the episodes that the clone of the best ones learns from, if there are enough to choose among.
BEST_SHARE, FEWEST_EPISODES = 0.25, 8
#: A fine-tuned policy's offline and online updates, as multiples of `trainer.steps`, and the most online ones.
OFFLINE_SHARE, ONLINE_SHARE, MOST_ONLINE_STEPS = 0.3, 2, 100_000
#: Fine-tuning is short, so it takes at least these rates, and lets the learning rate decay.
QUICK_RATES = {"lr": 1e-3, "tau": 0.02}


def main_key(algorithm: Algorithm) -> MainKey:
    if algorithm.main_key is None:
        raise UserError(
            f"tune knows no key to try for algo={algorithm.name}. Use algo=fql, whose grid includes cloning, or sweep "
            "a key with -m and compare the runs with `rank`."
        )
    return algorithm.main_key


@dataclasses.dataclass(frozen=True)
class Grid:
    folder: Path
    #: From the main key's lowest value to its highest.
    tuned: list[Job]
    cloning: list[Job]
    fine_tuned: list[Job]

    @property
    def jobs(self) -> list[Job]:
        return [*self.tuned, *self.cloning, *self.fine_tuned]

    @classmethod
    def of(cls, folder: Path, jobs: Sequence[Job]) -> Self:
        """A fine-tuned run keeps the steps that it began with: once online, it cannot have more offline ones."""
        listing, tuned, cloning, fine_tuned = read_listing(folder), [], [], []
        began = {job.folder: listing[job.folder].config if job.folder in listing else job.settings for job in jobs}
        usual_online_steps = min(settings.trainer.online_steps for settings in began.values())
        for job in jobs:
            before = began[job.folder]
            if before.env.name == LEARNED and before.trainer.online_steps > usual_online_steps:
                steps = {"trainer.steps": before.trainer.steps, "trainer.online_steps": before.trainer.online_steps}
                settings = job.settings.replace({"env": before.env.model_dump(), **steps})
                fine_tuned.append(_job(settings, job.folder, job.setting))
            elif _clones(job):
                cloning.append(job)
            else:
                tuned.append(job)
        return cls(folder, sorted(tuned, key=_value), cloning, fine_tuned)

    def for_task(self, task: Task, fit_steps: int | None) -> Self:
        """With the candidates that only some data allows."""
        first, clone, more = self.jobs[0], self.cloning[0], []
        returns = task.dataset.returns
        if first.settings.dataset.keep is None and len(returns) >= FEWEST_EPISODES and returns.max() > returns.min():
            best: dict[str, Any] = {"dataset.keep": BEST_SHARE, "dataset.validation": 0.0, "dataset.reward_scale": 1.0}
            best |= {"algo.chunk": 1, "algo.execute": None}
            folder = clone.folder.with_name(f"{clone.folder.name}_best")
            more.append(_job(clone.settings.replace(best), folder, f"{clone.setting} dataset.keep={BEST_SHARE}"))
        simulated = task.simulator and (not task.simulator.learned or first.settings.trainer.online_steps)
        if not simulated and not why_not_learnable(task.dataset):
            more += _fine_tuned(first, fit_steps)
        known = {job.folder for job in self.jobs}
        return self.of(self.folder, [*self.jobs, *(job for job in more if job.folder not in known)])


def make_grid(overrides: Sequence[str]) -> Grid:
    """`overrides` are a training run's. Only the main key may have several values, which replace the usual ones.

    Those that an earlier `tune` left in the folder stay in the grid.
    """
    words = with_key_renamed(overrides, "hydra.run.dir", "hydra.sweep.dir")
    algorithm = make_job(compose([word for word in words if not is_swept(word)])[0], ".", Path.cwd()).agent.algorithm
    key = main_key(algorithm)
    others = without(words, dotted := f"algo.{key.name}")
    if swept := list(filter(is_swept, others)):
        raise UserError(f"In tune, only {dotted} may have several values, and not {swept[0]}. Tune once for each.")
    values = text_of(words, dotted) or ",".join(map(spelled, key.offline))
    configs, place = compose_sweep([*key.given, *others], f"{dotted}={values}")
    points, folder = [run_settings(config, Path.cwd()) for config in configs], Path(place).resolve()
    first, tried = points[0], [getattr(settings.algo, key.name) for settings in points]
    for path, entry in read_listing(folder).items():
        if path == _folder_for(folder, key, value := getattr(entry.config.algo, key.name, None)):
            tried.append(value)
    cloning = []
    if not (first.mixer or algorithm.discrete):
        cloning = [_job(_cloning(first, name), folder / name, f"algo={name}") for name in CLONING]
    elif key.cloning is not None:
        tried.append(key.cloning)
    if (first.model.history > 1 or first.dataset.max_change) and not matching(words, "model.history_actions"):
        # A critic that sees what an action costs now, but not what it has set in motion, undervalues slow actions.
        first = first.replace({"model.history_actions": True})
    tuned = [_at(first, _folder_for(folder, key, value), key, value) for value in dict.fromkeys(tried)]
    return Grid.of(folder, [*tuned, *cloning])


def _value(job: Job) -> float:
    return float(getattr(job.agent.algorithm, main_key(job.agent.algorithm).name))


def _clones(job: Job) -> bool:
    algorithm = job.agent.algorithm
    if algorithm.name in CLONING:
        return True
    return bool(job.agent.mixer or algorithm.discrete) and _value(job) >= (main_key(algorithm).cloning or math.inf)


def _job(settings: RunSettings, folder: Path, label: str) -> Job:
    return in_sweep(Job.of(settings, folder), folder.parent, label)


def _folder_for(grid: Path, key: MainKey, value: object, prefix: str = "") -> Path:
    return grid / f"{prefix}{key.name}_{spelled(value)}"


def _at(settings: RunSettings, folder: Path, key: MainKey, value: float, prefix: str = "") -> Job:
    return _job(settings.replace({f"algo.{key.name}": value}), folder, f"{prefix}algo.{key.name}={spelled(value)}")


def _cloning(like: RunSettings, name: str) -> RunSettings:
    """The same data, schedule and sizes, with another algorithm."""
    sizes = [f"model.{key}={spelled(value)}" for key, value in like.model.shared.items()]
    usual = run_settings(compose([f"algo={name}", *sizes])[0], Path.cwd())
    algo = {key: getattr(like.algo, key, value) for key, value in usual.algo} | {"name": name}
    model = usual.model.model_dump() | like.model.model_dump(include={"encoder"})
    unguided = {"eval.candidates": None, "eval.guidance": 0.0}
    return like.replace({"algo": algo, "model": model, "trainer.init_from": None, **unguided})


def _fine_tuned(like: Job, fit_steps: int | None) -> list[Job]:
    settings, key, most = like.settings, main_key(like.agent.algorithm), fit_steps or math.inf
    env = settings.env
    if env.name != LEARNED:
        env = run_settings(compose(["env=learned", f"env.kwargs.steps={spelled(fit_steps)}"])[0], Path.cwd()).env
    changes: dict[str, Any] = {
        "env": env.model_dump() | {"max_episode_steps": settings.env.max_episode_steps},
        "trainer.steps": min(int(OFFLINE_SHARE * settings.trainer.steps), most),
        "trainer.online_steps": min(ONLINE_SHARE * settings.trainer.steps, MOST_ONLINE_STEPS, most),
        "algo.lr_schedule": "cosine",
        **{f"algo.{name}": max(getattr(settings.algo, name), least) for name, least in QUICK_RATES.items()},
    }
    if hasattr(settings.algo, "clone_steps"):  # the stage of cloning keeps its share of the offline updates
        share = changes["trainer.steps"] / max(1, settings.trainer.steps)
        changes["algo.clone_steps"] = int(share * settings.algo.clone_steps)
    folders = {value: _folder_for(like.folder.parent, key, value, "learned_") for value in key.fine_tuned}
    return [_at(settings.replace(changes), folder, key, value, "env=learned ") for value, folder in folders.items()]
