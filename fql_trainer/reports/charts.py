"""A report's learning curves: for each setting, the mean over seeds within a band."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fql_trainer.reports.results import Setting, Study
from fql_trainer.runs.curves import RETURN, drawn, mark_online, tidy

#: In one curve. A chart is not wide enough to show more.
MOST_POINTS = 500
MOST_IN_A_LEGEND = 24


def colours(count: int) -> list[str]:
    if count <= 10:
        return [to_hex(colormaps["tab10"](number)) for number in range(count)]
    return [to_hex(colormaps["turbo"](share)) for share in np.linspace(0.05, 0.95, count)]


def charts(study: Study, points: int) -> Iterator[tuple[str, Figure]]:
    """A figure for each metric. All their curves together have about that many `points`."""
    lines = [line for setting in study.settings for run in setting.runs for line in run.metrics]
    metrics = drawn(lines)
    each = min(MOST_POINTS, max(2, points // max(1, len(metrics) * len(study.settings))))
    for metric in metrics:
        yield metric, _chart(study.settings, metric, study.dataset.mean_return, each)


def band(setting: Setting, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps that all runs have logged, and their values as [runs, steps]. Unfinished runs count if none ended."""
    runs, by_step = [run for run in setting.counted or setting.runs if run.metrics] or setting.runs, defaultdict(list)
    for line in (line for run in runs for line in run.metrics if line.get(metric) is not None):
        by_step[line["step"]].append(line[metric])
    steps = sorted(step for step, values in by_step.items() if len(values) == len(runs))
    return np.array(steps), np.array([by_step[step] for step in steps]).reshape(-1, len(runs)).T


def thinned(steps: np.ndarray, values: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """At most that many points, each the mean of consecutive ones and placed at the last of them.

    >>> thinned(np.array([10, 20, 30, 40]), np.array([[1.0, 3.0, 5.0, 9.0]]), 2)
    (array([20, 40]), array([[2., 7.]]))
    """
    if len(steps) <= points:
        return steps, values
    edges = np.linspace(0, len(steps), points + 1).astype(int)
    return steps[edges[1:] - 1], np.add.reduceat(values, edges[:-1], 1) / np.diff(edges)


def _chart(settings: Sequence[Setting], metric: str, data_return: float | None, points: int) -> Figure:
    figure = Figure()
    axes, lines = figure.add_subplot(), []
    for setting, colour in zip(settings, colours(len(settings)), strict=True):
        steps, values = thinned(*band(setting, metric), points)
        if len(steps):
            style = {"marker": "o" if len(steps) <= 20 else None, "linestyle": "-" if setting.counted else ":"}
            lines += axes.plot(steps, values.mean(0), color=colour, markersize=3, label=setting.label, **style)  # type: ignore[arg-type]
            axes.fill_between(steps, values.min(0), values.max(0), color=colour, alpha=0.18, linewidth=0)
    if len(lines) > MOST_IN_A_LEGEND:
        rest = f"and {len(lines) - MOST_IN_A_LEGEND + 1} more, whose colours the report's table gives"
        lines[MOST_IN_A_LEGEND - 1 :] = [Line2D([], [], linestyle="none", label=rest)]
    if metric == RETURN and data_return is not None:
        lines.append(axes.axhline(data_return, color="grey", linestyle="--", label="the data's mean return"))
    trainers = [setting.runs[0].settings.trainer for setting in settings]
    for step in {trainer.steps for trainer in trainers if trainer.online_steps}:
        mark_online(axes, step)
    tidy(axes, metric)
    legend_below(figure, lines)
    return figure


def legend_below(figure: Figure, lines: Sequence[Line2D]) -> None:
    """The figure grows to make room, so that the legend never hides a curve."""
    texts = [str(line.get_label()).encode(errors="backslashreplace").decode() for line in lines]
    labels = [textwrap.fill(text, 54, max_lines=4, break_on_hyphens=False) for text in texts]
    below = 0.1 + sum(0.14 * label.count("\n") + 0.2 for label in labels)  # in inches
    figure.set_size_inches(4.4, height := 3.1 + below)
    figure.subplots_adjust(0.16, (below + 0.5) / height, 0.96, 1 - 0.31 / height)
    corner = 0.03, below / height
    legend = figure.legend(lines, labels, loc="upper left", bbox_to_anchor=corner, fontsize="small", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
