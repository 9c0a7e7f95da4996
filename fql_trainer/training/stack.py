"""A learner for some jobs, in the state they start from: fresh, another run's, or their own checkpoints'."""

import logging
from collections.abc import Sequence

import torch

from fql_trainer.data.task import Task
from fql_trainer.learner.acceleration import is_gpu
from fql_trainer.learner.averaging import as_learnt, as_stored
from fql_trainer.learner.learner import Learner
from fql_trainer.learner.objective import Tensors, network_of
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.policy.archive import read_archive
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import read_policy, with_weights
from fql_trainer.preprocessing.fitting import add_coverage, fit_preprocessor, fit_pretrained
from fql_trainer.replay.experience import Experience
from fql_trainer.replay.replay import Replay
from fql_trainer.runs.job import Job
from fql_trainer.runs.resume import Start
from fql_trainer.runs.summary import Summary
from fql_trainer.training.console import duration
from fql_trainer.training.simulators import open_simulator
from fql_trainer.training.warm_start import warm_start

log = logging.getLogger(__name__)

LONG_RUN_SECONDS = 2 * 3_600


class Stack:
    """A run that has diverged keeps its place in the learner, because a stack of another size would round otherwise."""

    def __init__(self, jobs: Sequence[Job], start: Start, task: Task, device: torch.device) -> None:
        self.jobs, step = jobs, start.step
        first = min(start.runs)
        job, settings, saved = jobs[first], jobs[first].settings, start.runs[first]
        #: How the launch before ended. It is `running` if that was killed, or crashed.
        self.earlier_status = saved.status
        weights: Tensors = {}
        if step:
            preprocessor = read_policy(saved.checkpoints.path(step))[0].scaling
        else:
            fresh = settings.trainer.init_from is None
            encoder = fit_pretrained(task.training, job.agent.encoder, device) if fresh else None
            history, chunk = settings.model.task_history, job.agent.algorithm.chunk
            preprocessor = fit_preprocessor(task.training, settings.dataset, history, encoder, chunk)
            if settings.trainer.init_from is not None:
                weights, preprocessor = warm_start(settings.trainer.init_from, job.agent, preprocessor)
            for phase in job.agent.algorithm.phases():
                if untrained := {*phase.copies.values()} - {*map(network_of, weights)} if phase.stop == 0 else ():
                    log.warning(
                        f"The {min(untrained)} is copied before it has been trained, so the policy may learn little. "
                        "Raise algo.clone_steps, or start from a run of flow_bc with trainer.init_from."
                    )
            add_coverage(task.training, preprocessor)
        online_steps, self.simulator = settings.trainer.online_steps, None
        if task.simulator:
            self.simulator = open_simulator(task.simulator, lambda: (task.dataset, settings), device, online_steps > 0)
        replay = Replay(task.training, preprocessor, device)
        self.validation = replay.part(task.validation) if task.validation else None
        self._preprocessor = replay.preprocessor
        self.masked = task.dataset.masked or (online_steps > 0 and task.simulator_gives_masks())
        self.experiences = [Experience(replay, online_steps, self.masked) for _ in jobs if online_steps]

        switches = _earlier_switches(settings.trainer, saved.summary, device) if step else settings.trainer
        starts = {
            run: read_archive(stored.checkpoints.path(step))[0] if step else weights
            for run, stored in start.runs.items()
        }
        agents, seeds = [job.agent for job in jobs], [job.settings.seed for job in jobs]
        self.learner = Learner(
            agents, seeds, [*self.experiences] or replay, switches, {run: as_learnt(starts[run]) for run in starts}
        )
        self.learner.step = step
        if self.experiences:
            for run, tensors in starts.items():
                self.experiences[run].load(tensors)

    def policy(self, run: int) -> Policy:
        return with_weights(self.jobs[run].agent, self._preprocessor, as_stored(self.learner.of_run(run)))

    def state(self, run: int) -> Tensors:
        """The tensors for that run's checkpoint."""
        return as_stored(self.learner.of_run(run)) | (self.experiences[run].state() if self.experiences else {})

    def warm_up(self) -> None:
        learner, last_step = self.learner, self.jobs[0].settings.trainer.last_step
        if not (steps := last_step - learner.step):
            return
        if learner.acceleration.compile and is_gpu(learner.device):
            log.info("Compiling the update. The first time, this takes a minute or two.")
        learner.accelerate()
        work = learner.work_until(last_step) - learner.work_until(learner.step)
        if (seconds := work * learner.seconds_for_an_update) > LONG_RUN_SECONDS:
            log.warning(
                f"On this CPU, {steps:,} updates will take about {duration(seconds)}. "
                "For a result in minutes add experiment=quickstart; for the full run use a GPU."
            )
        if shared := sorted(learner.layout.shared & self.policy(0).networks.keys()):
            networks = " and ".join(shared)
            log.info(f"Runs with the same seed share their {networks} network, which their differences do not affect.")
        online = min(steps, self.jobs[0].settings.trainer.online_steps)
        phases = f" ({steps - online:,} offline, then {online:,} online)" if 0 < online < steps else ""
        log.info(f"Training for {steps:,} updates{phases} on {learner.device}: {learner.acceleration}")


def _earlier_switches(settings: LearnerSettings, earlier: Summary | None, device: torch.device) -> LearnerSettings:
    """`auto` stands for what it chose before: the precision anywhere, and on a GPU the rest that a GPU chose."""
    if earlier is None or not earlier.acceleration.traced:  # under trainer.debug, nothing was chosen
        return settings
    kept = ["precision"]
    if is_gpu(device) and earlier.device.startswith(device.type):
        kept += ["compile", "cuda_graph", "streams"]
    chosen = {name: getattr(earlier.acceleration, name) for name in kept if getattr(settings, name) == "auto"}
    return settings.model_copy(update=chosen)
