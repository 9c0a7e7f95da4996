"""What the two scripts behind docs/results.md share: training a table's runs, and putting the table into that page."""

import argparse
import hashlib
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from fql_trainer.cli.main import main as fql_trainer_main
from fql_trainer.reports.results import Setting, Study, read_studies
from fql_trainer.reports.statistics import iqm
from fql_trainer.runs.folder import runs_under
from fql_trainer.runs.saved import SavedRun

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/results.md"


def command_line(description: str, folder: str, what: str, runs: str) -> argparse.ArgumentParser:
    """A parser that takes the `folder` of the script's inputs, which holds `what`."""
    usage = f"python -m scripts.{runs} {folder} [KEY=VALUE ...] [options]"
    parser = argparse.ArgumentParser(usage=usage, description=description)
    parser.add_argument("folder", type=Path, metavar=folder, help=f"holds {what}")
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE", help="for every run")
    parser.add_argument("--runs", type=Path, default=ROOT / "outputs" / runs, help="where the runs go")
    parser.add_argument("--page", type=Path, help="where the tables go; default: docs/results.md, except for a trial")
    return parser


def places(options: argparse.Namespace, changes: Sequence[str]) -> tuple[Path, Path | None]:
    """The folder for the runs, and the page for the tables.

    A trial, which `changes` the usual settings, gets a folder of its own and leaves docs/results.md as it is.
    """
    if not changes:
        return options.runs, options.page or PAGE
    return options.runs / f"trial-{hashlib.sha256(shlex.join(changes).encode()).hexdigest()[:6]}", options.page


def train(commands: Mapping[str, Sequence[str]], folder: Path, paths: Mapping[str, Path]) -> Study:
    """Each command is a sweep in a folder of its name, where it goes on if it was stopped.

    `paths` gives the values of the commands' variables, such as `$PENDULUM`.
    """
    for name, command in commands.items():
        words = [re.sub(r"\$([A-Z]+)", lambda found: str(paths[found[1]]), word) for word in command]
        code = fql_trainer_main([*words, "logger=none", f"hydra.sweep.dir={folder / name}"])
        if code != 0 and not (code == 1 and _diverged(folder / name)):
            raise SystemExit(f"{shlex.join(command)} could not be run.")
    (study,) = read_studies([run for name in commands for run in runs_under(folder / name)])
    return study


def _diverged(sweep: Path) -> bool:
    """Whether divergence alone made the sweep fail. That is a result, and a crash is none."""
    statuses = {SavedRun(run).status for run in runs_under(sweep)}
    return statuses - {"finished"} == {"diverged"}


def figure(values: Sequence[float], style: str) -> str:
    return iqm([values]).text(style).replace("-", "−") if values else "none finished"


def budget(setting: Setting) -> str:
    """The cells for the seeds, the networks and the updates."""
    config = setting.runs[0].settings.model_dump()
    hidden = config["model"]["hidden"]
    networks = f"{len(hidden)} × {hidden[0]}" if len(set(hidden)) == 1 else str(hidden)
    return f"{len(setting.counted)} of {len(setting.runs)} | {networks} | {config['trainer']['steps']:,}"


def trained_on(study: Study) -> str:
    """The sentence that names the hardware of the runs."""
    machines = {run.summary.hardware or "not recorded" for setting in study.settings for run in setting.runs}
    return f"Hardware: {'; '.join(sorted(machines))}."


def as_typed(commands: Mapping[str, Sequence[str]]) -> list[str]:
    """A block of shell commands. Variables stay unquoted."""
    quoted = ([word if "$" in word else shlex.quote(word) for word in command] for command in commands.values())
    return ["```bash", *(" ".join(["python -m fql_trainer", *words]) for words in quoted), "```"]


def publish(key: str, lines: Sequence[str], page: Path | None) -> None:
    """Prints the table, and replaces what stands between its two marks in `page`, if it has them."""
    text = "\n".join(lines)
    print(f"\n{text}\n")
    if page is not None:
        marks = f"<!-- {key} -->", f"<!-- end of {key} -->"
        content = page.read_text(encoding="utf-8")
        content = re.sub(".*".join(marks), lambda _: f"\n{text}\n".join(marks), content, flags=re.DOTALL)
        page.write_text(content, encoding="utf-8")
