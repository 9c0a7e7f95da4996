"""Recording any callable that acts, as a Minari dataset."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from fql_trainer.envs.guarded import Outcome
from fql_trainer.envs.make import is_self_contained, make_env
from fql_trainer.envs.pool import EnvPool
from fql_trainer.envs.rollout import Act, Actor, play
from fql_trainer.envs.settings import OWN_METADATA, RECORDED_BY_US, SimulatorSpec
from fql_trainer.envs.spaces import read_spaces
from fql_trainer.envs.vector import Envs
from fql_trainer.specs import ObservationSpec
from fql_trainer.support.files import require_space
from fql_trainer.support.signals import Signals

EPISODES_AT_ONCE = 50
#: In bytes: more than HDF5 needs beside an episode's numbers.
OVERHEAD = 2**16


def record(
    simulator: SimulatorSpec, actor: Actor, episodes: int, seed: int, folder: Path, dataset_id: str, who: str
) -> np.ndarray:
    """Write `episodes` episodes into `folder`, which appears only once it is whole. Returns their returns."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Hashed, so that recordings share no start with one another or with evaluation.
    seeds = np.random.SeedSequence(seed).generate_state(episodes).tolist()
    returns = []
    with (
        Signals(),  # so that SIGTERM too removes the unfinished recording
        tempfile.TemporaryDirectory(prefix=".recording-", dir=folder.parent) as scratch,
        contextlib.closing(make_env(simulator)) as env,
        contextlib.closing(_copies(simulator, min(episodes, EPISODES_AT_ONCE))) as envs,
    ):
        partial = Path(scratch, "dataset")
        partial.mkdir()
        require_space(Path(scratch, "probe"), OVERHEAD)
        spec = read_spaces(simulator).spec.observation if env.metadata.get("images") else None
        observed = _space_of(spec) if spec else env.observation_space
        storage = MinariStorage.new(
            partial / "data", observed, env.action_space, _as_text(env.spec), jpeg_encoding=False
        )
        metadata: dict[str, Any] = {
            "dataset_id": dataset_id,
            "minari_version": minari.__version__,
            "description": f"{RECORDED_BY_US} {simulator.id}, from {who}.",
        }
        if simulator.min_return is not None:
            metadata |= {"ref_min_score": simulator.min_return, "ref_max_score": simulator.max_return}
        described = simulator.model_dump(exclude_none=True)
        metadata |= {key: described[name] for name, key in OWN_METADATA.items() if name in described}
        storage.update_metadata(metadata)
        for start in range(0, episodes, EPISODES_AT_ONCE):
            buffers = list(_episodes(envs, actor(), seeds[start : start + EPISODES_AT_ONCE]))
            require_space(partial / "data/main_data.hdf5", sum(map(_most_bytes, buffers)))
            storage.update_episodes([_with_images(episode, spec) for episode in buffers] if spec else buffers)
            returns += [np.sum(buffer.rewards, 0).mean() for buffer in buffers]
        _label_the_rest(partial / "data/main_data.hdf5")
        partial.replace(folder)
    return np.array(returns)


def _label_the_rest(path: Path) -> None:
    """Some simulators report `success` only when there is one, so a whole batch of episodes may lack it."""
    with h5py.File(path, "r+") as file:
        unlabelled = [episode for episode in file.values() if "infos/success" not in episode]
        for episode in unlabelled if len(unlabelled) < len(file) else ():
            episode["infos/success"] = np.zeros(len(episode["rewards"]) + 1, bool)


def _copies(simulator: SimulatorSpec, count: int) -> Envs | EnvPool:
    """On all cores where that is known to be safe. Both give the same episodes."""
    return EnvPool(simulator, count, strict=True) if is_self_contained(simulator) else Envs(simulator, states=True)


def _space_of(spec: ObservationSpec) -> gym.Space:
    spaces: dict[str, gym.Space] = {key: gym.spaces.Box(-np.inf, np.inf, (size,)) for key, size in spec.keys.items()}
    spaces |= {image.name or "": gym.spaces.Box(0, 255, image.shape, np.uint8) for image in spec.images}
    return spaces[""] if "" in spaces else gym.spaces.Dict(spaces)


def _with_images(episode: EpisodeBuffer, spec: ObservationSpec) -> EpisodeBuffer:
    """With its observations cut into the parts of `_space_of`."""
    edges = np.cumsum([*spec.keys.values(), *(image.size for image in spec.images)])
    pieces = np.split(np.asarray(episode.observations), edges[:-1], -1)
    parts = dict(zip(spec.keys, pieces, strict=False))
    for image, pixels in zip(spec.images, pieces[len(parts) :], strict=True):
        parts[image.name or ""] = pixels.astype(np.uint8).reshape(-1, *image.shape)
    return dataclasses.replace(episode, observations=parts.get("", parts))


def _as_text(spec: EnvSpec | None) -> EnvSpec | None:
    """JSON cannot hold a class or a function, such as an entry point or the argument of a wrapper inside it."""
    if spec is None:
        return None
    if callable(maker := spec.entry_point):
        maker = f"{maker.__module__}:{getattr(maker, '__qualname__', spec.name)}"
    wrappers = tuple(dataclasses.replace(wrapper, kwargs=None) for wrapper in spec.additional_wrappers)
    return dataclasses.replace(spec, entry_point=maker, additional_wrappers=wrappers)


def _most_bytes(episode: EpisodeBuffer) -> int:
    """HDF5 crashes the process when a write fails, so room is asked for first. Its chunks may be half empty."""
    arrays: list[Any] = [episode.observations, episode.actions, episode.rewards, *(episode.infos or {}).values()]
    return OVERHEAD + 2 * sum(array.nbytes for array in arrays)


def _episodes(envs: Envs | EnvPool, act: Act, seeds: list[int]) -> Iterator[EpisodeBuffer]:
    steps = list(play(envs, act, seeds))
    outcomes = [steps[0].before, *(step.outcome for step in steps)]
    played = Outcome(*(np.stack(values, 1) for values in zip(*outcomes, strict=True)))
    actions = np.stack([step.action for step in steps], 1)
    infos = {"action_mask": played.action_mask} if played.masked.any() else {}
    if np.isfinite(played.success).any():
        infos["success"] = played.success >= 1  # it is cleared below, unless it holds at the end as in an evaluation
    if played.state.size and not np.array_equal(played.state.ravel(), played.observation.ravel()):
        infos["state"] = played.state  # it says more than the joined observations
    for i, length in enumerate(np.sum([step.running for step in steps], 0)):
        if "success" in infos:
            infos["success"][i] &= infos["success"][i, length]
        yield EpisodeBuffer(
            seed=seeds[i],
            observations=played.observation[i, : length + 1],
            actions=actions[i, :length],
            rewards=played.reward[i, 1 : length + 1],
            terminations=played.terminated[i, 1 : length + 1],
            truncations=played.truncated[i, 1 : length + 1],
            infos={name: values[i, : length + 1] for name, values in infos.items()} or None,
        )
