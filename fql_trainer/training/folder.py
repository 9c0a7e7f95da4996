"""The files in a run's folder."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import yaml

from fql_trainer.errors import UserError, first_line
from fql_trainer.files import BEST, CHOICE, write_atomically
from fql_trainer.keys import natural

SUMMARY_FORMAT = 1
#: The simulators' processes of a run that was killed hold its lock for a moment longer.
SECONDS_TO_WAIT_FOR_LOCK = 1

Line = dict[str, Any]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.log = path / "train.log"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.curves = path / "curves.png"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system releases the lock, however this one ends."""
        lock, new = self.path / ".lock", not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(lock).acquire(SECONDS_TO_WAIT_FOR_LOCK)
        except filelock.Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Stop it first, or choose another hydra.run.dir "
                "(hydra.sweep.dir for a sweep)."
            ) from None
        except OSError as error:
            raise UserError(
                f"{error.filename} cannot be made ({error.strerror}). Choose another hydra.run.dir."
            ) from None
        with held:
            try:
                yield
            finally:
                if not self.config.exists():  # no run came of it
                    with contextlib.suppress(OSError):
                        lock.unlink()
                        if new:
                            self.path.rmdir()

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_atomically(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())

    def read_config(self) -> dict[str, Any]:
        remedy = "Name another folder, or put that file back as it was."
        try:
            config = yaml.safe_load(self.config.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise UserError(f"{self.config} cannot be read ({first_line(error)}). {remedy}") from None
        if not isinstance(config, dict) or not all(isinstance(config.get(key), dict) for key in ("algo", "trainer")):
            raise UserError(f"{self.config} was not written by fql_trainer. {remedy}")
        return config

    def append_metrics(self, line: Mapping[str, float]) -> None:
        with self.metrics.open("a") as file:
            print(json.dumps(strict_json(line)), file=file)

    def read_metrics(self, until: float = math.inf) -> list[Line]:
        """Up to that step. A line that a crash cut short is left out."""
        lines = []
        for text in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with contextlib.suppress(ValueError):
                lines.append(json.loads(text))
        return [line for line in lines if line["step"] <= until]

    def rewind_metrics(self, step: int) -> list[Line]:
        """Drop the lines that a run which goes on from `step` will write again, and return the others."""
        lines = self.read_metrics(until=step)
        if self.metrics.exists():
            write_atomically(self.metrics, "".join(json.dumps(line) + "\n" for line in lines).encode())
        return lines

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_atomically(self.summary, (json.dumps(strict_json(summary), indent=2) + "\n").encode())

    def read_summary(self) -> dict[str, Any]:
        if not self.summary.exists():
            return {"status": "not started"}
        try:
            summary = json.loads(self.summary.read_bytes())
            version = summary["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.summary} is damaged ({first_line(error)}). Remove it, and `resume` writes it again."
            ) from None
        if version != SUMMARY_FORMAT:
            raise UserError(
                f"{self.summary} has format {version}, and this release reads format {SUMMARY_FORMAT}. "
                "Upgrade fql_trainer."
            )
        return summary


def runs_under(path: Path) -> list[Path]:
    """The folder itself if it is a run's, and else every run inside it, each once."""
    if RunFolder(path).config.is_file():
        return [path.resolve()]
    inner = sorted((folder for folder in path.glob("*/") if folder.is_dir()), key=lambda folder: natural(folder.name))
    inner = [folder for folder in inner if folder.name != BEST or not (path / CHOICE).exists()]  # a link, or a copy
    searched = [folder for folder in inner if not folder.is_symlink() or RunFolder(folder).config.is_file()]
    return list(dict.fromkeys(run for folder in searched if folder.name[0] != "." for run in runs_under(folder)))


def strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null."""
    if isinstance(value, Mapping):
        return {name: strict_json(inner) for name, inner in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
