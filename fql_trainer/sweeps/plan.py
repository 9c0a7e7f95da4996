"""Which jobs share a stack, and on which device each stack runs."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.task import Task
from fql_trainer.learner.acceleration import require_possible
from fql_trainer.learner.memory import USABLE_MEMORY, bytes_per_run
from fql_trainer.replay.replay import SHARE_FOR_DATA
from fql_trainer.runs.job import Job
from fql_trainer.runs.resume import earlier_stack
from fql_trainer.runs.saved import SavedRun
from fql_trainer.support.device import free_memory_from_outside, pick_devices
from fql_trainer.support.plurals import amount
from fql_trainer.training.room import require_room

log = logging.getLogger(__name__)

#: `sweep.stack=auto` stops here even if more would fit: each run also holds a W&B run, and online a simulator.
MOST_RUNS = 64
#: A device counts as idle if it has at least this share of the roomiest one's room.
SHARE_WHEN_IDLE = 0.9


@dataclass(frozen=True)
class Planned:
    """A stack and its place."""

    jobs: list[Job]
    device: torch.device
    #: The data, if this process has loaded it.
    task: Task | None


def groups(jobs: Sequence[Job]) -> list[list[Job]]:
    """Jobs that differ only in seed, logger and `PerRun` settings. All else shapes the update or the schedule.

    Runs that have begun stay with those that they began with.
    """
    found = defaultdict(list)
    for job in jobs:
        shared = job.agent.describe() | {
            "algo": job.agent.algorithm.structure(),
            "history": str(job.settings.model.task_history),
            "with": earlier_stack(SavedRun(job.folder)),
        }
        shared |= job.settings.model_dump(exclude={"seed", "logger", "algo", "model", "mixer"})
        found[json.dumps(shared, sort_keys=True)].append(job)
    return list(found.values())


def split(group: list[Job], fitting: int) -> list[list[Job]]:
    """As few stacks as `sweep.stack` allows, of even size: equal sizes share their compiled code."""
    setting = group[0].settings.sweep.stack
    count = math.ceil(len(group) / (max(1, min(fitting, MOST_RUNS)) if setting == "auto" else setting))
    # Runs with one seed stay together, because they may share work.
    by_seed = sorted(range(len(group)), key=lambda index: group[index].settings.seed)
    parts = (by_seed[len(group) * i // count : len(group) * (i + 1) // count] for i in range(count))
    return [[group[index] for index in sorted(part)] for part in parts]


def plan(jobs: Sequence[Job], tasks: Mapping[Path, Task]) -> list[Planned]:
    """Stacks that fit their device, each given to the device with the fewest updates so far."""
    candidates = {name: pick_devices(name) for name in dict.fromkeys(job.settings.device for job in jobs)}
    stacks: list[Planned] = []

    def load(device: torch.device) -> int:
        return sum(len(s.jobs) * s.jobs[0].settings.trainer.last_step for s in stacks if s.device == device)

    for group in groups(jobs):
        task, choices = tasks[group[0].folder], candidates[group[0].settings.device]
        require_possible(group[0].settings.trainer, choices[0])
        room = {device: runs_that_fit(group[0], task.dataset, free_memory_from_outside(device)) for device in choices}
        roomiest = max(choices, key=room.__getitem__)
        # A device with much less room is busy. It must not shrink every stack, and gets only stacks that it can hold.
        idle = [runs for runs in room.values() if runs >= SHARE_WHEN_IDLE * room[roomiest]]
        for part in split(group, min(idle, default=1)):
            fitting = [device for device in choices if room[device] >= len(part)] or [roomiest]
            device = min(fitting, key=load)
            require_room(part, task.dataset.spec, free_memory_from_outside(device))
            stacks.append(Planned(part, device, tasks[part[0].folder]))
    return stacks


def runs_that_fit(job: Job, dataset: Dataset, memory: int) -> int:
    spec, trainer = dataset.spec.with_history(job.settings.model.task_history), job.settings.trainer
    run = bytes_per_run(job.agent, spec, trainer.batch_size, trainer.online_steps)
    data = dataset.nbytes if dataset.nbytes <= SHARE_FOR_DATA * memory else 0  # else it stays on the host
    return int((USABLE_MEMORY * memory - data) // run)


def describe(stacks: Sequence[Sequence[Job]], places: Sequence[object]) -> str:
    lines = [f"Plan: {amount(sum(map(len, stacks)), 'run')} in {amount(len(stacks), 'stack')}"]
    for number, (jobs, place) in enumerate(zip(stacks, places, strict=True), 1):
        lines.append(f"  Stack {number}: {amount(len(jobs), 'run')} on {place}")
        lines += [f"    {job.folder.name}: {job.name}" for job in jobs]
    return "\n".join(lines)
