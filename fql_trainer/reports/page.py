"""`report.html` and `results.csv`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from fql_trainer.config.text import spelled
from fql_trainer.evaluation.figures import FIGURES as EVALUATED
from fql_trainer.reports.charts import charts, colours
from fql_trainer.reports.comparison import comparison_section
from fql_trainer.reports.figures import Figures
from fql_trainer.reports.results import Setting, Study, read_studies
from fql_trainer.reports.statistics import RESAMPLES, iqm
from fql_trainer.reports.verdict import verdict_section
from fql_trainer.support.errors import UserError
from fql_trainer.support.files import is_foreign, write_output
from fql_trainer.support.schema import flatten
from fql_trainer.sweeps.table import FIGURES, table_row

#: In all of a page's curves. Each takes about 100 bytes.
POINTS = 25_000
#: By these the page and the table of any release are known.
PAGE_MARK = b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">\n<title>"""
TABLE_MARK = b"run,setting,seed,status,step,dataset,fingerprint,"


@dataclass(frozen=True, eq=False)
class Report:
    """What `report` returns.

    Args:
        page: `report.html`, which needs no other file.
        table: `results.csv`.
        figures: A PDF or SVG file for each figure of the page.
        results: The same table as a data frame, with a row for each run.

    Example:
        >>> import fql_trainer
        >>> fql_trainer.report(run_folder, out="paper").table.name
        'results.csv'
    """

    page: Path
    table: Path
    figures: list[Path]
    results: pd.DataFrame

    def __repr__(self) -> str:
        figures = f"\nThe figures are in {self.figures[0].parent}" if self.figures else ""
        return f"Wrote {self.page} and {self.table}{figures}"


def write_report(runs: Sequence[Path], folders: Sequence[Path], out: Path, format: str) -> Report:
    """`folders` give the page its title, and any verdicts of `tune`."""
    studies, figures = read_studies(runs), Figures(out / "figures", format)
    page, table, rows = out / "report.html", out / "results.csv", _rows(studies)
    files = {page: _page(studies, folders, figures), table: _csv(rows)}
    _require_ours(page, table, [*figures.files])
    for file, text in files.items():
        write_output(file, text.encode(errors="backslashreplace"))
    for file, content in figures.files.items():
        write_output(file, content)
    return Report(page, table, [*figures.files], pd.DataFrame(rows, dtype=object).infer_objects())


def _require_ours(page: Path, table: Path, figures: Sequence[Path]) -> None:
    """Only an earlier report is replaced. Its figures are known by lying beside its page."""
    foreign = [file for file, mark in ((page, PAGE_MARK), (table, TABLE_MARK)) if is_foreign(file, mark)]
    for file in filter(Path.is_file, figures):
        if not page.is_file() or b"Matplotlib" not in file.read_bytes():
            foreign.append(file)
    if foreign:
        raise UserError(
            f"{foreign[0]} is not part of an earlier report, so it is not replaced. Choose another folder with --out, "
            "or move that file away."
        )


def _page(studies: Sequence[Study], folders: Sequence[Path], figures: Figures) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    prefixes = [f"{number}_" if len(folders) > 1 else "" for number in range(len(folders))]
    verdicts = [verdict_section(folder, figures, prefix) for folder, prefix in zip(folders, prefixes, strict=True)]
    common = os.path.commonpath([folder.parent for folder in folders])
    return templates.get_template("page.html").render(
        title=", ".join(folder.name for folder in folders[:3]) + (", …" if len(folders) > 3 else ""),
        verdicts=[verdict for verdict in verdicts if verdict],
        sections=[_section(study, len(studies), figures) for study in studies],
        overall=comparison_section(studies, figures),
        resamples=f"{RESAMPLES:,}",
        relative=lambda path: os.path.relpath(path, common),
    )


def _section(study: Study, datasets: int, figures: Figures) -> dict[str, Any]:
    prefix = f"{Path(study.dataset.name).name}_{study.dataset.fingerprint[:6]}_" if datasets > 1 else ""
    rows = [_row(setting) for setting in study.settings]
    configs = [dict(flatten(run.settings.model_dump())) for setting in study.settings for run in setting.runs]
    shared = {key: value for key, value in configs[0].items() if all(config.get(key) == value for config in configs)}
    return {
        "data": study.dataset,
        "notes": [*study.caveats, *study.dataset.warnings],
        "headings": list(dict.fromkeys(heading for row in rows for heading in row)),
        "settings": list(zip(study.settings, colours(len(rows)), rows, strict=True)),
        "charts": {metric: figures.add(chart, prefix + metric) for metric, chart in charts(study, POINTS // datasets)},
        "shared": {key: spelled(value) for key, value in shared.items() if value not in (None, {}, [])},
    }


def _row(setting: Setting) -> dict[str, str]:
    row = table_row(setting.runs)
    for name, (heading, style) in FIGURES.items():
        if values := setting.values(name):
            row[f"{heading}: IQM"] = iqm([values]).text(style)
    return row


def _rows(studies: Sequence[Study]) -> list[dict[str, Any]]:
    return [
        {
            "run": str(run.path),
            "setting": setting.label,
            **{name: getattr(run.summary, name) for name in ("seed", "status", "step")},
            "dataset": study.dataset.name,
            "fingerprint": study.dataset.fingerprint,
            "data_return": study.dataset.mean_return,
            **{name: run.figure(name) for name in EVALUATED},
            "updates_per_second": run.summary.updates_per_second,
            "command": run.command,
            **{f"info/{name}": value for name, value in (run.summary.eval.info if run.summary.eval else {}).items()},
        }
        for study in studies
        for setting in study.settings
        for run in setting.runs
    ]


def _csv(rows: Sequence[dict[str, Any]]) -> str:
    cells = [{name: as_text(value) for name, value in row.items()} for row in rows]
    return pd.DataFrame(cells, dtype=object).to_csv(index=False, lineterminator="\r\n")


def as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula. It shows one that begins with an apostrophe.

    >>> as_text("=1+1"), as_text(-1.5)
    ("'=1+1", -1.5)
    """
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
