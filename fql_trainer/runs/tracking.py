"""Logging a run to Weights & Biases. No failure here stops training."""

import contextlib
import functools
import json
import logging
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fql_trainer.evaluation.figures import as_metrics
from fql_trainer.runs.job import Job
from fql_trainer.runs.metrics import RATE
from fql_trainer.runs.summary import DataSummary, Summary
from fql_trainer.support.errors import first_line

log = logging.getLogger(__name__)

#: W&B's own defaults wait 90 seconds to connect, and for ever to finish.
SECONDS_TO_WAIT = {"init_timeout": 20, "finish_timeout": 30}
#: Without the flag it skips a launch that began online, though its upload may have stopped short.
SYNC = "wandb sync --include-online"


class Tracker:
    """One W&B run, or nothing under another logger. Several can be live in one process.

    It passes over the steps that an earlier launch has logged, since `wandb sync` would upload them twice.
    `earlier` is that launch's summary.
    """

    def __init__(self, job: Job, dataset: DataSummary, earlier: Summary | None) -> None:
        self._run: Any = None
        self._job, self._logged = job, 0
        self.id = (earlier.wandb_id if earlier else None) or _id_on_disk(job.folder)
        #: The last step in W&B's files, once they are known to be whole.
        self.last_step: int | None = None
        if job.settings.logger.name != "wandb":
            return
        files, was_offline = _files(job.folder), any(job.folder.glob("wandb/offline-run-*"))
        for mode in dict.fromkeys([_preferred_mode(), "offline"]):
            with self._guard(f"could not start an {mode} run"):
                self._run = _start(job, dataset, mode, self.id)
                self.id = self._run.id
                if not self._run.offline and not self._run.disabled:
                    log.info("W&B: %s", self._run.url, extra={"folder": job.folder})
                    self._logged = max(0, self._run.step - 1)  # the service knows what has reached it
                if self._run.offline or was_offline:
                    self._logged = max(self._logged, (earlier.wandb_step if earlier else 0) or _last_step_in(files))
                break

    def log(self, line: Mapping[str, float]) -> None:
        if self._run is not None and line["step"] > self._logged:
            with self._guard("stopped taking metrics"):
                self._run.log(dict(line), step=int(line["step"]), commit=True)
                self._logged = int(line["step"])

    def finish(self, summary: Summary) -> None:
        if self._run is not None:
            runs = f"{shlex.quote(str(self._job.folder))}/wandb/*run-*"
            with self._guard("could not finish the run", f" `{SYNC} {runs}` uploads the rest."):
                final = as_metrics(summary.eval.as_json() if summary.eval else {})
                self._run.summary.update({"status": summary.status, **final})
                self._run.finish(exit_code=int(summary.status != "finished"))
                self.last_step = self._logged
            self._run = None

    @contextlib.contextmanager
    def _guard(self, failure: str, remedy: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            message = "W&B %s: %s. metrics.jsonl has every figure, and training is not affected.%s"
            log.warning(message, failure, first_line(error), remedy, extra={"folder": self._job.folder})


def _files(folder: Path) -> list[Path]:
    """One for each launch, the newest first."""
    files = folder.glob("wandb/*run-*/run-*.wandb")
    return sorted(files, key=lambda file: file.parent.name.removeprefix("offline-"), reverse=True)


def _last_step_in(files: Sequence[Path]) -> int:
    """After a kill, only the files themselves know how much of W&B's buffer reached the disk."""
    for file in files:
        command = [sys.executable, "-m", "wandb", "leet", "history", str(file), "--keys", RATE, "--last", "1"]
        if rows := json.loads(subprocess.run(command, capture_output=True).stdout or "{}").get("rows"):
            return int(rows[-1]["_step"])
    return 0


def _id_on_disk(folder: Path) -> str | None:
    """For a run whose summary does not have it."""
    return next((file.stem.removeprefix("run-") for file in _files(folder)[-1:]), None)


def _preferred_mode() -> str:
    return os.environ.get("WANDB_MODE") or ("online" if _logged_in() else "offline")


@functools.cache
def _logged_in() -> bool:
    import wandb  # late: `logger=none` should not pay for it

    try:
        if wandb.run is not None or wandb.login(prompt=False, verify=False):
            return True
        log.info(f"W&B is not logged in, so it logs offline. `wandb login`, then `{SYNC} RUN/wandb/*run-*`.")
    except Exception as error:
        log.warning("W&B's credentials cannot be used, so it logs offline: %s.", first_line(error))
    return False


def _start(job: Job, dataset: DataSummary, mode: Any, earlier_id: str | None) -> Any:
    import wandb

    logger = job.settings.logger
    waits: dict[str, Any] = {name: os.environ.get(f"WANDB_{name.upper()}", n) for name, n in SECONDS_TO_WAIT.items()}
    return wandb.init(
        project=logger.project,
        entity=logger.entity,
        group=logger.group or (job.sweep.name if job.sweep else None),
        id=earlier_id or (secrets.token_hex(6) if job.sweep else None),  # a WANDB_RUN_ID would merge a sweep's jobs
        resume="allow" if earlier_id and mode == "online" else None,
        allow_val_change=True,
        name=job.name,
        dir=job.folder,
        config=job.settings.model_dump() | {"data": dataset.as_json(), "setting": job.name_without_seed},
        mode=mode,
        reinit="create_new",
        settings=wandb.Settings(silent=True, console="off", finish_timeout_raises=True, **waits),
    )
