"""A policy beside a log that it did not steer: what it would have done, and whether the system has changed."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fql_trainer.data.dataset import Dataset
from fql_trainer.ope.learned.drift import Drift, drift
from fql_trainer.ope.learned.model import Model, why_not_learnable
from fql_trainer.ope.proposals import continues
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.supervisor import patience_of
from fql_trainer.preprocessing.cells import action_cells
from fql_trainer.support.device import pick_device
from fql_trainer.support.errors import UserError
from fql_trainer.sweeps.listing import read_notes
from fql_trainer.training.console import fit_progress
from fql_trainer.tuning.logs import own_log


def step_table(policy: Policy, dataset: Dataset, proposed: np.ndarray) -> pd.DataFrame:
    """A row for each transition, with the logged actions beside the `proposed` ones."""
    action, episode = policy.spec.action, dataset.episode_of_each
    columns: dict[str, Any] = {"episode": episode, "step": dataset.index - dataset.episodes.starts[episode]}
    for prefix, values in (("", dataset.actions.values[dataset.index]), ("proposed ", proposed)):
        cells = action_cells(values[:, 0].astype(int) if action.discrete else values, action)
        columns |= {prefix + name: column for name, column in cells.items()}
    if policy.scaling.coverage is None:
        return pd.DataFrame(
            columns | dict.fromkeys(("unfamiliar", "fallback"), pd.array([None] * len(episode), "boolean"))
        )
    follows = continues(dataset, np.arange(len(dataset)))
    unfamiliar = unfamiliar_steps(policy, dataset, proposed)
    since = _steps_since(unfamiliar)
    waits = unfamiliar.cumsum().astype(bool) & (since < patience_of(policy.spec)) & (since <= _steps_since(~follows))
    return pd.DataFrame(columns | {"unfamiliar": unfamiliar, "fallback": waits})


def unfamiliar_steps(policy: Policy, dataset: Dataset, actions: np.ndarray) -> np.ndarray:
    """As `decide` would flag each transition with that action, a sensor that has stuck included."""
    observations, follows = dataset.rows.observations[dataset.index], continues(dataset, np.arange(len(dataset)))
    scaling, seen = policy.scaling, torch.tensor(observations, dtype=torch.float32)
    flags = scaling.unfamiliar(seen, torch.tensor(actions, dtype=torch.float32))
    if scaling.ranges is not None:
        repeats = (
            (observations == np.roll(observations, 1, 0)) & follows[:, None] & (scaling.ranges.restless.numpy() > 0)
        )
        ages = 1 + np.column_stack([_steps_since(~column) for column in repeats.T])
        flags |= scaling.has_dead_sensor(torch.cat([seen, torch.from_numpy(ages).float()], -1))
    return flags.numpy()


def _steps_since(flags: np.ndarray) -> np.ndarray:
    """
    >>> _steps_since(np.array([True, False, False, True])).tolist()
    [0, 1, 2, 0]
    """
    numbers = np.arange(len(flags))
    return np.asarray(numbers - np.maximum.accumulate(np.where(flags, numbers, 0)))


def drift_since_training(run: Path, policy: Policy, newer: Dataset, trained_on: Any, steps: int | None) -> Drift:
    """The simulator that `tune` has learned is taken from the cache. Otherwise one is learned now."""
    try:
        task, settings = own_log(run, trained_on)
    except UserError as error:
        return Drift(None, f"That needs the data that the run was trained on. {error}", {})
    if cause := why_not_learnable(task.dataset):
        return Drift(None, f"No simulator can be learned from the run's data, because {cause}.", {})
    steps = steps or (read_notes(run.parent).get("tune") or {}).get("fit_steps")
    device, longest = pick_device(settings.device), settings.env.max_episode_steps
    return drift(
        Model(task.dataset, settings.dataset, device, steps, policy.spec.history, longest, fit_progress), newer
    )
