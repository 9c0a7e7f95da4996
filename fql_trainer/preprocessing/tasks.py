"""The task that a user asks a policy to do: in an argument of its own, or among the observation's columns."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fql_trainer.preprocessing import cells, inputs
from fql_trainer.specs import Category, TaskSpec
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import Named


def observations_with_task(rows: Any, task: Any, spec: TaskSpec) -> Tensor:
    """`inputs.observations`, for a policy that may know tasks. One that knows a single task refuses any other."""
    tasks, observation, zones = spec.tasks, spec.observation, spec.timing.zones if spec.timing else ()
    if tasks is None:
        if task is not None:
            raise UserError("This policy was trained without tasks, so it cannot be given one. Leave task out.")
        return inputs.observations(rows, observation, spec.team, zones)
    if task is None and inputs.has_names(rows):
        for name in (tasks.column, "task"):
            with contextlib.suppress(KeyError):
                task = Named(rows).look_up_in_field(name, "observations", observation.prefix) if task is None else task
    if len(tasks.names) == 1:
        if task is not None:
            _numbers(task, tasks.names)
        return inputs.observations(rows, observation, spec.team, zones)
    if task is None:
        if not inputs.has_names(rows) and np.shape(rows)[-1:] == (observation.raw_size,):  # as `Policy.step` takes them
            return inputs.observations(np.asarray(rows), observation, spec.team, zones)
        raise UserError(
            f"This policy has learned {len(tasks.names):,} tasks, and must be told which to do. Pass task=, or a "
            f"column {tasks.column}, with one of {', '.join(map(repr, tasks.names[:10]))}."
        )
    rest = replace(observation, parts=observation.parts[:-1])
    number = _numbers(task, tasks.names)
    values, number = inputs.same_rows(
        inputs.observations(rows, rest, spec.team, zones), number.reshape(*number.shape, *[1] * (len(spec.team) + 1))
    )
    return torch.cat([values[..., : rest.size], number, values[..., rest.size :]], -1)


def _numbers(task: Any, names: tuple[str, ...]) -> Tensor:
    numbers = torch.tensor(np.asarray(cells.numbers(task, Category(len(names), names), "The task"), np.float32))
    if not torch.isin(numbers, torch.arange(len(names))).all():
        raise UserError(f"The task cannot be {task!r:.60}. Pass one of {', '.join(map(repr, names[:10]))}.")
    return numbers
