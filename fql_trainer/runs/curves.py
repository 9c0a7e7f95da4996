"""A run's learning curves, as one picture."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fql_trainer.evaluation.figures import FIGURES
from fql_trainer.support.files import write_atomically

Lines = Sequence[Mapping[str, float | None]]

#: Panels that show a line within a band, whose edges follow from the metrics given.
RETURN, Q = "eval/return_mean", "train/q_mean"
#: All that training logs by itself. Of `eval.info`, only the means are not among these, and so get a panel.
BUILT_IN = re.compile(rf"step|(train|validation|online|time)/.*|eval/({'|'.join(FIGURES)}|info/.*_(sum|last))")
MOST_ADDED = 12


def drawn(lines: Lines) -> list[str]:
    """The metrics that get a panel: the return, every loss, Q, and what `eval.info` and callbacks have added."""
    logged = list(dict.fromkeys(name for line in lines for name in line))
    losses = [name for name in logged if name.startswith("train/loss_")]
    usual = [name for name in (RETURN, "eval/success_rate", "online/return_mean", *losses, Q) if name in logged]
    return [*usual, *[name for name in logged if not BUILT_IN.fullmatch(name)][:MOST_ADDED]]


def draw_curves(
    path: Path, lines: Lines, title: str, data_return: float | None, online_from: int | None = None
) -> None:
    if not (names := drawn(lines)):
        return
    columns = len(names) if len(names) <= 3 else 2 if len(names) == 4 else 3
    rows = math.ceil(len(names) / columns)
    width, height = 4.2 * columns, 3 * rows + 0.4
    figure = Figure(figsize=(width, height))
    # Fixed margins: an automatic layout draws everything twice, which adds up over a sweep's runs.
    figure.subplots_adjust(0.7 / width, 0.55 / height, 1 - 0.2 / width, 1 - 0.75 / height, wspace=0.25, hspace=0.42)
    title = title.encode(errors="backslashreplace").decode()
    # Matplotlib's own wrapping would read the text between two dollar signs as a formula.
    figure.suptitle(textwrap.fill(title, 42 * columns, max_lines=2), parse_math=False, usetex=False)
    for index, name in enumerate(names, 1):
        _panel(axes := figure.add_subplot(rows, columns, index), lines, name, data_return)
        if online_from is not None:
            mark_online(axes, online_from)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script
        figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    write_atomically(path, picture.getvalue())


def _panel(axes: Axes, lines: Lines, name: str, data_return: float | None) -> None:
    def series(metric: str) -> np.ndarray:
        return np.array([line.get(metric) for line in lines if name in line], dtype=float)

    steps, values = series("step"), series(name)
    axes.plot(steps, values, marker="o" if len(steps) <= 20 else None, markersize=3)
    if name == RETURN:
        spread = series("eval/return_std")
        axes.fill_between(steps, values - spread, values + spread, alpha=0.2, label="± deviation over episodes")
        if data_return is not None:
            axes.axhline(data_return, color="grey", linestyle="--", label="the data's mean return")
    elif name == Q:
        axes.fill_between(steps, series("train/q_min"), series("train/q_max"), alpha=0.2, label="range in a batch")
    held_out = name.replace("train/loss_", "validation/loss_")
    if validated := held_out != name and held_out in lines[0]:
        axes.plot(steps, series(held_out), label="validation")
    if name in (RETURN, Q) or validated:
        axes.legend(fontsize="small", frameon=False)
    tidy(axes, name)


def mark_online(axes: Axes, step: int) -> None:
    axes.axvline(step, color="black", linewidth=0.8)
    axes.annotate("online →", (step, 1), (3, -10), axes.get_xaxis_transform(), "offset points", fontsize="small")


def tidy(axes: Axes, title: str) -> None:
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="update", xlim=(0, None))
    axes.locator_params(nbins=5)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
