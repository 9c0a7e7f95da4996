"""The images among a file's observations. Each distinct frame is stored once, and a row holds only its number."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fql_trainer.data.column import Column, column, joined
from fql_trainer.data.fields import Columns, Group
from fql_trainer.data.pixels import as_bytes, resized
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.store import cache_folder, key_of, require_disk, stored
from fql_trainer.specs import Image
from fql_trainer.specs.observations import channels_last, is_image
from fql_trainer.support.errors import UserError

#: Unless `dataset.image_size` says otherwise, frames are shrunk until neither side is longer than this.
LONGEST_SIDE = 128
#: The entry of `Rows.current` and `Rows.next` that holds the number of a row's frame. It is the same for all cameras.
FRAME = "frame"
#: How such a file begins.
JPEG = b"\xff\xd8\xff"


@dataclass(frozen=True)
class Camera:
    spec: Image
    #: [frames, height, width, channels], already resized.
    frames: np.ndarray
    #: Depends only on the content of the frames.
    key: str
    #: Where anything that is computed from them is cached.
    cache: Path


def take_images(found: dict[str, Group], may_be_a_team: bool) -> list[Group]:
    """Moves the images out of the fields that were `found`: those of the observations, and of any next ones."""
    actions, observations = next(iter(found["actions"].values())), found["observations"]
    keys = [key for key, source in observations.items() if _holds_frames(source, actions, may_be_a_team)]
    if not keys:
        return []
    images = []
    for field in filter(found.__contains__, ("observations", "next_observations")):
        if not found[field].keys() >= set(keys):
            raise UserError("Its observations and next observations have different keys. Save the same in both.")
        images.append({key: found[field].pop(key) for key in keys})
        found[field] = found[field] or {"": column(field, np.zeros((len(actions), 0), np.float32))}
    for field in ("states", "next_states"):  # a simulator's inner state, which one agent has no use for
        found.pop(field, None)
    return images


def _holds_frames(source: Column, actions: Column, may_be_a_team: bool) -> bool:
    """An array of [rows, agents, size] is multi-agent data, not frames, if the actions have the same second axis."""
    by_agent = may_be_a_team and len(source.shape) > 2 and source.shape[1:2] == actions.shape[1:2]
    if len(source.shape) > 4 or (by_agent and len(source.shape) == 4 and len(actions.shape) > 2):
        raise UserError(
            f"{source.name} has shape {source.shape}, which is several images in each row. Save each camera as an "
            "array of its own, with one frame for each step. To stack frames, use model.history. A team cannot have "
            "cameras. For parallel environments, set dataset.second_axis=environments."
        )
    if len(source.shape) == 2 and source.dtype == np.uint8 and next(source.parts()).values[0, :3].tobytes() == JPEG:
        raise UserError(
            f"Each row of {source.name} is a JPEG file, whose order of colours depends on the program that wrote it. "
            "Decode them with that program, and save them as [steps, height, width, channels] in uint8."
        )
    vectors = len(source.shape) == 3 and (by_agent or source.shape[1] == 1)
    return is_image(source.shape[1:], source.dtype) and not vectors


def about_unread_frames(columns: Columns, unread: Sequence[str], settings: DatasetSettings) -> Iterator[str]:
    names = [name for name in unread if name in columns and columns[name].dtype == np.uint8]
    if (names := [name for name in names if len(columns[name].shape) > 3]) and not settings.columns.observation:
        yield (
            f"{', '.join(names)} looks like a camera, but is not among the observations. For the policy to see it, "
            "list it beside them in dataset.columns.observation."
        )


def load_cameras(sides: Sequence[Group], settings: DatasetSettings) -> tuple[list[Camera], list[np.ndarray]]:
    """`sides` are the images of the observations, and perhaps of the next ones. Each side gets its frame numbers."""
    sources = {key: joined(first.name, [side[key] for side in sides]) for key, first in sides[0].items()}
    specs = {key: _spec(key, source, settings) for key, source in sources.items()}
    for key in (key for key, source in sources.items() if _on_disk(source, settings)):
        size = len(sides[0][key]) * specs[key].stored_size
        require_disk(cache_folder(settings.cache), size, _task(specs[key]), may_be_cached=True)
    digests = {key: np.fromiter(_digests(source), "S16", len(source)) for key, source in sources.items()}
    together = np.column_stack([*digests.values()]).view(f"S{16 * len(digests)}")[:, 0]
    _, first, numbers = np.unique(together, return_index=True, return_inverse=True)
    keep = np.zeros(len(together), bool)
    keep[first] = True
    cameras = [_camera(specs[key], source, keep, digests[key], settings) for key, source in sources.items()]
    return cameras, np.split((keep.cumsum() - 1)[first][numbers], len(sides))


def describe_resizing(cameras: Sequence[Camera]) -> Iterator[str]:
    for spec in (camera.spec for camera in cameras if camera.spec.resized):
        yield "The frames of {} are resized from {} × {} to {} × {}. See dataset.image_size.".format(
            spec.name or "the camera", *spec.shape[:2], *spec.stored_shape[:2]
        )


def _spec(name: str, source: Column, settings: DatasetSettings) -> Image:
    if 0 in source.shape:
        raise UserError(f"{source.name} has shape {source.shape}, which holds no pixels. Save it again.")
    height, width, channels = channels_last(np.empty((0, *source.shape[1:])), len(source.shape) - 1).shape[1:]
    size = _size(height, width, settings.image_size)
    return Image((height, width, channels), name or None, None if size == (height, width) else size)


def _on_disk(source: Column, settings: DatasetSettings) -> bool:
    return settings.cache is not None or source.encoded is not None


def _task(spec: Image) -> str:
    return f"Decoding {spec.name or 'the frames'}"


def _camera(spec: Image, source: Column, keep: np.ndarray, digests: np.ndarray, settings: DatasetSettings) -> Camera:
    def kept() -> Iterator[np.ndarray]:
        row = 0
        for part in _frames(source):
            part, row = part[keep[row : row + len(part)]], row + len(part)
            yield resized(torch.from_numpy(part).float(), spec.resized).numpy() if spec.resized else part

    key, cache = key_of([digests[keep].tobytes()], spec.shape, spec.stored_shape[:2]), cache_folder(settings.cache)
    folder, shape = cache if _on_disk(source, settings) else None, (int(keep.sum()), *spec.stored_shape)
    return Camera(spec, stored(folder, key, shape, np.uint8, kept, _task(spec)), key, cache)


def _size(height: int, width: int, setting: Sequence[int] | None) -> tuple[int, int]:
    if setting:
        return setting[0], setting[-1]
    factor = min(1, LONGEST_SIDE / max(height, width))
    return max(1, round(factor * height)), max(1, round(factor * width))


def _frames(source: Column) -> Iterator[np.ndarray]:
    advice = " If it is not an image, flatten it, or leave it out with dataset.columns.observation."
    return (as_bytes(part.values, len(source.shape) - 1, part.name, advice) for part in source.parts())


def _digests(source: Column) -> Iterator[bytes]:
    """One for each row. They are read without decoding where the source allows it."""
    plain = (frame.data for part in _frames(source) for frame in np.ascontiguousarray(part))
    return (hashlib.sha256(content).digest()[:16] for content in (source.encoded() if source.encoded else plain))
