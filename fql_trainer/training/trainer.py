"""What happens at which step."""

import contextlib
import copy
import logging
import math
import time
from collections.abc import Sequence

from fql_trainer.algorithms.outputs import is_loss
from fql_trainer.data.replay import Replay
from fql_trainer.data.scaling import Scaling
from fql_trainer.envs.settings import Simulator
from fql_trainer.errors import Interrupted
from fql_trainer.evaluation.rollouts import Evaluation, evaluate
from fql_trainer.learner.learner import Learner
from fql_trainer.policy.storage import with_weights
from fql_trainer.training.console import Progress
from fql_trainer.training.record import RunRecord
from fql_trainer.training.signals import deferred_signals

log = logging.getLogger(__name__)

#: How often the loop looks up from the learner, to move the progress bar and notice a signal.
TICK_SECONDS = 0.25


class Trainer:
    """Drives a stack. Its runs share one schedule, and one that diverges drops out without touching the others."""

    def __init__(
        self,
        learner: Learner,
        records: Sequence[RunRecord],
        scaling: Scaling,
        simulator: Simulator | None,
        validation: Replay | None,
        bar: bool,
    ) -> None:
        self.learner, self.records, self.scaling, self.simulator = learner, records, scaling, simulator
        self.validation = validation
        self.settings = records[0].job.settings
        self.seconds = 0.0  # spent on updates
        self.progress = Progress(self.settings.trainer.steps, len(records), bar)

    def run(self) -> None:
        settings, learner = self.settings, self.learner
        last = settings.trainer.steps
        intervals = settings.trainer.log_every, settings.eval.every, settings.checkpoint.every
        with deferred_signals() as signals, contextlib.closing(self.progress):
            while learner.step < last and self._live():
                metrics, rate = self._update(min(last, *((learner.step // n + 1) * n for n in intervals)), signals)
                stopping = bool(signals)
                broken = self._broken(metrics)
                evaluating = self._due(settings.eval.every) and not stopping
                evaluations = self._evaluate([run for run in self._live() if run not in broken]) if evaluating else {}
                held_out = learner.losses_on(self.validation) if self.validation else [{}] * len(metrics)
                for run in self._live():
                    line = {f"train/{name}": value for name, value in metrics[run].items()}
                    line |= {f"validation/{name}": value for name, value in held_out[run].items()}
                    line["time/updates_per_second"] = rate
                    record = self.records[run]
                    record.log(learner.step, line, evaluations.get(run), updates_per_second=learner.step / self.seconds)
                    if run in broken:
                        record.diverge(broken[run])
                    elif stopping or self._due(settings.checkpoint.every):
                        record.save(learner.run_state(run), self.scaling, self.simulator)
                if stopping:
                    log.warning(f"Stopped by a signal at step {learner.step:,}, after writing a checkpoint.")
                    raise Interrupted(signals[0])
        for run in self._live():
            self.records[run].end("finished")

    def _live(self) -> list[int]:
        return [run for run, record in enumerate(self.records) if record.running]

    def _due(self, interval: int) -> bool:
        return self.learner.step % interval == 0 or self.learner.step == self.settings.trainer.steps

    def _update(self, until: int, signals: list[int]) -> tuple[list[dict[str, float]], float]:
        """Make at least one update, and go on to step `until` or a signal. Returns their metrics and their rate."""
        learner = self.learner
        first, began = learner.step, time.perf_counter()
        rate = learner.step / self.seconds if self.seconds else 0.0
        while learner.step == first or (learner.step < until and not signals):
            learner.advance(min(until - learner.step, math.ceil(rate * TICK_SECONDS) or 1))
            rate = learner.step / (self.seconds + time.perf_counter() - began)
            self.progress.show(learner.step, rate)
        metrics = learner.metrics()
        seconds = time.perf_counter() - began
        self.seconds += seconds
        return metrics, (learner.step - first) / seconds

    def _broken(self, metrics: list[dict[str, float]]) -> dict[int, list[str]]:
        """What is not finite, by run. The weights count too: the last step may ruin them after a finite loss."""
        finite = self.learner.finite()
        losses = [
            [name for name, value in run.items() if is_loss(name) and not math.isfinite(value)] for run in metrics
        ]
        return {run: losses[run] or ["the weights"] for run in self._live() if losses[run] or not finite[run]}

    def _evaluate(self, runs: list[int]) -> dict[int, Evaluation]:
        if self.simulator is None or not runs:
            return {}
        jobs = [self.records[run].job for run in runs]
        states = [self.learner.of_run(run) for run in runs]
        scaling = copy.deepcopy(self.scaling)  # it moves to the device with the policies
        policies = [
            with_weights(job.agent, scaling, state).to(self.learner.device)
            for job, state in zip(jobs, states, strict=True)
        ]
        results = evaluate(policies, [job.settings.seed for job in jobs], self.simulator, self.settings.eval.episodes)
        self.progress.last_return = sum(result.return_mean for result in results) / len(results)
        if len(self.records) > 1:
            returns = [result.return_mean for result in results]
            log.info(
                f"Step {self.learner.step:,}: the runs' returns range from {min(returns):,.1f} to {max(returns):,.1f}"
            )
        return dict(zip(runs, results, strict=True))
