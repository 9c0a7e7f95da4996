"""Runs as a report sees them: by dataset, and within one by setting."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fql_trainer.config.repeat import overrides_for, what_differs
from fql_trainer.envs.given import NAMESPACE
from fql_trainer.envs.probe import differ
from fql_trainer.runs.folder import RunFolder
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.summary import DataSummary, Summary
from fql_trainer.support.errors import UserError
from fql_trainer.sweeps.table import counted

log = logging.getLogger(__name__)


class Result(SavedRun):
    """A run that has started."""

    summary: Summary

    def __init__(self, path: Path, summary: Summary) -> None:
        super().__init__(path)
        self.summary, settings = summary, self.settings
        self.metrics = self.folder.metrics.read()
        # A preset that could not download its data must use the recorded data again, even if it now could.
        if settings.env.dataset and summary.dataset.comes_from("recorded"):
            settings = settings.replace({"dataset.recorded": True})
        #: What repeats the run.
        self.overrides = overrides_for(settings)

    @property
    def command(self) -> str:
        words = [word for word in self.overrides if not word.startswith(f"env.id={NAMESPACE}")]
        given = ", data=data" if self.summary.dataset.comes_from("memory") else ""
        given += ", env=env" if words != self.overrides else ""
        if given:
            return f"fql_trainer.train({words}{given})"
        return shlex.join(["fql-trainer", *self.overrides])


@dataclass(frozen=True)
class Setting:
    label: str
    runs: list[Result]

    @property
    def counted(self) -> list[Result]:
        return counted(self.runs)

    def values(self, name: str) -> list[float]:
        """In rising order, so that no figure depends on where the runs lie."""
        return sorted(value for run in self.counted if (value := run.figure(name)) is not None)


@dataclass(frozen=True)
class Study:
    """All that was trained on one dataset."""

    dataset: DataSummary
    settings: list[Setting]

    @property
    def caveats(self) -> list[str]:
        """Why its scores cannot be compared with published ones."""
        simulators = [run.summary.simulator for setting in self.settings for run in setting.runs]
        return list(dict.fromkeys(simulator.caveat for simulator in simulators if simulator and simulator.caveat))


def read_studies(folders: Sequence[Path]) -> list[Study]:
    by_data = defaultdict(list)
    for folder in map(RunFolder, folders):
        if summary := folder.read_summary():
            result = Result(folder.path, summary)
            if summary.step and not result.metrics:
                log.warning(f"{folder.metrics.path} is missing or empty, so that run has no curves. Copy it back.")
            by_data[summary.dataset.fingerprint].append(result)
        else:
            log.warning(f"{folder.path} has no summary.json, and is left out. `resume` writes one.")
    if not by_data:
        raise UserError("None of these runs has begun, so there is nothing to report. Train or resume them first.")
    return [Study(results[0].summary.dataset, _settings(results)) for results in by_data.values()]


def _settings(results: Sequence[Result]) -> list[Setting]:
    wherever = {"dataset.path": None, "dataset.id": None, "dataset.recorded": False}  # it is the same data
    labels = what_differs([result.settings.replace(wherever) for result in results])
    by_label = defaultdict(list)
    for result, label in zip(results, labels, strict=True):
        algorithm = f"algo={result.settings.algo.name}"
        by_label[label if label.startswith(algorithm) else f"{algorithm} {label}".strip()].append(result)
    return [setting for label, runs in by_label.items() for setting in _by_environment(label, runs)]


def _by_environment(label: str, runs: Sequence[Result]) -> list[Setting]:
    """Environments that were passed as `env=` may differ although the settings do not."""
    groups: list[list[Result]] = []
    for run in runs:
        alike = (group for group in groups if not differ(group[0].summary.simulator_probe, run.summary.simulator_probe))
        if (group := next(alike, None)) is None:
            groups.append(group := [])
        group.append(run)
    if len(groups) == 1:
        return [Setting(label, groups[0])]
    return [Setting(f"{label}, in the environment of {group[0].path.name}", group) for group in groups]
