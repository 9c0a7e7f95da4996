"""OGBench's play data, made as its authors made it: scripted oracles reach one random target after another."""

import itertools
from collections import defaultdict
from typing import Any

import gymnasium as gym
import numpy as np

from fql_trainer.envs.ogbench import VISUAL, dataset_name, import_ogbench, prepare_to_draw
from fql_trainer.support.errors import UserError

#: An episode's last row only gives the final observation.
ROWS_IN_AN_EPISODE = 1001
#: For each simulator, the range from which an episode's chance of stacking a cube on another is drawn.
STACKING = {
    "cube-single": (0.0, 0.0),
    "cube-double": (0.0, 0.25),
    "cube-triple": (0.05, 0.35),
    "cube-quadruple": (0.1, 0.5),
    **dict.fromkeys(["scene", "puzzle-3x3", "puzzle-4x4", "puzzle-4x5", "puzzle-4x6"], (0.5, 0.5)),
}
#: In the scene's `qpos`.
CUBE_Y, CUBE_Z = 15, 16


def has_oracles(task: str) -> bool:
    return dataset_name(task).removeprefix(VISUAL) in [f"{world}-play-v0" for world in STACKING]


def world_of(task: str) -> str:
    """
    >>> world_of("puzzle-3x3-play-singletask-task2-v0")
    'puzzle-3x3'
    """
    if not has_oracles(task):
        raise UserError(
            f"The data of {task} cannot be regenerated: the ogbench package has oracles only for the play data of "
            f"{', '.join(STACKING)}. Leave dataset.recorded out to download it, or name its file with dataset.path."
        )
    return dataset_name(task).removesuffix("-play-v0")


class Player:
    """Plays episodes in one simulator. Each depends only on its seed, and changes NumPy's global generator."""

    def __init__(self, world: str, noise: float) -> None:
        import_ogbench()
        from ogbench.manipspace.oracles.plan import button_plan, cube_plan, drawer_plan, window_plan

        prepare_to_draw(world)
        self._world = world.removeprefix(VISUAL)
        self._env = gym.make(
            f"{world}-v0", ROWS_IN_AN_EPISODE, disable_env_checker=True, terminate_at_goal=False, mode="data_collection"
        )
        shared = {"env": self._env, "noise": noise, "noise_smoothing": 0.5}
        self._oracles = {
            "cube": cube_plan.CubePlanOracle(**shared),
            "button": button_plan.ButtonPlanOracle(gripper_always_closed=self._world.startswith("puzzle"), **shared),
            "drawer": drawer_plan.DrawerPlanOracle(**shared),
            "window": window_plan.WindowPlanOracle(**shared),
        }

    def episode(self, seed: int, number: int) -> dict[str, Any]:
        """The arrays of OGBench's files. A scene whose cube gets out of reach or sight is played anew."""
        tries = (self._play(np.random.SeedSequence([seed, number, attempt])) for attempt in itertools.count())
        return next(rows for rows in tries if self._world != "scene" or not cube_is_lost(rows["qpos"]))

    def _play(self, entropy: np.random.SeedSequence) -> dict[str, np.ndarray]:
        for_simulator, for_oracles = entropy.generate_state(2).tolist()
        np.random.seed(for_oracles)
        observation, info = self._env.reset(seed=for_simulator)
        oracle, stacking = self._aimed(observation, info), np.random.uniform(*STACKING[self._world])
        world: Any = self._env.unwrapped
        rows = defaultdict(list)
        for _ in range(ROWS_IN_AN_EPISODE):
            action = np.clip(oracle.select_action(observation, info), -1, 1)
            rows["observations"].append(observation)
            rows["actions"].append(action)
            observation, _, _, _, info = self._env.step(action)
            for name in ("qpos", "qvel", "button_states"):
                if f"prev_{name}" in info:
                    rows[name].append(info[f"prev_{name}"])
            if oracle.done:
                oracle = self._aimed(*world.set_new_target(p_stack=stacking))
        arrays = {name: np.array(values) for name, values in rows.items()}
        arrays = {
            name: array.astype(np.float32) if array.dtype.kind == "f" else array for name, array in arrays.items()
        }
        return arrays | {"terminals": np.arange(ROWS_IN_AN_EPISODE) == ROWS_IN_AN_EPISODE - 1}

    def _aimed(self, observation: np.ndarray, info: dict[str, Any]) -> Any:
        oracle = self._oracles[info["privileged/target_task"]]
        oracle.reset(observation, info)
        return oracle


def cube_is_lost(qpos: np.ndarray) -> bool:
    """Whether it was ever too far to the right, or too far to the left without lying in the drawer."""
    y, z = qpos[:, CUBE_Y], qpos[:, CUBE_Z]
    return bool(((y >= 0.29) | (y <= -0.3) & ((z < 0.06) | (z > 0.08))).any())
