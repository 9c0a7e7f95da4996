"""D4RL's Adroit `*-expert` data, made again: episodes sampled from the policies of Rajeswaran et al. 2017 (DAPG)."""

import hashlib
import zipfile
from pathlib import Path

import numpy as np

from fql_trainer.api.arguments import settings_with
from fql_trainer.envs.recording import record
from fql_trainer.envs.rollout import Act
from fql_trainer.envs.spaces import read_spaces
from fql_trainer.specs import TaskSpec
from fql_trainer.support.plurals import amount


def expert(file: Path, seed: int) -> Act:
    """A Gaussian around a network of two tanh layers. docs/results.md describes the file."""
    weights, rng = dict(np.load(file)), np.random.default_rng(seed)

    def act(observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        x = (observation - weights["in_shift"]) / (weights["in_scale"] + 1e-8)
        for layer in (0, 1):
            x = np.tanh(x @ weights[f"w{layer}"].T + weights[f"b{layer}"])
        mean = (x @ weights["w2"].T + weights["b2"]) * weights["out_scale"] + weights["out_shift"]
        return np.clip(rng.normal(mean, np.exp(weights["log_std"])), -1, 1).astype(np.float32)

    return act


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:6]


def regenerate(file: Path, episodes: int, folder: Path) -> None:
    """The file is named after its task, as `door.npz` is. Nothing is done if `folder` is there."""
    if folder.exists():
        return
    simulator = settings_with([f"env={file.stem}_expert"]).env.simulator()
    assert simulator is not None
    _require_fit(file, read_spaces(simulator).spec)
    print(f"Regenerating {amount(episodes, 'episode')} of {simulator.id} into {folder}", flush=True)
    act = expert(file, seed=0)
    record(simulator, lambda: act, episodes, 0, folder, f"{file.stem}-expert-regenerated-v0", "the DAPG expert")


def _require_fit(file: Path, spec: TaskSpec) -> None:
    try:
        expert(file, seed=0)(np.zeros((1, spec.observation.size)), None).reshape(spec.action.size)
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise SystemExit(
            f"{file} is not a policy that takes {spec.observation.size} numbers and gives {spec.action.size} "
            f"({error!r}). docs/results.md says which arrays it must hold."
        ) from error
