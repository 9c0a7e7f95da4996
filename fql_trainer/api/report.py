"""Writing a page, a table and figures for finished runs."""

from collections.abc import Sequence
from typing import Literal

from fql_trainer.api.arguments import Place, Places, listed, only_plugins, path_of, sweep_of, working
from fql_trainer.reports.page import Report, write_report
from fql_trainer.runs.folder import find_runs
from fql_trainer.support.errors import UserError


def report(
    runs: Places, overrides: Sequence[str] = (), *, out: Place | None = None, format: Literal["pdf", "svg"] = "pdf"
) -> Report:
    """Write `report.html`, `results.csv`, and each figure as a file of its own.

    Args:
        runs: Runs, a `Tuning`, or the folders of runs and sweeps.
        overrides: `plugins=[MODULE]`, if the runs need a plugin that is not imported yet.
        out: The folder to write into. By default it is the sweep's for several of its runs, or else the first one.
        format: That of the figures' files.

    Example:
        >>> written = report(run_folder, out="paper")
        >>> written.page.name, written.figures[0].name, list(written.results["status"])
        ('report.html', 'train_loss_qvalue.pdf', ['finished'])
    """
    if format not in ("pdf", "svg"):
        raise UserError(f"format cannot be {format!r}: it should be pdf or svg.")
    places = listed(runs)
    with working():
        only_plugins(overrides)
        found = find_runs([*map(path_of, places)])
        sweep = sweep_of(places) if len(places) > 1 else None
        folders = [sweep] if sweep else [path_of(place).resolve() for place in places]
        return write_report(found, sorted(set(folders)), folders[0] if out is None else path_of(out).resolve(), format)
