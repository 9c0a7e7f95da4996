"""A picture of sample frames, to see at a glance what a policy will see."""

import io
import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fql_trainer.data.cameras import FRAME
from fql_trainer.data.dataset import Dataset
from fql_trainer.files import is_foreign

EPISODES, STEPS, INCHES = 3, 6, 1.6
#: In the file's header.
MARK = "fql_trainer inspect"


def unclaimed(path: Path) -> Path:
    """`path`, or a numbered name beside it if someone else's picture is there."""
    names = itertools.chain([path], (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2)))
    return next(name for name in names if not is_foreign(name, MARK.encode()))


def sample_frames(dataset: Dataset) -> bytes:
    """A PNG file. Each line shows one camera in one episode, from its first step to its last."""
    rows, starts, stops = dataset.rows, dataset.episodes.starts, np.flatnonzero(dataset.episodes.ends)
    lines = [(episode, camera) for episode in _evenly(len(starts), EPISODES) for camera in rows.cameras]
    figure = Figure((INCHES * STEPS, (INCHES + 0.3) * len(lines)), layout="constrained")
    for (episode, camera), line in zip(lines, figure.subfigures(len(lines), squeeze=False).flat, strict=True):
        line.suptitle(f"Episode {episode:,}, {camera.spec.name or 'camera'}", x=0.01, ha="left", parse_math=False)
        panels = line.subplots(1, STEPS)
        for panel in panels:
            panel.set_axis_off()
        for panel, step in zip(panels, _evenly(stops[episode] - starts[episode] + 1, STEPS), strict=False):
            frame = camera.frames[rows.current[FRAME][starts[episode] + step]]
            panel.imshow(frame[..., :3] if frame.shape[-1] > 2 else frame[..., 0], "gray", vmin=0, vmax=255)
            panel.set_title(f"step {step:,}", fontsize="small")
    figure.savefig(content := io.BytesIO(), format="png", metadata={"Software": MARK})
    return content.getvalue()


def _evenly(count: int, most: int) -> list[int]:
    return [int(number) for number in np.linspace(0, count - 1, min(count, most)).round()]
