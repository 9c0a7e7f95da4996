"""A sweep's results: mean ± deviation over seeds, for each setting."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from fql_trainer.training.folder import RunFolder
from fql_trainer.training.job import Job, Run

#: Each evaluation figure, with its heading and number format.
FIGURES = {
    "return_mean": ("Return", ",.1f"),
    "normalized_score": ("Normalised score", ".1f"),
    "success_rate": ("Success", ".0%"),
}


def results_table(jobs: Sequence[Job], runs: Sequence[Run]) -> str:
    """Only finished runs enter a figure, and the others are counted beside it. Different data is never pooled."""
    settings = defaultdict(list)
    for job, run in zip(jobs, runs, strict=True):
        settings[job.setting or "all"].append(run)
    rows = []
    for setting, own in settings.items():
        datasets = {_fingerprint(run): run.summary["dataset"]["name"] for run in own if _fingerprint(run)}
        if len(datasets) <= 1:
            rows.append(_row(setting, own))
        else:
            for fingerprint in dict.fromkeys(map(_fingerprint, own)):
                label = f"{setting} on {datasets[fingerprint]} ({fingerprint})" if fingerprint else setting
                rows.append(_row(label, [run for run in own if _fingerprint(run) == fingerprint]))
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [headings, *([row.get(heading, "") for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _fingerprint(run: Run) -> str | None:
    return run.summary.get("dataset", {}).get("fingerprint")


def _row(label: str, runs: Sequence[Run]) -> dict[str, str]:
    statuses = Counter("failed" if "error" in run.summary else run.summary["status"] for run in runs)
    # A seed that was given twice gives the same run twice, which is no further evidence.
    by_seed = {run.summary["seed"]: run for run in runs if run.summary["status"] == "finished"}
    columns = defaultdict(list)
    for run in by_seed.values():
        for column, value in _figures(run).items():
            columns[column].append(value)
    row = {"Setting": label, "Runs": ", ".join(f"{count} {status}" for status, count in statuses.items())}
    for (heading, style), values in columns.items():
        deviation = f" ± {statistics.stdev(values):{style}}" if len(values) > 1 else ""
        row[heading] = f"{statistics.mean(values):{style}}{deviation}"
    return row


def _figures(run: Run) -> dict[tuple[str, str], float]:
    """The evaluation, or without a simulator the last losses."""
    if evaluation := run.summary["eval"]:
        return {column: evaluation[name] for name, column in FIGURES.items() if evaluation[name] is not None}
    last = RunFolder(run.path).read_metrics()[-1]
    losses = {name: value for name, value in last.items() if name.startswith("train/loss_") and value is not None}
    return {(name.removeprefix("train/"), ".3g"): value for name, value in losses.items()}
