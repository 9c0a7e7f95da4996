"""One run's own transitions from the simulator, beside the dataset that all runs share."""

from collections.abc import Mapping

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import ReplayBuffer, TensorStorage

from fql_trainer.data.cameras import FRAME
from fql_trainer.replay.batches import gather, preprocess
from fql_trainer.replay.frames import Frames
from fql_trainer.replay.replay import Replay, stored_rows
from fql_trainer.replay.windows import SINGLE_STEPS, BatchSpec

#: What a checkpoint calls the entries of a row, after `online.`. These names are part of the stored format.
STORED_NAMES = {"current": "seen", "next": "seen_next", "episode_end": "last"}


class Experience:
    """It reads like one `Replay` of both, in which every transition is as likely as any other.

    New transitions wait on the host until `flush` adds them to the buffer. So the device sees one copy for many steps.

    Args:
        dataset: The shared transitions, whose preprocessor the new ones pass through too.
        capacity: How many will be added.
        masked: Whether batches have legal-action masks. Where a side has none, everything is legal.
    """

    grows = True

    def __init__(self, dataset: Replay, capacity: int, masked: bool) -> None:
        self._dataset, self._masked, self.spec, self.device = dataset, masked, dataset.spec, dataset.device
        self.weights = dataset.weights
        self._waiting: list[Mapping[str, np.ndarray]] = []
        task = dataset.preprocessor.spec
        observed = {"observation": torch.empty(*task.team, task.observation.size)}
        observed |= {"state": torch.empty(task.state_size)} if task.state_size else {}
        observed |= {"action_mask": torch.empty(*task.team, task.action.size, dtype=torch.bool)} if masked else {}
        observed |= {FRAME: torch.empty((), dtype=torch.long)} if task.observation.images else {}
        self._frames, self.on_disk = Frames.with_room(task.observation, capacity, self.device), dataset.on_disk
        action = (
            torch.empty(*task.team, 1, dtype=torch.long)
            if task.action.discrete
            else torch.empty(*task.team, task.action.size)
        )
        #: The shape and type of each entry of a row, by its dotted name.
        self._example = {f"{side}.{key}": value for side in ("current", "next") for key, value in observed.items()} | {
            "action": action,
            "reward": torch.empty(task.team),
            "terminated": torch.empty(task.team, dtype=torch.bool),
            "episode_end": torch.empty((), dtype=torch.bool),
        }
        # Allocated here, because TorchRL's lazy storage would print a line of its own among the run's.
        room = {name: like.new_empty(capacity, *like.shape, device=self.device) for name, like in self._example.items()}
        self._buffer = ReplayBuffer(storage=TensorStorage(self._as_rows(room), device=self.device))
        self._buffer.empty()

    def __len__(self) -> int:
        return len(self._dataset) + len(self._buffer)

    def add(self, transition: Mapping[str, np.ndarray]) -> None:
        """By the dotted names of a row's entries, such as `current.observation`, and in the user's units."""
        self._waiting.append(transition)

    def flush(self) -> None:
        if self._waiting:
            columns, frames = self._waiting_columns()
            self._buffer.extend(self._as_rows(columns))
            self._frames.extend(frames)
            self._waiting = []

    def fetch_ahead(self, numbers: Tensor, spec: BatchSpec) -> None:
        self._dataset.fetch_ahead(numbers.clamp(max=len(self._dataset) - 1), spec)

    def read(self, numbers: Tensor, spec: BatchSpec = SINGLE_STEPS) -> TensorDict:
        shared, added = len(self._dataset), len(self._buffer)
        raw = self._dataset.read_raw(numbers.clamp(max=shared - 1), spec)
        if self._masked:
            for step in (raw, raw["next"]):
                shape = (*numbers.shape, *self.spec.team, self.spec.action.size)
                step.setdefault("action_mask", torch.ones(shape, dtype=torch.bool, device=self.device))
        if added:
            index = torch.arange(added, device=self.device)
            task = self._dataset.preprocessor.spec
            new = gather(stored_rows(self._buffer), index, (numbers - shared).clamp(min=0), spec, task, self._frames)
            raw = new.where(numbers >= shared, raw.select(*new.keys(True, True)))
        return preprocess(raw, self._dataset.preprocessor)

    def state(self) -> dict[str, Tensor]:
        """For a checkpoint. The episode under way is cut off in it, since a simulator's state cannot be saved."""
        parts = [stored_rows(self._buffer).flatten_keys(".")] if len(self._buffer) else []
        frames = [self._frames.cameras]
        if self._waiting:
            waiting, new = self._waiting_columns()
            parts, frames = [*parts, waiting], [*frames, new]
        if not parts:
            return {}
        columns = {name: torch.cat([part[name].cpu() for part in parts]) for name in self._example}
        columns["episode_end"][-1] = True
        for camera, pieces in enumerate(zip(*(part.values() for part in frames), strict=True)):
            columns[f"camera.{camera}"] = torch.cat([piece.cpu() for piece in pieces])
        return {_stored_name(name): value for name, value in columns.items()}

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        if _stored_name("episode_end") in tensors:
            self._buffer.extend(self._as_rows({name: tensors[_stored_name(name)] for name in self._example}))
            cameras = enumerate(self._frames.cameras)
            self._frames.extend({key: tensors[_stored_name(f"camera.{number}")] for number, key in cameras})

    def _waiting_columns(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The entries of the waiting rows, and for each camera the frames that they add."""
        given = [name for name in self._example if not name.endswith(FRAME)]
        columns = {name: torch.from_numpy(np.stack([row[name] for row in self._waiting])) for name in given}
        frames = self._take_frames(columns) if self._frames.cameras else {}
        count, examples = len(self._waiting), self._example.items()
        return {name: columns[name].reshape(count, *like.shape).to(like.dtype) for name, like in examples}, frames

    def _take_frames(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        """Puts numbers in the place of the images. Within an episode, a step starts from the last step's next frame."""
        preprocessor, spec = self._dataset.preprocessor, self._dataset.preprocessor.spec.observation
        current, after = columns["current.observation"], columns["next.observation"]
        starts = torch.cat([torch.tensor([True]), columns["episode_end"][:-1]])
        numbers = self._frames.count + torch.arange(len(after))
        columns[f"next.{FRAME}"] = numbers
        columns[f"current.{FRAME}"] = torch.where(starts, numbers[-1] + starts.cumsum(0), numbers - 1)
        columns["current.observation"], columns["next.observation"] = current[:, : spec.size], after[:, : spec.size]
        parts = preprocessor.as_stored(torch.cat([after, current[starts]]).to(self.device))
        return {key: parts[key].to(like.dtype) for key, like in self._frames.cameras.items()}

    def _as_rows(self, columns: Mapping[str, Tensor]) -> TensorDict:
        ends = columns["episode_end"]
        rows = TensorDict({**columns, "window_end": ends.clone(), "has_next_row": ~ends}, ends.shape)
        return rows.unflatten_keys(".").to(self.device)


def _stored_name(name: str) -> str:
    first, dot, rest = name.partition(".")
    return f"online.{STORED_NAMES.get(first, first)}{dot}{rest}"
