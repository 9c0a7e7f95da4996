"""The policies with which presets record their data."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from fql_trainer.envs.rollout import Act, Actor
from fql_trainer.envs.settings import Behaviour
from fql_trainer.envs.spaces import Spaces
from fql_trainer.specs import TaskSpec
from fql_trainer.support.errors import UserError

#: ReLU networks with a tanh output, as `<layer>.weight` and `<layer>.bias`. `scripts/train_behaviour.py` makes them.
BUNDLED = Path(__file__).parent / "behaviours"

#: The share of `spread`'s episodes in which each agent has a landmark of its own.
SHARE_OF_GOOD_EPISODES = 0.3
#: `spread` steers by where it would be after coasting for this long.
SECONDS_AHEAD = 0.3


def behaviour_policy(behaviour: Behaviour, spaces: Spaces, seed: int) -> Actor:
    rng = np.random.default_rng(seed)
    if behaviour.policy == "spread" or (behaviour.policy == "random" and spaces.spec.action.discrete):
        return lambda: _choosing(behaviour, spaces, rng)
    low, high = spaces.spec.action.bounds
    layers = [] if behaviour.policy == "random" else _layers(behaviour.policy.removesuffix("_mixed"))
    if layers:
        spaces.check_fit(f"The {behaviour.policy} policy", TaskSpec.flat(layers[0][0].shape[1], len(layers[-1][1])))
    if spaces.spec.action.discrete or not np.isfinite([low, high]).all():
        raise UserError(f"The actions of {spaces.name} have no bounds to draw within. Record with --policy RUN.")

    def act(observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        shape = (*observation.shape[:-1], spaces.spec.action.size)
        action = _forward(layers, observation) if layers else rng.uniform(-1, 1, shape)
        if behaviour.policy.endswith("_mixed"):  # every third episode is the policy's, at half strength, or random
            kind = np.arange(len(action))[:, None] % 3
            action = np.choose(kind, [action, action / 2, rng.uniform(-1, 1, shape)])
        action = np.clip(action + rng.normal(0, behaviour.noise, shape), -1, 1)
        action = (low + (action + 1) / 2 * (high - low)).astype(low.dtype)
        for at, levels in spaces.spec.action.levels.items():
            action[..., at] = rng.choice(levels.values, shape[:-1])
        return action

    return lambda: act


def _choosing(behaviour: Behaviour, spaces: Spaces, rng: np.random.Generator) -> Act:
    """A random legal choice with the chance `behaviour.noise`, and else the script's."""
    spec, scripted = spaces.spec, behaviour.policy == "spread"
    if scripted and "simple_spread" not in spaces.name:
        raise UserError(f"The spread policy is for simple_spread, not {spaces.name}. Set env.behaviour.policy=random.")
    good: np.ndarray | None = None

    def act(observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        nonlocal good
        lots = rng.random((*observation.shape[:-1], spec.action.size))
        choice = (lots if mask is None else lots + mask).argmax(-1)
        if scripted:
            good = rng.random(len(observation)) < SHARE_OF_GOOD_EPISODES if good is None else good
            landmark = good[:, None] * np.arange(spec.agents)
            choice = np.where(rng.random(choice.shape) < behaviour.noise, choice, _towards(observation, landmark))
        return (
            spec.action.start + choice if spec.action.discrete else np.eye(spec.action.size, dtype=np.float32)[choice]
        )

    return act


def _towards(observation: np.ndarray, landmark: np.ndarray) -> np.ndarray:
    """An observation starts with a velocity, a position and the way to each landmark. Choices 1 to 4 are ←, →, ↓, ↑."""
    way = np.take_along_axis(observation, 4 + 2 * landmark[..., None] + np.arange(2), -1)
    x, y = np.moveaxis(way - SECONDS_AHEAD * observation[..., :2], -1, 0)
    return 1 + np.argmax([-x, x, -y, y], 0)


def _layers(name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    files = {file.stem: file for file in BUNDLED.glob("*.safetensors")}
    if name not in files:
        raise UserError(f"env.behaviour.policy cannot be {name!r}: it should be random, spread or {', '.join(files)}.")
    weights = load_file(files[name])
    return [(weights[f"{i}.weight"], weights[f"{i}.bias"]) for i in range(len(weights) // 2)]


def _forward(layers: list[tuple[np.ndarray, np.ndarray]], x: np.ndarray) -> np.ndarray:
    *hidden, (head, head_bias) = layers
    for weight, bias in hidden:
        x = np.maximum(x @ weight.T + bias, 0)
    return np.tanh(x @ head.T + head_bias)
