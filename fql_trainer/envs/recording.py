"""Recording any callable that acts, as a Minari dataset."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from fql_trainer.envs.make import make_env
from fql_trainer.envs.rollout import Act, Actor, Envs, Outcome, play
from fql_trainer.envs.settings import Simulator

EPISODES_AT_ONCE = 50


def record(
    simulator: Simulator, actor: Actor, episodes: int, seed: int, folder: Path, dataset_id: str, who: str
) -> np.ndarray:
    """Write `episodes` episodes into `folder`, which appears only once it is whole. Returns their returns."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Hashed, so that recordings share no start with one another or with evaluation.
    seeds = np.random.SeedSequence(seed).generate_state(episodes).tolist()
    returns = []
    with tempfile.TemporaryDirectory(prefix=".recording-", dir=folder.parent) as scratch, make_env(simulator) as env:
        partial = Path(scratch, "dataset")
        partial.mkdir()
        storage = MinariStorage.new(partial / "data", env.observation_space, env.action_space, _as_text(env.spec))
        metadata: dict[str, Any] = {
            "dataset_id": dataset_id,
            "minari_version": minari.__version__,
            "description": f"Recorded by fql_trainer in {simulator.id}, from {who}.",
        }
        if simulator.min_return is not None:
            metadata |= {"ref_min_score": simulator.min_return, "ref_max_score": simulator.max_return}
        storage.update_metadata(metadata)
        for start in range(0, episodes, EPISODES_AT_ONCE):
            buffers = list(_episodes(simulator, actor(), seeds[start : start + EPISODES_AT_ONCE]))
            storage.update_episodes(buffers)
            returns += [np.sum(buffer.rewards, 0).mean() for buffer in buffers]
        partial.replace(folder)
    return np.array(returns)


def _as_text(spec: EnvSpec | None) -> EnvSpec | None:
    """An environment may be registered with its class, which JSON cannot hold."""
    if spec is None or not callable(maker := spec.entry_point):
        return spec
    return dataclasses.replace(spec, entry_point=f"{maker.__module__}:{getattr(maker, '__qualname__', spec.name)}")


def _episodes(simulator: Simulator, act: Act, seeds: list[int]) -> Iterator[EpisodeBuffer]:
    with contextlib.closing(Envs(simulator, len(seeds), states=True)) as envs:
        steps = list(play(envs, act, seeds))
    outcomes = [steps[0].before, *(step.outcome for step in steps)]
    played = Outcome(*(np.stack(values, 1) for values in zip(*outcomes, strict=True)))
    actions = np.stack([step.action for step in steps], 1)
    infos = {name: getattr(played, name) for name in ("action_mask", "state") if getattr(played, name).size}
    if np.array_equal(played.state.ravel(), played.observation.ravel()):
        del infos["state"]  # it is only the joined observations
    for i, length in enumerate(np.sum([step.running for step in steps], 0)):
        yield EpisodeBuffer(
            seed=seeds[i],
            observations=played.observation[i, : length + 1],
            actions=actions[i, :length],
            rewards=played.reward[i, 1 : length + 1],
            terminations=played.terminated[i, 1 : length + 1],
            truncations=played.truncated[i, 1 : length + 1],
            infos={name: values[i, : length + 1] for name, values in infos.items()} or None,
        )
