"""Recording episodes in a simulator, and regenerating OGBench's play data."""

import contextlib
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fql_trainer.api.arguments import Place, gather, naming_env, path_of, remembered, settings_with, working
from fql_trainer.api.evaluate import simulator_for
from fql_trainer.config.overrides import checked
from fql_trainer.config.text import spelled
from fql_trainer.data import cache
from fql_trainer.data.regenerate import Recipe, regenerate
from fql_trainer.envs import recording
from fql_trainer.envs.behaviour import behaviour_policy
from fql_trainer.envs.given import EnvOrFactory
from fql_trainer.envs.make import make_env
from fql_trainer.envs.oracles import world_of
from fql_trainer.envs.rollout import Actor
from fql_trainer.envs.settings import Behaviour, EnvSettings, SimulatorSpec
from fql_trainer.envs.spaces import read_spaces
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.session import Session
from fql_trainer.policy.storage import read_policy
from fql_trainer.support.errors import UserError
from fql_trainer.support.limits import RECORDED_EPISODES
from fql_trainer.support.plurals import amount
from fql_trainer.support.schema import RecordedEpisodes, Settings, Whole


class _Options(Settings):
    episodes: RecordedEpisodes | None
    seed: Whole


@dataclass(frozen=True, eq=False)
class Recording:
    """What `record` returns.

    Args:
        path: The dataset, which `dataset.path` can name.
        returns: Each episode's return. OGBench's play data has none until a task is chosen.
        text: What the command prints.

    Example:
        >>> record(["env=pendulum"], "swings", episodes=2).returns.shape
        (2,)
    """

    path: Path
    returns: np.ndarray | None
    text: str

    def __repr__(self) -> str:
        return self.text


def record(
    overrides: Sequence[str] = (),
    out: Place | None = None,
    *,
    env: EnvOrFactory | None = None,
    policy: Place | None = None,
    episodes: int | None = None,
    seed: int = 0,
) -> Recording:
    """Record episodes as a Minari dataset. With `env=ogbench` among the settings, regenerate a task's play data.

    Args:
        overrides: The simulator, as a preset or as `env.id`.
        out: A new or empty folder. Without it, regenerated data goes to the cache.
        env: The simulator itself, as for `train`.
        policy: A run, or `"random"`. By default, it is the preset's behaviour policy.
        episodes: By default, the preset's number, or else 100.
        seed: Decides the starts and the noise.

    Example:
        >>> record(["env.id=Pendulum-v1"], "swings", policy="random", episodes=1).path.name
        'swings'
    """
    options = _Options.parse({"episodes": episodes, "seed": seed})
    folder = None if out is None else path_of(out).resolve()
    with working(given := gather(env=env, before=remembered(policy or ""))):
        overrides = checked(overrides) if env is None else naming_env(overrides, given)
        settings = settings_with(overrides).env
        if settings.name == "ogbench" and policy is None:
            return _regenerate(settings, overrides, folder, options)
        if folder is None:
            raise UserError("The recording needs a folder. Name a new one with --out DIR, or in Python with out=.")
        _require_empty(folder)
        simulator, actor, who = _player(settings, policy, options.seed)
        usual = settings.behaviour.episodes if settings.behaviour and settings.name != "ogbench" else RECORDED_EPISODES
        count, name = options.episodes or usual, re.sub(r"[^\w-]", "_", folder.name)
        dataset_id = name if re.search(r".-v\d+$", name) else f"{name}-v0"
        with _writing(folder):
            returns = recording.record(simulator, actor, count, options.seed, folder, dataset_id, who)
    what = f"{amount(count, 'episode')} of {simulator.id} from {who}"
    text = f"Recorded {what}, mean return {returns.mean():,.1f}: {folder}"
    return Recording(folder, returns, text)


def _player(env: EnvSettings, run: Place | None, seed: int) -> tuple[SimulatorSpec, Actor, str]:
    """Where to play, who acts, and a description of who that is."""
    if run is not None and run != "random":
        policy, origin = read_policy(path_of(run))
        return (
            simulator_for(policy, origin, env),
            _exploring(policy, seed),
            f"a policy trained on {Path(origin.dataset).name}",
        )
    if (simulator := env.simulator()) is None:
        raise UserError("Recording needs a simulator. Add a preset such as env=halfcheetah, or env=gym env.id=ID.")
    behaviour = Behaviour(policy="random", noise=0, episodes=1) if run else env.behaviour
    if behaviour is None:
        raise UserError(
            f"{simulator.id} has no behaviour policy here. Add --policy random or --policy RUN (policy= in Python)."
        )
    return simulator, behaviour_policy(behaviour, read_spaces(simulator), seed), behaviour.describe()


def _regenerate(env: EnvSettings, overrides: Sequence[str], folder: Path | None, options: _Options) -> Recording:
    if env.id is None or env.behaviour is None:
        raise UserError("env=ogbench regenerates data by the settings under env.behaviour. Leave them in place.")
    recipe = Recipe(world_of(env.id), options.episodes or env.behaviour.episodes, env.behaviour.noise, options.seed)
    if simulator := env.simulator():
        make_env(simulator).close()  # the five tasks share their data, so nothing else would notice a sixth
    if folder is not None:
        _require_empty(folder, recipe.files_in(folder))
        with _writing(folder):
            file, keys = regenerate(recipe, folder), [f"dataset.path={spelled(str(folder))}"]
    elif options.seed:
        raise UserError("The cache holds only the data of --seed 0. For another seed, add --out DIR.")
    else:
        file, keys = cache.regenerated(recipe), ["dataset.recorded=true"]
        keys += [f"env.behaviour.episodes={options.episodes}"] if options.episodes else []
    command = shlex.join(["python", "-m", "fql_trainer", *overrides, *keys])
    text = f"{file} holds {amount(recipe.episodes, 'regenerated episode')} of {recipe.world}-play. To train on it:"
    return Recording(file, None, f"{text}\n{command}")


def _require_empty(folder: Path, left_over: Collection[Path] = ()) -> None:
    """`left_over` is what an earlier launch of this very command may have left."""
    if folder.exists() and (not folder.is_dir() or any(path not in left_over for path in folder.iterdir())):
        raise UserError(f"{folder} already exists, and is not overwritten. Give --out a new or empty folder.")


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{folder} cannot be written ({error.strerror}). Free space, or give --out another folder."
        ) from error


def _exploring(policy: Policy, seed: int) -> Actor:
    rng = np.random.default_rng(seed)

    def noise(shape: tuple[int, ...]) -> np.ndarray:
        return np.random.default_rng(int(rng.integers(2**63))).standard_normal(shape)

    return lambda: Session([policy], noise, explore=True)
