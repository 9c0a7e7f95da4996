"""The part of a report that compares methods over all of its datasets."""

import itertools
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fql_trainer.config.overrides import without
from fql_trainer.config.repeat import INCIDENTAL
from fql_trainer.reports.charts import colours, legend_below
from fql_trainer.reports.figures import Figures
from fql_trainer.reports.results import Study
from fql_trainer.reports.statistics import Interval, Tasks, iqm, performance_profile, probability_of_improvement

NOT_THE_METHOD = (*INCIDENTAL, "env", "env.*", "dataset.path", "dataset.id", "dataset.recorded")
#: The figures that are on one scale for all datasets, the preferred one first. Each has its name and its factor.
SCORES = {"normalized_score": ("Normalised score", 1), "success_rate": ("Success, %", 100)}
THRESHOLDS = 201
#: Only so many of the best methods are compared pair by pair.
MOST_COMPARED = 6


def comparison_section(studies: Sequence[Study], figures: Figures) -> dict[str, Any] | None:
    """It is None unless some method has run on each of several datasets."""
    name = next((name for name in SCORES if by_method(studies, name)), None)
    # The probability of improvement compares runs only within a dataset, so plain returns will do for it.
    if not (scores := by_method(studies, name or "return_mean")):
        return None
    section: dict[str, Any] = {"score": None, "iqms": {}, "profiles": None}
    ranked = sorted(
        scores, key=lambda own: -sum(probability_of_improvement(scores[own], other).value for other in scores.values())
    )
    if name:
        label, factor = SCORES[name]
        scores = {method: [np.multiply(task, factor) for task in tasks] for method, tasks in scores.items()}
        iqms = {method: iqm(sorted(map(list, tasks))) for method, tasks in scores.items()}
        ranked.sort(key=lambda method: -iqms[method].value)
        section = {"score": label, "iqms": {method: interval.text(".1f") for method, interval in iqms.items()}}
        section["profiles"] = figures.add(_profiles(scores, label), "performance_profiles")
    pairs = itertools.combinations(ranked[:MOST_COMPARED], 2)
    chances = {pair: probability_of_improvement(scores[pair[0]], scores[pair[1]]) for pair in pairs}
    section["improvements"] = {pair: chance.text(".2f") for pair, chance in chances.items()}
    section["chances"] = chances and figures.add(_chances(chances), "probability_of_improvement")
    return section if name or chances else None


def by_method(studies: Sequence[Study], figure: str) -> dict[str, Tasks]:
    """For what was run on every dataset with the same words but the task's: that figure of each dataset's runs."""
    scores = defaultdict(list)
    for study in studies:
        methods, commands = defaultdict(list), [setting.runs[0].overrides for setting in study.settings]
        for setting, command in zip(study.settings, commands, strict=True):
            # A key under `dataset` says what the task is, unless runs on the same data differ in it.
            common = [
                word for word in command if word.startswith("dataset.") and all(word in each for each in commands)
            ]
            if values := setting.values(figure):
                methods[tuple(word for word in without(command, *NOT_THE_METHOD) if word not in common)].append(values)
        for method, (first, *others) in methods.items():
            if not others:
                scores[method].append(first)
    everywhere = [method for method, tasks in scores.items() if len(tasks) == len(studies) > 1]
    return {_label(method, everywhere): scores[method] for method in everywhere}


def _label(method: Sequence[str], methods: Sequence[Sequence[str]]) -> str:
    """Its algorithm, and the words that not all methods have."""
    return " ".join(word for word in method if word.startswith("algo=") or not all(word in each for each in methods))


def _profiles(scores: Mapping[str, Tasks], label: str) -> Figure:
    every = np.concatenate([task for tasks in scores.values() for task in tasks])
    margin = 0.05 * (np.ptp(every) or 1)
    thresholds, figure = np.linspace(every.min() - margin, every.max() + margin, THRESHOLDS), Figure()
    axes, lines = figure.add_subplot(), []
    for (method, tasks), colour in zip(scores.items(), colours(len(scores)), strict=True):
        shares, low, high = performance_profile(tasks, thresholds)
        lines += axes.plot(thresholds, shares, color=colour, label=method)
        axes.fill_between(thresholds, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.set(xlabel=label, ylabel="Share of the runs above it", ylim=(-0.02, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    legend_below(figure, lines)
    return figure


def _chances(chances: Mapping[tuple[str, str], Interval]) -> Figure:
    labels = ["\n".join(textwrap.shorten(text, 70) for text in (first, f"over {second}")) for first, second in chances]
    figure = Figure(figsize=(7.5, 0.8 + 0.45 * len(chances)), layout="constrained")
    axes = figure.add_subplot()
    axes.axvline(0.5, color="grey", linestyle="--")
    for place, chance in enumerate(chances.values()):
        if chance.low is not None and chance.high is not None:
            axes.plot([chance.low, chance.high], [place, place], color="C0", linewidth=2)
        axes.plot(chance.value, place, "o", color="C0")
    axes.set_yticks(range(len(labels)), labels, fontsize="small", parse_math=False)
    axes.set(xlabel="Probability of improvement", xlim=(-0.02, 1.02), ylim=(len(labels) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
