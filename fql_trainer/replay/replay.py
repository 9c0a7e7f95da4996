"""A dataset in a replay buffer."""

import copy
import logging

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import ReplayBuffer, TensorStorage

from fql_trainer.data.cameras import FRAME
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.rows import of_the_team
from fql_trainer.data.store import fetch_ahead, is_mapped
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.replay.batches import gather, preprocess, rows_read
from fql_trainer.replay.frames import Frames
from fql_trainer.replay.rows import sent, shared
from fql_trainer.replay.weights import Weights
from fql_trainer.replay.windows import SINGLE_STEPS, BatchSpec
from fql_trainer.specs import History
from fql_trainer.support.limits import free_host_memory

log = logging.getLogger(__name__)

#: The share of a GPU's free memory that the data may take. The runs need the rest.
SHARE_FOR_DATA = 0.5


def fits_on(device: torch.device, size: int) -> bool:
    return device.type != "cuda" or size <= SHARE_FOR_DATA * torch.cuda.mem_get_info(device)[0]


def stored_rows(buffer: ReplayBuffer) -> TensorDict:
    """A view of all rows. Indexing the buffer by row numbers would copy those to the host, and wait for the device."""
    return buffer.storage.get(slice(None))


class Replay:
    """The rows lie on the device if they fit there. They stay in the user's units, so a CPU needs no copy of them."""

    grows = False

    def __init__(self, dataset: Dataset, preprocessor: Preprocessor, device: torch.device) -> None:
        self.preprocessor = copy.deepcopy(preprocessor).to(device)
        self.spec, self.device = preprocessor.network_spec, device
        rows, terminated = dataset.rows, dataset.episodes.terminated
        arrays = {
            "current": {key: shared(values) for key, values in rows.current.items()},
            "next": {key: shared(values) for key, values in rows.next.items()},
            "action": dataset.actions.values,
            "reward": rows.rewards,
            "terminated": terminated,
            "has_next_row": dataset.has_next_row,
            "episode_end": dataset.last,
            "window_end": dataset.last | of_the_team(terminated),
        }
        frames = self.preprocessor.stored_frames(rows.cameras)
        size = dataset.nbytes - sum(camera.frames.nbytes for camera in rows.cameras) + sum(x.nbytes for x in frames)
        home = device if fits_on(device, size) else torch.device("cpu")
        if home != device:
            log.warning(
                f"The data ({size / 1e9:,.1f} GB) is too large for {device}, so it stays in host memory. "
                "Batches are copied over as they are needed, which is slower but gives the same result."
            )
        self._buffer = ReplayBuffer(storage=TensorStorage(TensorDict(arrays, [len(rows)]).to(home), device=home))
        self._frames = Frames.of(frames, preprocessor.spec.observation).to(home)
        #: Whether its rows must be copied to the device.
        self.on_host = home != device
        self._index = torch.from_numpy(dataset.index).to(home)
        self.weights = Weights.of(dataset, device)
        self._arrays = rows.current["observation"], rows.next.get("observation"), frames
        mapped = sum(array.nbytes for array in (*self._arrays[:2], *frames) if array is not None and is_mapped(array))
        #: Whether its rows must be expected to lie on disk, and not in the operating system's cache.
        self.on_disk = home.type == "cpu" and mapped > SHARE_FOR_DATA * free_host_memory()

    @property
    def nbytes(self) -> int:
        return int(stored_rows(self._buffer).bytes()) + self._frames.nbytes + self._index.nbytes

    def __len__(self) -> int:
        return len(self._index)

    def read_raw(self, numbers: Tensor, spec: BatchSpec, history: History | None = None) -> TensorDict:
        """In the user's units, as `gather` lays them out. The `history` is the preprocessor's, unless one is given."""
        task = self.preprocessor.spec if history is None else self.preprocessor.spec.with_history(history)
        batch = gather(stored_rows(self._buffer), self._index, numbers, spec, task, self._frames)
        return (batch.apply(lambda values: sent(values, self.device)) if self.on_host else batch).to(self.device)

    def fetch_ahead(self, numbers: Tensor, spec: BatchSpec) -> None:
        """Begins to read those transitions from disk, so that they are in memory by the time that `read` wants them."""
        rows, (observations, next_observations, frames) = stored_rows(self._buffer), self._arrays
        current, after = rows_read(rows, self._index, numbers, spec, self.preprocessor.spec)
        fetch_ahead(observations, current.numpy())
        if next_observations is not None:
            fetch_ahead(next_observations, after.numpy())
        for array in frames:
            sides = [
                rows[side, FRAME][at] for side, at in (("current", current), ("next", after)) if FRAME in rows[side]
            ]
            fetch_ahead(array, torch.cat(sides).numpy())

    def read(self, numbers: Tensor, spec: BatchSpec = SINGLE_STEPS) -> TensorDict:
        return preprocess(self.read_raw(numbers, spec), self.preprocessor)

    def part(self, dataset: Dataset) -> "Replay":
        """Other transitions of the same rows, such as the held-out ones."""
        other = copy.copy(self)
        other._index = torch.from_numpy(dataset.index).to(self._index.device)
        other.weights = Weights.of(dataset, self.device)
        return other
