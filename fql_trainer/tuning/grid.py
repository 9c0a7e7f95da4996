"""The runs that `tune` trains: an algorithm at each value of its main key, clones, and fine-tuned policies."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from fql_trainer.algorithms.base.algorithm import Algorithm
from fql_trainer.algorithms.dqn import DQN
from fql_trainer.algorithms.fql import FQL
from fql_trainer.algorithms.ifql import IFQL
from fql_trainer.algorithms.iql import IQL
from fql_trainer.algorithms.rebrac import ReBRAC
from fql_trainer.config.compose import compose, compose_sweep, is_swept
from fql_trainer.config.jobs import SHARED_MODEL_KEYS, make_job
from fql_trainer.config.text import spelled, unprefixed
from fql_trainer.data.task import Task
from fql_trainer.ope.learned.model import why_not_learnable
from fql_trainer.runs.job import Job
from fql_trainer.support.errors import UserError
from fql_trainer.sweeps.listing import read_listing

Config = dict[str, Any]


class MainKey(NamedTuple):
    """The key under `algo` that says how close a policy stays to the data, and the values to try."""

    name: str
    offline: str
    fine_tuned: tuple[float, ...]
    #: A value at which the reward no longer counts. It clones where `CLONING` cannot: for choices, and for a team.
    cloning: float = float("inf")


MAIN_KEYS: dict[type[Algorithm], MainKey] = {
    # With the Q term normalised, the FQL authors advise 0.03 to 10. Data from a poor behaviour needs far less.
    FQL: MainKey("alpha", "0.001,0.003,0.01,0.03,0.1,0.3,1,3,10", (0.001, 0.01, 0.1), cloning=10_000),
    ReBRAC: MainKey("alpha", "0.001,0.003,0.01,0.03,0.1,0.3,1", (0.01, 0.1)),
    IQL: MainKey("weight_temp", "0.1,0.3,1,3,10", (3, 10)),
    IFQL: MainKey("candidates", "2,8,32", (8,)),
    DQN: MainKey("cql_weight", "0,0.03,0.1,0.3,1,3,10", (0.03, 0.3), cloning=1_000),
}
#: Regression averages the behaviour's noise away, and a flow keeps its modes apart. Either may be the better.
CLONING = ("bc", "flow_bc")
#: The share of the episodes that the clone of the best ones learns from, if there are enough to choose among.
BEST_SHARE, FEWEST_EPISODES = 0.25, 8
#: A fine-tuned policy's offline and online updates, as multiples of `trainer.steps`, and the most online ones.
OFFLINE_SHARE, ONLINE_SHARE, MOST_ONLINE_STEPS = 0.3, 2, 100_000
#: Fine-tuning is short, so it takes at least these rates, and lets the learning rate decay.
QUICK_RATES = {"lr": 1e-3, "tau": 0.02}
FINE_TUNED = "learned_"


def main_key(algorithm: Algorithm) -> MainKey:
    for kind in type(algorithm).__mro__:
        if kind in MAIN_KEYS:
            return MAIN_KEYS[kind]
    raise UserError(
        f"tune knows no key to try for algo={algorithm.name}. Use algo=fql, whose grid includes cloning, or sweep a "
        "key with -m and compare the runs with `rank`."
    )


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
        earlier, tuned, cloning, fine_tuned = read_listing(folder), [], [], []
        for job in jobs:
            if job.folder.name.startswith(FINE_TUNED):
                before = earlier.get(job.folder, {"config": job.config})["config"]
                steps = {key: before["trainer"][key] for key in ("steps", "online_steps")}
                config = _with(job.config | {"env": before["env"]}, "trainer", **steps)
                fine_tuned.append(_job(config, job.folder, job.setting))
            elif job.agent.algorithm.name in CLONING or (
                _lacks_bc(job) and _value(job) >= main_key(job.agent.algorithm).cloning
            ):
                cloning.append(job)
            else:
                tuned.append(job)
        return cls(folder, sorted(tuned, key=_value), cloning, fine_tuned)

    def for_task(self, task: Task, fit_steps: int | None) -> Self:
        """With the candidates that only some data allows."""
        first, clone, more = self.jobs[0], self.cloning[0], []
        returns = task.dataset.returns
        if first.settings.dataset.keep is None and len(returns) >= FEWEST_EPISODES and returns.max() > returns.min():
            config = _with(clone.config, "dataset", keep=BEST_SHARE, validation=0.0, reward_scale=1.0)
            folder = clone.folder.with_name(f"{clone.folder.name}_best")
            more.append(_job(_with(config, "algo", chunk=1), folder, f"{clone.setting} dataset.keep={BEST_SHARE}"))
        simulated = task.simulator and (not task.simulator.learned or first.settings.trainer.online_steps)
        if not simulated and not why_not_learnable(task.dataset):
            more += _fine_tuned(first, fit_steps)
        known = {job.folder for job in self.jobs}
        return self.of(self.folder, [*self.jobs, *(job for job in more if job.folder not in known)])


def make_grid(overrides: Sequence[str]) -> Grid:
    """`overrides` are a training run's. Only the main key may have several values, which replace the usual ones.

    Those that an earlier `tune` left in the folder stay in the grid.
    """
    words = [re.sub(r"^\+*hydra.run.dir=", "hydra.sweep.dir=", word) for word in overrides]
    algorithm = make_job(compose([word for word in words if not is_swept(word)])[0], ".", Path.cwd()).agent.algorithm
    key = main_key(algorithm)
    start = f"algo.{key.name}="
    keys, values = (
        [word for word in words if not unprefixed(word).startswith(start)],
        [word for word in map(unprefixed, words) if word.startswith(start)],
    )
    for word in keys:
        if is_swept(word):
            raise UserError(
                f"In tune, only algo.{key.name} may have several values, and not {word}. Tune once for each."
            )
    normalised = ["algo.normalize_q_loss=true"] if isinstance(algorithm, FQL) else []
    configs, place = compose_sweep([*normalised, *keys], values[-1] if values else start + key.offline)
    first, folder = configs[0], Path(place).resolve()
    listed = read_listing(folder).items()
    configs += [entry["config"] for path, entry in listed if re.fullmatch(rf"{key.name}_[^_]+", path.name)]
    tried = [config["algo"][key.name] for config in configs]
    if first["mixer"] or algorithm.discrete:
        tried, cloning = [*tried, key.cloning] if key.cloning < float("inf") else tried, []
    else:
        cloning = [_job(_cloning(first, name), folder / name, f"algo={name}") for name in CLONING]
    if first["model"]["history"] > 1 and not any("model.history_actions=" in word for word in keys):
        # A critic that sees what an action costs now, but not what it has set in motion, undervalues slow actions.
        first = _with(first, "model", history_actions=True)
    return Grid.of(folder, [*(_at(first, folder, key.name, value) for value in dict.fromkeys(tried)), *cloning])


def _value(job: Job) -> float:
    return float(getattr(job.agent.algorithm, main_key(job.agent.algorithm).name))


def _lacks_bc(job: Job) -> bool:
    return bool(job.agent.mixer or job.agent.algorithm.discrete)


def _with(config: Config, section: str, **values: Any) -> Config:
    return config | {section: config[section] | values}


def _job(config: Config, folder: Path, setting: str) -> Job:
    return dataclasses.replace(make_job(config, folder, Path.cwd()), sweep=folder.parent.name, setting=setting)


def _at(config: Config, folder: Path, key: str, value: float, fine_tuned: bool = False) -> Job:
    name, setting = f"{key}_{spelled(value)}", f"algo.{key}={spelled(value)}"
    return _job(
        _with(config, "algo", **{key: value}),
        folder / (FINE_TUNED * fine_tuned + name),
        ("env=learned " if fine_tuned else "") + setting,
    )


def _cloning(config: Config, name: str) -> Config:
    """The same data, schedule and sizes, with another algorithm."""
    own = compose([f"algo={name}", *(f"model.{key}={spelled(config['model'][key])}" for key in SHARED_MODEL_KEYS)])[0]
    algo = {key: config["algo"].get(key, value) for key, value in own["algo"].items()} | {"name": name}
    model = own["model"] | {key: config["model"][key] for key in config["model"].keys() & {"encoder"}}
    unguided = _with(config, "eval", candidates=None, guidance=0.0)
    return _with(unguided, "trainer", init_from=None) | {"algo": algo, "model": model}


def _fine_tuned(like: Job, fit_steps: int | None) -> list[Job]:
    steps, most = like.settings.trainer.steps, fit_steps or float("inf")
    offline, online = min(int(OFFLINE_SHARE * steps), most), min(ONLINE_SHARE * steps, MOST_ONLINE_STEPS, most)
    env = compose(["env=learned", f"env.kwargs.steps={spelled(fit_steps)}"])[0]["env"]
    env = like.config["env"] if like.settings.env.name == env["name"] else env
    config = _with(like.config, "trainer", steps=offline, online_steps=online) | {"env": env}
    config = _with(config, "env", max_episode_steps=like.settings.env.max_episode_steps)
    rates = {name: max(config["algo"][name], least) for name, least in QUICK_RATES.items()}
    config, key = _with(config, "algo", lr_schedule="cosine", **rates), main_key(like.agent.algorithm)
    return [_at(config, like.folder.parent, key.name, value, fine_tuned=True) for value in key.fine_tuned]
