"""The online phase's rate beside the offline one's, on the same learner, taking turns."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from fql_trainer.runs.resume import Start
from fql_trainer.runs.saved import SavedRun
from fql_trainer.support.device import pick_device
from fql_trainer.support.signals import Signals
from fql_trainer.training.online import Collector
from fql_trainer.training.stack import Stack
from scripts.benchmarks.turns import Loop, compare
from scripts.benchmarks.workload import hardware, job_for


def run(overrides: Sequence[str], stacks: Sequence[int] | None, rounds: int, seconds: float) -> None:
    job = job_for(["env=halfcheetah", "trainer.online_steps=1e6", *overrides])
    task, device = job.load_task(), pick_device(job.settings.device)
    for runs in stacks or ([1, 16] if device.type == "cuda" else [1]):
        stack = Stack([job] * runs, Start(0, {0: SavedRun(job.folder)}), task, device)
        assert stack.simulator is not None
        learner = stack.learner
        learner.accelerate()
        with contextlib.closing(Collector(stack, stack.simulator, Signals())) as collector:
            phases = {"Offline": learner.advance, "Online": collector.advance}
            contenders = [Loop(name, _waited(advance, learner.metrics), runs) for name, advance in phases.items()]
            compare(contenders, f"{learner.acceleration} on {hardware(device)}", rounds, seconds)


def _waited(advance: Callable[[int], None], wait: Callable[[], Any]) -> Callable[[int], Any]:
    def both(steps: int) -> Any:
        advance(steps)
        return wait()

    return both
