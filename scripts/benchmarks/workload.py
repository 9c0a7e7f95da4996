"""What every benchmark trains on: random transitions in HalfCheetah's shapes, and FQL's defaults."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from fql_trainer.config.compose import compose
from fql_trainer.config.jobs import make_job
from fql_trainer.data.task import load_task
from fql_trainer.learner.learner import Learner
from fql_trainer.preprocessing.fitting import fit_preprocessor
from fql_trainer.replay.replay import Replay
from fql_trainer.runs.job import Job
from fql_trainer.support.device import model_of, pick_device
from fql_trainer.support.limits import usable_cores

OBSERVATION, ACTION, ROWS = 17, 6, 1_000_000


def write_data(folder: Path, rows: int = ROWS) -> str:
    """Returns the setting that names the file."""
    rng = np.random.default_rng(0)
    observations = rng.standard_normal((rows + 1, OBSERVATION), np.float32)
    np.savez(
        folder / "data.npz",
        observations=observations[:-1],
        next_observations=observations[1:],
        actions=np.tanh(rng.standard_normal((rows, ACTION), np.float32)),
        rewards=rng.standard_normal(rows, np.float32),
        timeouts=np.arange(rows) % 1000 == 999,
    )
    return f"dataset.path={folder / 'data.npz'}"


def job_for(overrides: Sequence[str]) -> Job:
    return make_job(*compose(overrides), Path.cwd())


def replay_for(job: Job) -> Replay:
    dataset = load_task(job.settings.dataset, job.settings.env).dataset
    return Replay(dataset, fit_preprocessor(dataset, job.settings.dataset), pick_device(job.settings.device))


def learner_for(job: Job, replay: Replay, runs: int) -> Learner:
    learner = Learner([job.agent] * runs, range(runs), replay, job.settings.trainer)
    learner.accelerate()
    return learner


def hardware(device: torch.device) -> str:
    threads = f", {torch.get_num_threads()} of {usable_cores()} threads" if device.type == "cpu" else ""
    return model_of(device) + threads
