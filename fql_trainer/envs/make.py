"""Making a Gymnasium environment from its id, and reading its spaces."""

import contextlib
import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import gymnasium as gym
import mujoco
import numpy as np

from fql_trainer.envs.settings import Simulator
from fql_trainer.errors import UserError, did_you_mean, first_line

log = logging.getLogger(__name__)


def make_env(simulator: Simulator) -> gym.Env:
    # Only registered ids: `gym.make("module:Id")` would import whatever a dataset's metadata names.
    robotics = simulator.id in gym.registry or _register_robotics()
    if simulator.id not in gym.registry:
        extra = "" if robotics else ' For Adroit and the mazes, install the extra: pip install ".[robotics]".'
        raise UserError(
            f"Gymnasium has no environment {simulator.id!r}.{did_you_mean(simulator.id, gym.registry)}{extra} "
            "Name another with env=gym env.id=ID, register your own with plugins=[MODULE], or use env=none."
        )
    try:
        with _quiet_mujoco():
            return gym.make(simulator.id, simulator.max_episode_steps, disable_env_checker=True, **simulator.kwargs)
    except (gym.error.Error, ImportError, OSError, TypeError, ValueError) as error:
        raise UserError(
            f"{simulator.id} cannot be made: {first_line(error)}. Mend that or env.kwargs, or use env=none."
        ) from error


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


@dataclass(frozen=True)
class Spaces:
    """What a simulator with vector observations and continuous actions takes and gives."""

    observation_size: int
    action_low: np.ndarray
    action_high: np.ndarray
    max_episode_steps: int

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    def check_fit(self, simulator: Simulator, what: str, observation_size: int, action_size: int) -> None:
        if (observation_size, action_size) != (self.observation_size, self.action_size):
            raise UserError(
                f"{what} does not fit {simulator.id}: its observations have size {observation_size} and its actions "
                f"{action_size}, but the simulator's have {self.observation_size} and {self.action_size}. "
                "Name the simulator that it belongs to with env=gym env.id=ID, or train without one with env=none."
            )


def read_spaces(simulator: Simulator) -> Spaces:
    env = make_env(simulator)
    env.close()
    actions = _vector(env.action_space, "actions", simulator)
    observations = _vector(env.observation_space, "observations", simulator)
    return Spaces(observations.shape[0], actions.low, actions.high, _time_limit(env, simulator))


def _time_limit(env: gym.Env, simulator: Simulator) -> int:
    if env.spec is None or env.spec.max_episode_steps is None:
        raise UserError(f"{simulator.id} has no time limit, so an episode might never end. Set env.max_episode_steps.")
    return env.spec.max_episode_steps


def _vector(space: gym.Space, what: str, simulator: Simulator) -> gym.spaces.Box:
    if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
        kind = f"Box of shape {space.shape}" if isinstance(space, gym.spaces.Box) else type(space).__name__
        raise UserError(
            f"The {what} of {simulator.id} are a {kind}, but only vectors of real numbers are supported. "
            "Choose an environment whose spaces are both a flat Box."
        )
    return space
