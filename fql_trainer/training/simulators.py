"""Which kind of simulator a run gets."""

from collections.abc import Callable

import torch

from fql_trainer.data.dataset import Dataset
from fql_trainer.envs.settings import LearnedSettings, SimulatorSpec
from fql_trainer.envs.simulator import RealSimulator, Simulator
from fql_trainer.envs.video import Filmer
from fql_trainer.ope.learned.model import Model
from fql_trainer.ope.learned.simulator import LearnedSimulator
from fql_trainer.runs.settings import RunSettings
from fql_trainer.support.device import pick_device
from fql_trainer.training.console import fit_progress


def open_simulator(
    spec: SimulatorSpec,
    trained_on: Callable[[], tuple[Dataset, RunSettings]],
    device: torch.device | None = None,
    trains: bool = False,
    filmer: Filmer | None = None,
) -> Simulator:
    """`trained_on` gives the run's data and settings, to a kind that needs them. `trains` is for an online phase."""
    if spec.is_environment:
        return RealSimulator(spec, filmer)
    (dataset, settings), steps = trained_on(), LearnedSettings.parse(spec.kwargs, "env.kwargs").steps
    device, history = device or pick_device(settings.device), settings.model.task_history
    model = Model(dataset, settings.dataset, device, steps, history, spec.max_episode_steps, fit_progress)
    return LearnedSimulator(spec, model, trains)
