"""Columns of frames that are compressed: as JPEG or PNG pictures, or in a video."""

import functools
import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import PIL.Image

from fql_trainer.data.column import Column, Part
from fql_trainer.support.errors import UserError, first_line

BYTES = np.dtype(np.uint8)
AGAIN = "Copy, download or record it again."


def picture_column(
    name: str, count: int, pictures: Callable[[], Iterable[bytes]], file_of: Callable[[int], object] | None = None
) -> Column:
    """From `count` files' contents. The first one gives the shape. `file_of` names a row's file for a message."""

    def decoded(row: int, content: bytes) -> np.ndarray:
        try:
            with PIL.Image.open(io.BytesIO(content), formats=["JPEG", "PNG"]) as picture:
                if picture.mode.startswith(("I", "F")):
                    raise UserError(
                        f"{name} has more than 8 bits for a pixel, as a depth camera has, and cannot be read. Leave it "
                        "out with dataset.columns.observation."
                    )
                return np.asarray(picture if picture.mode == "L" else picture.convert("RGB"))
        except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            cause = "it is no JPEG or PNG" if isinstance(error, PIL.UnidentifiedImageError) else first_line(error)
            where = f", in {file_of(row)}," if file_of else ""
            raise UserError(f"Frame {row} of {name}{where} is missing or damaged ({cause}). {AGAIN}") from None

    return _column(name, count, lambda: (decoded(*each) for each in enumerate(pictures())), pictures)


def video_column(name: str, file: Path, times: np.ndarray, tolerance: float) -> Column:
    """The frames of an MP4 file at those rising `times`, in seconds. Each must be within `tolerance` of its time."""
    if not file.is_file():
        raise UserError(f"The video of {name} is missing: there is no {file}. {AGAIN}")

    def identities() -> Iterator[bytes]:
        stat = file.stat()
        return (_digest(file, stat.st_size, stat.st_mtime_ns) + time.tobytes() for time in times)

    return _column(name, len(times), functools.partial(_video_frames, name, file, times, tolerance), identities)


def _column(
    name: str, count: int, frames: Callable[[], Iterator[np.ndarray]], encoded: Callable[[], Iterable[bytes]]
) -> Column:
    shape = next(frames()).shape

    def parts() -> Iterator[Part]:
        for row, frame in enumerate(frames()):
            if frame.shape != shape:
                raise UserError(f"Frame {row} of {name} has shape {frame.shape}, but the first has {shape}. {AGAIN}")
            yield Part(name, row, frame[None])

    return Column(name, (count, *shape), BYTES, parts, encoded=encoded)


@functools.lru_cache(16)
def _digest(file: Path, size: int, changed: int) -> bytes:
    """Many episodes may share a file, which is read once for all of them."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def _video_frames(name: str, file: Path, times: np.ndarray, tolerance: float) -> Iterator[np.ndarray]:
    import av  # late: it loads FFmpeg

    row = 0
    try:
        # Left to guess the format, FFmpeg would also follow a playlist to other files and addresses.
        with file.open("rb") as content, av.open(content, "r", format="mp4") as container:
            if not container.streams.video:
                raise UserError(f"{file} holds no video. {AGAIN}")
            stream = container.streams.video[0]
            stream.codec_context.options = {"err_detect": "explode"}  # or a damaged frame is silently patched up
            container.seek(int(max(0, times[0] - tolerance) / (stream.time_base or 1)), stream=stream)
            frames = container.decode(stream)
            for row, time in enumerate(times):
                frame = next((frame for frame in frames if frame.time >= time - tolerance), None)
                if frame is None or frame.time > time + tolerance or frame.is_corrupt:
                    raise UserError(f"Frame {row} of {name} is missing or damaged, at {time:.3f} s in {file}. {AGAIN}")
                yield frame.to_ndarray(format="rgb24")
    except av.FFmpegError as error:
        raise UserError(f"Frame {row} of {name} cannot be decoded from {file} ({error.strerror}). {AGAIN}") from None
