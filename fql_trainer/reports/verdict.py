"""The part of a report that shows `tune`'s verdict, and the evidence for it."""

import logging
import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fql_trainer.reports.evidence import CandidateEvidence, Evidence, Simulated, doubly_robust_cells, read_evidence
from fql_trainer.reports.figures import Figures
from fql_trainer.reports.statistics import style_for
from fql_trainer.runs.choice import read_choice

log = logging.getLogger(__name__)

LOG_COLOUR, CHOSEN_COLOUR, OTHER_COLOUR, RULED_OUT_COLOUR = "#565d66", "#7a3fb0", "#1f77b4", "#b9bec5"
#: The model's errors are listed for this many columns, the worst first.
MOST_COLUMNS = 30


def verdict_section(folder: Path, figures: Figures, prefix: str = "") -> dict[str, Any] | None:
    """What `verdict.html` shows. It is None for a folder in which `tune` has not chosen."""
    if not (choice := read_choice(folder)):
        return None
    if changed := choice.changed_runs(folder):
        log.warning(f"The verdict in {folder} is out of date, because {changed[0]} has changed. `resume` renews it.")
        return {"folder": folder.name, "changed": changed}
    chosen, shortlist = choice.chosen and Path(choice.chosen).name, [Path(run).name for run in choice.shortlist]
    evidence = read_evidence(folder)
    section: dict[str, Any] = {"folder": folder.name, "changed": [], "choice": choice, "evidence": evidence}
    section |= {"chosen": chosen, "shortlist": shortlist}
    if evidence is None:
        return section
    candidates = [evidence.logged, *evidence.candidates]
    section["rows"] = list(zip(candidates, _rows(candidates, evidence), strict=True))
    section["responses"] = evidence.responses and figures.add(_responses(evidence), f"{prefix}verdict_responses")
    if evidence.check:
        section["errors"] = sorted(evidence.check.errors.items(), key=lambda entry: -entry[1])[:MOST_COLUMNS]
        section["returns"] = figures.add(_returns(evidence, chosen), f"{prefix}verdict_returns")
        shown = shortlist[:2] or [evidence.candidates[0].run]
        section["actions"] = figures.add(_actions(evidence, shown), f"{prefix}verdict_actions")
    return section


def _rows(candidates: list[CandidateEvidence], evidence: Evidence) -> list[dict[str, str]]:
    """Each column has one number format."""
    estimates = style_for([candidate.estimate for candidate in candidates])
    rows = [
        {"Fitted Q": f"{candidate.estimate:{estimates}}", **doubly_robust_cells(candidate.doubly_robust, estimates)}
        for candidate in candidates
    ]
    if not (simulated := [candidate.simulated for candidate in candidates if candidate.simulated]):
        return rows
    style, trusted = style_for([backtest.mean for backtest in simulated]), evidence.check and not evidence.check.fault
    styles = {name: _fixed_point([backtest.columns[name] for backtest in simulated]) for name in simulated[0].columns}
    return [
        {
            "Return in the model": f"{backtest.mean:{style}}",
            "Ensemble's range": f"{backtest.low:{style}} to {backtest.high:{style}}" if number else "",
            "Sure gain": f"{backtest.sure_gain:+{style}}" if number and trusted else "",
            "Unfamiliar": f"{backtest.unfamiliar:.1%}",
            **{f"Mean {name}": f"{mean:{styles[name]}}" for name, mean in backtest.columns.items()},
            **{f"Breaks {limit}": _breaks(backtest, limit, in_the_model=number > 0) for limit in backtest.broken},
            **row,
        }
        for number, (backtest, row) in enumerate(zip(simulated, rows, strict=True))
    ]


def _fixed_point(values: list[float]) -> str:
    """With three digits of the largest value.

    >>> format(0.00001, _fixed_point([0.00428, 0.00001]))
    '0.00001'
    """
    largest = max((abs(value) for value in values if value and math.isfinite(value)), default=1)
    return f",.{max(0, 2 - math.floor(math.log10(largest)))}f"


def _breaks(backtest: Simulated, limit: str, in_the_model: bool) -> str:
    where = " in the model" if in_the_model else " in the log"
    if share := backtest.broken[limit]:
        return f"{100 * share:.3g}%{where}"
    return "unknown (leaves the data)" if backtest.leaves_the_data else f"never{where}"


def _returns(evidence: Evidence, chosen: str | None) -> Figure:
    simulated = {candidate.run: candidate.simulated for candidate in evidence.candidates if candidate.simulated}
    figure = Figure(figsize=(7.5, 1.1 + 0.26 * len(simulated)), layout="constrained")
    axes = figure.add_subplot()
    for place, (name, backtest) in enumerate(simulated.items()):
        colour = CHOSEN_COLOUR if name == chosen else RULED_OUT_COLOUR if backtest.objection else OTHER_COLOUR
        axes.plot([backtest.low, backtest.high], [place, place], color=colour, linewidth=2)
        axes.plot(backtest.mean, place, "o", color=colour)
    assert evidence.logged.simulated is not None
    line = axes.axvline(evidence.logged.simulated.mean, color=LOG_COLOUR, linestyle="--", label="the logged behaviour")
    kinds = {"chosen": CHOSEN_COLOUR, "other candidates": OTHER_COLOUR} if chosen else {"candidates": OTHER_COLOUR}
    kinds["ruled out"] = RULED_OUT_COLOUR
    keys = [Line2D([], [], color=colour, marker="o", label=label) for label, colour in kinds.items()]
    figure.legend(handles=[*keys, line], loc="outside upper right", ncols=4, frameon=False)
    axes.set_yticks(range(len(simulated)), list(simulated), parse_math=False)
    axes.set(xlabel="return in the learned simulator", ylim=(len(simulated) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure


def _responses(evidence: Evidence) -> Figure:
    rows, columns = len(evidence.responses), max(1, *(len(response.curves) for response in evidence.responses))
    figure = Figure(figsize=(3.1 * columns, 0.3 + 2 * rows), layout="constrained")
    for response, row in zip(evidence.responses, figure.subplots(rows, columns, squeeze=False), strict=True):
        for axes, (name, curve) in zip(row, response.curves.items(), strict=False):
            axes.axhline(0, color=RULED_OUT_COLOUR, linewidth=1)
            axes.plot([0, *curve], color=CHOSEN_COLOUR)
            axes.set_title(response.step, loc="left", fontsize=10, parse_math=False)
            axes.set_ylabel(name, parse_math=False)
            axes.set_xlabel("steps")
            axes.spines[["top", "right"]].set_visible(False)
    return figure


def _actions(evidence: Evidence, names: list[str]) -> Figure:
    by_name = {
        candidate.run: candidate.simulated.actions
        for candidate in (evidence.logged, *evidence.candidates)
        if candidate.simulated
    }
    shown = {"logged": by_name[evidence.logged.run]} | {name: by_name[name] for name in names if name in by_name}
    figure = Figure(figsize=(10, 0.9 + 1.5 * len(shown["logged"])), layout="constrained")
    every = figure.subplots(len(shown["logged"]), sharex=True, squeeze=False)[:, 0]
    for axes, column in zip(every, shown["logged"], strict=True):
        for (name, actions), colour in zip(
            shown.items(), (RULED_OUT_COLOUR, CHOSEN_COLOUR, OTHER_COLOUR), strict=False
        ):
            axes.plot(actions[column], color=colour, linewidth=1.2, drawstyle="steps-post", label=name)
        if labels := evidence.labels.get(column):
            axes.set_yticks(range(len(labels)), labels, parse_math=False)
        axes.set_title(f"action {column}" if column.isdecimal() else column, loc="left", fontsize=10, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    every[-1].set_xlabel("step")
    legend = figure.legend(handles=every[0].lines[:], loc="outside upper right", ncols=len(shown), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
