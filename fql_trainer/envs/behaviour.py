"""The policies with which presets record their data."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from fql_trainer.envs.make import Spaces
from fql_trainer.envs.rollout import Act
from fql_trainer.envs.settings import Behaviour, Simulator
from fql_trainer.errors import UserError

#: ReLU networks with a tanh output, as `<layer>.weight` and `<layer>.bias`. `scripts/train_behaviour.py` makes them.
BUNDLED = Path(__file__).parent / "behaviours"


def behaviour_policy(behaviour: Behaviour, simulator: Simulator, spaces: Spaces, seed: int) -> Act:
    low, high = spaces.action_low, spaces.action_high
    if not np.isfinite([low, high]).all():
        raise UserError(f"The actions of {simulator.id} have no bounds to draw within. Record with --policy RUN.")
    rng = np.random.default_rng(seed)
    layers = [] if behaviour.policy == "random" else _layers(behaviour.policy)
    if layers:
        spaces.check_fit(simulator, f"The {behaviour.policy} policy", layers[0][0].shape[1], len(layers[-1][1]))

    def act(observation: np.ndarray) -> np.ndarray:
        shape = (len(observation), spaces.action_size)
        action = _forward(layers, observation) if layers else rng.uniform(-1, 1, shape)
        action = np.clip(action + rng.normal(0, behaviour.noise, shape), -1, 1)
        return (low + (action + 1) / 2 * (high - low)).astype(low.dtype)

    return act


def _layers(name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    files = {file.stem: file for file in BUNDLED.glob("*.safetensors")}
    if name not in files:
        raise UserError(f"env.behaviour.policy cannot be {name!r}: it should be random or {', '.join(files)}.")
    weights = load_file(files[name])
    return [(weights[f"{i}.weight"], weights[f"{i}.bias"]) for i in range(len(weights) // 2)]


def _forward(layers: list[tuple[np.ndarray, np.ndarray]], x: np.ndarray) -> np.ndarray:
    *hidden, (head, head_bias) = layers
    for weight, bias in hidden:
        x = np.maximum(x @ weight.T + bias, 0)
    return np.tanh(x @ head.T + head_bias)
