"""A sweep's results: mean ± deviation over seeds, for each setting."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from fql_trainer.runs.saved import SavedRun

if TYPE_CHECKING:
    from fql_trainer.runs.job import Job

R = TypeVar("R", bound=SavedRun)

#: Each evaluation figure, with its heading and number format.
FIGURES = {
    "return_mean": ("Return", ",.1f"),
    "normalized_score": ("Normalised score", ".1f"),
    "success_rate": ("Success", ".0%"),
}


def results_table(jobs: Sequence["Job"], runs: Sequence[SavedRun]) -> str:
    """Only finished runs enter a figure, and the others are counted beside it. Different data is never pooled."""
    groups = defaultdict(list)
    for job, run in zip(jobs, runs, strict=True):
        label = job.setting or f"algo={job.agent.algorithm.name}"
        groups[label, run.summary and run.summary.dataset.fingerprint].append(run)
    datasets = Counter(setting for setting, fingerprint in groups if fingerprint)
    rows = []
    for (setting, fingerprint), group in groups.items():
        summary = group[0].summary
        data = f" on {summary.dataset.name} ({fingerprint})" if summary and datasets[setting] > 1 else ""
        rows.append({"Setting": setting + data} | table_row(group))
    return aligned(rows)


def aligned(rows: Sequence[Mapping[str, str]]) -> str:
    """As plain text, without any column that is empty."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row if any(r.get(heading) for r in rows)))
    cells = [headings, *([row.get(heading, "") for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def counted(runs: Sequence[R]) -> list[R]:
    """The finished runs, and each seed once: the same run twice is no further evidence."""
    return list({run.summary.seed: run for run in runs if run.summary and run.status == "finished"}.values())


def table_row(runs: Sequence[SavedRun]) -> dict[str, str]:
    statuses = Counter(map(_status, runs))
    columns = defaultdict(list)
    for run in counted(runs):
        for column, value in _figures(run).items():
            columns[column].append(value)
    row = {"Runs": ", ".join(f"{count} {status}" for status, count in statuses.items())}
    for (heading, style), values in columns.items():
        deviation = f" ± {statistics.stdev(values):{style}}" if len(values) > 1 else ""
        row[heading] = f"{statistics.mean(values):{style}}{deviation}"
    return row


def _status(run: SavedRun) -> str:
    return "failed" if run.error else "stopped early" if run.summary and run.summary.stopped_early else run.status


def _figures(run: SavedRun) -> dict[tuple[str, str], float]:
    """The evaluation, or without a simulator the last losses."""
    if run.summary and run.summary.eval:
        return {column: value for name, column in FIGURES.items() if (value := run.figure(name)) is not None}
    last = [item for line in run.folder.metrics.read()[-1:] for item in line.items()]
    losses = {name: value for name, value in last if name.startswith("train/loss_") and value is not None}
    return {(name.removeprefix("train/"), ".3g"): value for name, value in losses.items()}
