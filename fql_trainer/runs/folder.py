"""The files in a run's folder."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
import yaml
from pydantic import ValidationError

from fql_trainer.runs.metrics import MetricsFile
from fql_trainer.runs.settings import RunSettings, without_old_keys
from fql_trainer.runs.summary import SUMMARY_FORMAT, Summary
from fql_trainer.support.errors import UserError, first_line
from fql_trainer.support.files import BEST, CHOICE, write_atomically
from fql_trainer.support.keys import natural

#: The simulators' processes of a run that was killed hold its lock for a moment longer.
SECONDS_TO_WAIT_FOR_LOCK = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.log = path / "train.log"
        self.metrics = MetricsFile(path / "metrics.jsonl")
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
                f"{self.path} cannot be written ({error.strerror}). Choose another hydra.run.dir or hydra.sweep.dir; "
                "to resume a run, copy it to a place that can be written."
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

    def write_settings(self, settings: RunSettings) -> None:
        write_atomically(
            self.config, yaml.safe_dump(settings.model_dump(), sort_keys=False, allow_unicode=True).encode()
        )

    def read_settings(self) -> RunSettings:
        remedy = "Name another folder, or put that file back as it was."
        try:
            config = yaml.safe_load(self.config.read_bytes())
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            raise UserError(f"{self.config} cannot be read ({first_line(error)}). {remedy}") from None
        try:
            if not isinstance(config, dict):
                raise UserError("It holds no settings.")
            return RunSettings.parse(without_old_keys(config))
        except UserError as error:
            raise UserError(f"{self.config} is damaged, or was not written by fql_trainer ({error}) {remedy}") from None

    def predates_gaps(self) -> bool:
        """Whether its release made transitions across holes and resets. The one that mended this wrote `reading: 2`."""
        return yaml.safe_load(self.config.read_bytes())["dataset"].get("reading", 1) == 1

    def write_summary(self, summary: Summary) -> None:
        write_atomically(self.summary, (json.dumps(summary.as_json(), indent=2) + "\n").encode())

    def read_summary(self) -> Summary | None:
        """None if the run has not started."""
        if not self.summary.exists():
            return None
        try:
            summary = json.loads(self.summary.read_bytes())
            if (version := int(summary["format"])) == SUMMARY_FORMAT:
                return Summary.model_validate(summary | {"format": version})
        except ValidationError as error:
            fault = error.errors()[0]
            cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            cause = first_line(error)
        else:
            raise UserError(
                f"{self.summary} has format {version}, and this release reads format {SUMMARY_FORMAT}. "
                "Upgrade fql_trainer."
            )
        raise UserError(f"{self.summary} is damaged ({cause}). Remove it, and `resume` writes it again.")


def run_around(place: Path, file: str = "config.yaml") -> Path | None:
    """The run's folder that is `place`, or holds it as its policy or a checkpoint. It is known by that `file`."""
    place = place.resolve()
    return next((folder for folder in (place, *place.parents[:2]) if (folder / file).is_file()), None)


def runs_under(path: Path) -> list[Path]:
    """The folder itself if it is a run's, and else every run inside it, each once."""
    if RunFolder(path).config.is_file():
        return [path.resolve()]
    inner = sorted((folder for folder in path.glob("*/") if folder.is_dir()), key=lambda folder: natural(folder.name))
    inner = [folder for folder in inner if folder.name != BEST or not (path / CHOICE).exists()]  # a link, or a copy
    searched = [folder for folder in inner if not folder.is_symlink() or RunFolder(folder).config.is_file()]
    return list(dict.fromkeys(run for folder in searched if folder.name[0] != "." for run in runs_under(folder)))


def find_runs(folders: Sequence[Path]) -> list[Path]:
    """The runs in those folders, each once. Their order does not depend on that of the folders."""
    found = []
    for folder in folders:
        if not (runs := runs_under(folder)):
            cause = "holds no run" if folder.is_dir() else "is not a folder"
            raise UserError(f"{folder} {cause}. Name the folder of a run or a sweep, such as one under outputs/.")
        found += runs
    return sorted(set(found), key=lambda run: [natural(part) for part in run.parts])
