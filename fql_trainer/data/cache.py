"""Minari's local cache: finding a dataset in it, and filling it by a download or a recording."""

import contextlib
import hashlib
import logging
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

import minari
from minari.dataset.minari_dataset import DATASET_ID_RE
from minari.storage import get_dataset_path
from minari.storage.remotes import get_cloud_storage

from fql_trainer.data.regenerate import Recipe, regenerate
from fql_trainer.envs.behaviour import behaviour_policy
from fql_trainer.envs.recording import record
from fql_trainer.envs.settings import Behaviour, SimulatorSpec
from fql_trainer.envs.spaces import read_spaces
from fql_trainer.support.errors import UserError, did_you_mean, first_line

log = logging.getLogger(__name__)

SECONDS_TO_ANSWER = 6


class UnavailableError(UserError):
    """A dataset is not in the cache, and could not be downloaded."""

    def __init__(self, dataset_id: str, reason: str) -> None:
        root = get_dataset_path()
        cached = [file.parents[1].relative_to(root).as_posix() for file in root.glob("**/data/metadata.json")]
        self.cause = f"{dataset_id} is not in {root}, and could not be downloaded ({reason})."
        super().__init__(
            f"{self.cause}{did_you_mean(dataset_id, cached)} Check dataset.id and the network, "
            "or point MINARI_DATASETS_PATH at a folder that holds it."
        )


def _is_whole(folder: Path) -> bool:
    """A broken download may leave the metadata without the episodes."""
    return (folder / "data/metadata.json").is_file() and len(list(folder.glob("data/*"))) > 1


def fetch(dataset_id: str) -> Path:
    """The folder of a Minari dataset, downloaded only if it is not in the cache."""
    parts = DATASET_ID_RE.fullmatch(dataset_id)
    if not parts or parts["version"] is None:
        raise UserError(
            f"dataset.id={dataset_id} is not a Minari id, such as D4RL/door/human-v2. For a file, use dataset.path."
        )
    folder = get_dataset_path(dataset_id)
    if not _is_whole(folder):
        log.info("Looking for %s on Minari's server.", dataset_id)
        try:
            _ask_server(dataset_id)
            with contextlib.redirect_stdout(sys.stderr):
                minari.download_dataset(dataset_id, force_download=True)
        except Exception as error:  # each of Minari's remotes has errors of its own
            raise UnavailableError(dataset_id, first_line(error)) from error
    return folder


def _ask_server(dataset_id: str) -> None:
    """Fail within seconds where a download would wait and retry for minutes."""
    answer: Future[bool] = Future()

    def ask() -> None:
        try:
            answer.set_result(dataset_id in get_cloud_storage().list_datasets(dataset_id))
        except Exception as error:
            answer.set_exception(error)

    thread = threading.Thread(target=ask, daemon=True)  # an executor's thread would hold up the exit
    thread.start()
    thread.join(SECONDS_TO_ANSWER)
    if not answer.done():
        raise TimeoutError(f"no answer within {SECONDS_TO_ANSWER} seconds")
    if not answer.result():
        raise LookupError("the server has no such dataset")


def recorded(simulator: SimulatorSpec, behaviour: Behaviour) -> tuple[str, Path]:
    """The id and folder of a preset's own data, recorded on first use. Other settings give another id."""
    recipe = simulator.model_dump_json(include={"id", "kwargs", "max_episode_steps"}) + behaviour.model_dump_json()
    dataset_id = f"fql_trainer/{behaviour.policy}-recorded-{hashlib.sha256(recipe.encode()).hexdigest()[:6]}-v0"
    folder = get_dataset_path(dataset_id)
    if not _is_whole(folder):
        actor = behaviour_policy(behaviour, read_spaces(simulator), seed=0)
        log.info("Recording %d episodes of %s into %s. This happens once.", behaviour.episodes, simulator.id, folder)
        try:
            record(simulator, actor, behaviour.episodes, 0, folder, dataset_id, behaviour.describe())
        except OSError as error:
            if not _is_whole(folder):  # else a job beside this one finished the same recording first
                raise _unwritable(folder, error) from error
    return dataset_id, folder


def regenerated(recipe: Recipe) -> Path:
    """The file of OGBench's play data, regenerated on first use."""
    folder = get_dataset_path("fql_trainer") / "ogbench"
    try:
        return regenerate(recipe, folder)
    except OSError as error:
        raise _unwritable(folder, error) from error


def _unwritable(folder: Path, error: OSError) -> UserError:
    return UserError(f"{folder} cannot be written ({error.strerror}). Point MINARI_DATASETS_PATH at another folder.")
