"""Training as a Hydra application, with Hydra's flags, sweeps and launchers."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from fql_trainer.config.compose import as_stored, count_jobs, explained, own_hydra, resolve, with_variants
from fql_trainer.config.jobs import in_sweep, make_job, setting_of
from fql_trainer.config.location import CONFIGS
from fql_trainer.config.text import as_typed
from fql_trainer.support.errors import UnfinishedError, UserError
from fql_trainer.support.files import FULL, UNUSABLE

if TYPE_CHECKING:
    from fql_trainer.runs.given import Given

#: From this many, a sweep takes long enough to start that it says why.
MANY_JOBS = 100


class _Failure(BaseException):
    """Carries a single run's error past Hydra, which would put a line of its own before the message."""


class Application:
    """Hydra's task function. Its jobs get what is `given`, and our launcher notes the `folders` that it has trained."""

    def __init__(self, given: "Given | None" = None) -> None:
        self.given = given
        self.folders: list[Path] = []

    def run(self, arguments: Sequence[str]) -> None:
        # Hydra's parser stumbles over settings on both sides of a flag.
        arguments = sorted(map(as_typed, arguments), key=lambda argument: argument not in ("-m", "--multirun"))
        # Another sweeper reads a range as a space to search, and not as a list of jobs.
        grid = not any(re.match("hydra/sweeper=(?!basic$)", word) for word in arguments)
        if grid and (count := count_jobs(arguments)) >= MANY_JOBS:
            print(f"Checking the settings of {count:,} jobs, at a few jobs a second.", file=sys.stderr)
        with (
            with_variants(arguments),
            patch.object(sys, "argv", ["fql-trainer", *arguments]),
            patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # else Hydra prints every error itself, and exits with 1
            own_hydra(),
            explained(arguments),
        ):
            try:
                hydra.main(str(CONFIGS), "config", version_base="1.3")(self)()
            except _Failure as failure:
                raise failure.args[0] from None
            except OSError as error:  # from Hydra's making of the output folder
                if error.errno not in (*UNUSABLE, *FULL):
                    raise
                raise UserError(
                    f"{error.filename or 'The output folder'} cannot be made ({error.strerror}). "
                    "Choose another hydra.run.dir or hydra.sweep.dir."
                ) from error

    def __call__(self, config: DictConfig) -> float | None:
        """A single run, or one job under one of Hydra's own launchers."""
        launch = HydraConfig.get()
        runtime = as_stored(launch.runtime)
        try:
            with explained([]):
                resolved = resolve(config)
            job = make_job(resolved, runtime["output_dir"], runtime["cwd"], self.given)
            if launch.mode == RunMode.MULTIRUN:
                sweep = Path(runtime["cwd"], launch.sweep.dir).resolve()
                job = in_sweep(job, sweep, setting_of(launch.overrides.task))
            elif launch.launcher.get("cluster") or launch.launcher["_target_"].endswith("SlurmLauncher"):
                raise UserError("Hydra uses a launcher only for a sweep, and would train on this machine. Add -m.")

            # Late, so that a wrong setting need not wait for them.
            from fql_trainer.sweeps.cluster import outlasting_sigterm
            from fql_trainer.training.launch import train_alone

            run = outlasting_sigterm(lambda: train_alone(job))
        except (UserError, UnfinishedError) as error:
            with contextlib.suppress(OSError):
                Path(runtime["output_dir"]).rmdir()  # Hydra made it; this succeeds only if it is still empty
            if launch.mode == RunMode.RUN:
                raise _Failure(error) from error
            raise
        print(f"Finished. The policy is in {run.path}")
        return run.objective
