"""Making a Gymnasium or PettingZoo environment from its id."""

import contextlib
import io
import logging
from collections.abc import Iterator

import gymnasium as gym
import mujoco

from fql_trainer.envs import given, ogbench
from fql_trainer.envs.flatten import flattened
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.support.errors import NoSimulatorError, UserError, did_you_mean, first_line, install_hint

log = logging.getLogger(__name__)


def make_env(simulator: SimulatorSpec) -> gym.Env:
    if not simulator.is_environment:
        raise UserError(
            "The learned simulator can be neither recorded nor filmed. Name a real one with env=gym env.id=ID."
        )
    try:
        return _make(simulator)
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise NoSimulatorError(
            f"{simulator.id} cannot be made: {first_line(error)}.", "Mend that or env.kwargs, or use env=none."
        ) from error


def is_self_contained(simulator: SimulatorSpec) -> bool:
    """Whether it is one of Gymnasium's own that work in a forked process, and draw no global random numbers."""
    spec = gym.registry.get(simulator.id)
    families = "gymnasium.envs.mujoco.", "gymnasium.envs.classic_control."
    return bool(spec and str(spec.entry_point).startswith(families) and not spec.additional_wrappers)


def _make(simulator: SimulatorSpec) -> gym.Env:
    if given.is_missing(simulator.id):
        raise UserError(
            f"The simulator {simulator.id} was passed as env= in Python, and is not stored. Pass it as env= again, or "
            "name a registered one with env=gym env.id=ID."
        )
    if "-singletask-" in simulator.id:
        ogbench.prepare_to_draw(simulator.id)
    if "-singletask-" in simulator.id and simulator.id not in gym.registry:
        name = ogbench.gymnasium_id(simulator.id)
        ogbench.import_ogbench()
        simulator = simulator.model_copy(update={"id": simulator.id if simulator.id in gym.registry else name})
    # Only registered ids: `gym.make("module:Id")` would import whatever a dataset's metadata names.
    if simulator.id not in gym.registry:
        from fql_trainer.envs import teams  # late: it imports every MPE environment

        if team := teams.registered_name(simulator.id):
            return teams.TeamEnv(team, simulator)
        extra = "" if _register_robotics() else f" Adroit and the mazes need an extra. {install_hint('robotics')}"
        if simulator.id not in gym.registry:
            hint = did_you_mean(simulator.id, [*gym.registry, *teams.REGISTRY])
            raise NoSimulatorError(
                f"Gymnasium and PettingZoo have no environment {simulator.id!r}.{hint}{extra}",
                "Name another with env=gym env.id=ID, register your own with plugins=[MODULE], or use env=none.",
            )
    with _quiet_mujoco(), ogbench.without_leaks(simulator.id):
        env = gym.make(simulator.id, simulator.max_episode_steps, disable_env_checker=True, **simulator.kwargs)
    if simulator.max_episode_steps and simulator.id.startswith(given.NAMESPACE):
        given.without_time_limits(env.env)  # type: ignore[attr-defined]  # all but the one that `gym.make` has added
    return flattened(env, simulator.observation_keys)


@contextlib.contextmanager
def _quiet_mujoco() -> Iterator[None]:
    """MuJoCo prints deprecation notes about Gymnasium's models for every copy, and saves them in the working folder."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(log.debug)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)


def _register_robotics() -> bool:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # it prints release notes on import
            import gymnasium_robotics  # noqa: F401
    except ModuleNotFoundError:
        return False
    return True
