"""A picture of sample frames, to see at a glance what a policy will see."""

import io
import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from fql_trainer.data.cameras import FRAME
from fql_trainer.data.dataset import Dataset
from fql_trainer.support.files import is_foreign

EPISODES, STEPS = 3, 6
#: In inches: the room for a frame, for the text above it, and around it.
INCHES, HEADINGS, GAP = 1.6, 0.35, 0.05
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
    # The places are worked out here, because Matplotlib's layout engines take quadratic time.
    figure = Figure((INCHES * STEPS, (INCHES + HEADINGS) * len(lines)))
    for line, (episode, camera) in enumerate(lines):
        bottom = (INCHES + HEADINGS) * (len(lines) - 1 - line) + GAP
        heading = f"Episode {episode:,}, {camera.spec.name or 'camera'}"
        figure.text(GAP, bottom + INCHES + 2 * GAP, heading, transform=figure.dpi_scale_trans, parse_math=False)
        for place, step in enumerate(_evenly(stops[episode] - starts[episode] + 1, STEPS)):
            box = Bbox.from_bounds(INCHES * place + GAP, bottom, INCHES - 2 * GAP, INCHES - 2 * GAP)
            panel = figure.add_axes(box.transformed(figure.dpi_scale_trans - figure.transFigure).bounds)
            panel.set_axis_off()
            frame = camera.frames[rows.current[FRAME][starts[episode] + step]]
            panel.imshow(frame[..., :3] if frame.shape[-1] > 2 else frame[..., 0], "gray", vmin=0, vmax=255)
            panel.set_title(f"step {step:,}", fontsize="small", y=1, pad=3)
    figure.savefig(content := io.BytesIO(), format="png", metadata={"Software": MARK})
    return content.getvalue()


def _evenly(count: int, most: int) -> list[int]:
    return [int(number) for number in np.linspace(0, count - 1, min(count, most)).round()]
