"""The default launcher for `-m`: Hydra's jobs in, stacks out."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict, read_write

from fql_trainer.config.app import Application
from fql_trainer.config.compose import as_stored, resolve
from fql_trainer.config.jobs import in_sweep, make_job, setting_of
from fql_trainer.config.text import escaped
from fql_trainer.support.errors import UserError


class _Result(JobReturn):
    """A result that stays quiet. Hydra's own class would print a failed job's overrides below our table."""

    @property
    def return_value(self) -> Any:
        if self.status == JobStatus.FAILED:
            raise self._return_value
        return self._return_value

    @return_value.setter
    def return_value(self, value: Any) -> None:
        self._return_value = value


def launch(
    job_overrides: Sequence[Sequence[str]],
    first_number: int,
    cluster: str | None,
    parameters: Mapping[str, Any],
    *,
    hydra_context: HydraContext,
    task_function: Application,
    config: DictConfig,
) -> list[JobReturn]:
    folder = Path(config.hydra.sweep.dir).resolve()
    new = not (folder / "sweep.json").exists()
    if config.hydra.job.env_set:
        raise UserError(
            "hydra.job.env_set cannot reach runs that train together in one process. Set those variables in your "
            "shell, or add hydra/launcher=basic to train each run alone."
        )
    shared = set.intersection(*map(set, job_overrides))
    configs, jobs = [], []
    try:
        for number, overrides in enumerate(job_overrides, first_number):
            job_config = hydra_context.config_loader.load_sweep_config(config, list(overrides))
            with open_dict(job_config):
                job_config.hydra.job.id = job_config.hydra.job.num = number
            HydraConfig.instance().set_config(job_config)
            places = folder / str(job_config.hydra.sweep.subdir), as_stored(job_config.hydra.runtime)["cwd"]
            setting = setting_of([override for override in overrides if override not in shared])
            job = make_job(resolve(job_config), *places, task_function.given)
            jobs.append(in_sweep(job, folder, setting))
            with read_write(job_config.hydra.runtime):
                job_config.hydra.runtime.output_dir = escaped(str(job.folder))
            configs.append(job_config)

        from fql_trainer.sweeps.cluster import Cluster  # late, so that a wrong setting need not wait for them
        from fql_trainer.sweeps.sweep import run_sweep, shortfall

        for job_config in configs:
            hydra_context.callbacks.on_job_start(config=job_config, task_function=task_function)
        runs = run_sweep(jobs, folder, Cluster({"cluster": cluster, **parameters}) if cluster else None)
    except UserError:
        if new:
            _remove_if_unused(folder)
        raise

    task_function.folders += [run.path for run in runs]
    results: list[JobReturn] = []
    for job_config, overrides, run in zip(configs, job_overrides, runs, strict=True):
        result = _Result(overrides=overrides, cfg=job_config, working_dir=str(run.path), status=JobStatus.COMPLETED)
        result.return_value = run.figure("return_mean")
        if run.status != "finished":
            result.status, result.return_value = JobStatus.FAILED, shortfall(runs)
        hydra_context.callbacks.on_job_end(config=job_config, job_return=result)
        results.append(result)
    return results


def require_our_record(config: DictConfig) -> None:
    """Hydra is about to write `multirun.yaml`, over any file of that name."""
    file = Path(config.hydra.sweep.dir) / "multirun.yaml"
    if file.is_file() and not (file.with_name("sweep.json").exists() or b"StackLauncher" in file.read_bytes()):
        raise UserError(
            f"{file} was not written by fql_trainer, so it is not replaced. Choose another hydra.sweep.dir."
        )


def _remove_if_unused(folder: Path) -> None:
    """The folder is made, with Hydra's record of the sweep in it and perhaps ours, before all checks are done."""
    if {path.name for path in folder.glob("*")} <= {"multirun.yaml", "sweep.json"}:
        shutil.rmtree(folder, ignore_errors=True)
