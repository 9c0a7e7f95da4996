"""What happens at which step."""

import contextlib
import logging
import math
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from fql_trainer.algorithms.outputs import is_loss
from fql_trainer.evaluation.rollouts import Evaluation, evaluate
from fql_trainer.training.console import Progress
from fql_trainer.training.online import Collector
from fql_trainer.training.record import RATE, RunRecord
from fql_trainer.training.signals import Signals
from fql_trainer.training.stack import Stack

log = logging.getLogger(__name__)

#: How often the loop looks up from the learner, to move the progress bar and notice a signal.
TICK_SECONDS = 0.25
#: Checkpoints that are hashed and written at once. Each is held in memory meanwhile.
WRITERS = 8


class Trainer:
    """Drives a stack. Its runs share one schedule, and one that diverges drops out without touching the others.

    `records` are keyed by their run's place in the learner.
    """

    def __init__(self, stack: Stack, records: Mapping[int, RunRecord], bar: bool) -> None:
        self.stack, self.learner, self.records = stack, stack.learner, records
        self.settings = stack.jobs[0].settings
        self.progress = Progress(self.learner.step, self.settings.trainer.last_step, len(records), bar)
        self._collector: Collector | None = None
        self._rate = 0.0

    def run(self, signals: Signals) -> None:
        stack, learner, trainer = self.stack, self.learner, self.settings.trainer
        with signals.deferred(), contextlib.closing(self.progress):
            self._train(trainer.steps, signals)
            if stack.simulator and learner.step < trainer.last_step and self._live() and not signals.received:
                log.info(f"Going online at step {learner.step:,}: one step in {stack.simulator.id} for each update.")
                self._collector = Collector(stack, stack.simulator)
                with contextlib.closing(self._collector):
                    self._train(trainer.last_step, signals)
            if learner.step == trainer.last_step:
                for run in self._live():
                    self.records[run].end("finished")
            elif signals.received:
                log.warning(f"Stopped by a signal at step {learner.step:,}, after writing a checkpoint.")

    def _train(self, last: int, signals: Signals) -> None:
        settings, learner = self.settings, self.learner
        intervals = settings.trainer.log_every, settings.eval.every, settings.checkpoint.every
        stopping = False
        while learner.step < last and self._live() and not stopping:
            self._log(self._update(min(last, *((learner.step // n + 1) * n for n in intervals)), signals))
            stopping = bool(signals.received)
            if stopping or self._due(settings.checkpoint.every):
                self._save()

    def _live(self) -> list[int]:
        return [run for run, record in self.records.items() if record.running]

    def _due(self, interval: int) -> bool:
        """Everything is due at the end of a phase."""
        trainer = self.settings.trainer
        return self.learner.step % interval == 0 or self.learner.step in (trainer.steps, trainer.last_step)

    def _update(self, until: int, signals: Signals) -> list[dict[str, float]]:
        """Make at least one update, and go on to step `until` or a signal. Returns their metrics."""
        learner = self.learner
        first, began = learner.step, time.perf_counter()
        while learner.step == first or (learner.step < until and not signals.received):
            (self._collector or learner).advance(min(until - learner.step, math.ceil(self._rate * TICK_SECONDS) or 1))
            self._rate = (learner.step - first) / (time.perf_counter() - began)
            self.progress.show(learner.step, self._rate)
        metrics = learner.metrics()
        self._rate = (learner.step - first) / (time.perf_counter() - began)
        return metrics

    def _log(self, metrics: list[dict[str, float]]) -> None:
        broken = self._broken(metrics)
        evaluating = self._due(self.settings.eval.every)
        evaluations = self._evaluate([run for run in self._live() if run not in broken]) if evaluating else {}
        groups = {"train": metrics}
        if self.stack.validation:
            groups["validation"] = self.learner.losses_on(self.stack.validation)
        if self._collector:
            groups["online"] = self._collector.metrics()
        for run in self._live():
            line = {f"{group}/{name}": value for group, runs in groups.items() for name, value in runs[run].items()}
            self.records[run].log(self.learner.step, line | {RATE: self._rate}, evaluations.get(run))
            if run in broken:
                self.records[run].diverge(broken[run])

    def _save(self) -> None:
        """Older checkpoints go only once every run has the new one, so that the stack always has a step in common."""
        with ThreadPoolExecutor(WRITERS) as writers:
            list(writers.map(lambda run: self.records[run].save(self.stack.state(run)), self._live()))
        for run in self._live():
            self.records[run].checkpoints.keep_newest(self.settings.checkpoint.keep)

    def _broken(self, metrics: list[dict[str, float]]) -> dict[int, list[str]]:
        """What is not finite, by run. The weights count too: the last step may ruin them after a finite loss."""
        finite = self.learner.finite()
        losses = [
            [name for name, value in run.items() if is_loss(name) and not math.isfinite(value)] for run in metrics
        ]
        return {run: losses[run] or ["the weights"] for run in self._live() if losses[run] or not finite[run]}

    def _evaluate(self, runs: list[int]) -> dict[int, Evaluation]:
        simulator, how = self.stack.simulator, self.settings.eval
        if simulator is None or not runs:
            return {}
        records = [self.records[run] for run in runs]
        policies, seeds = [record.policy for record in records], [record.job.settings.seed for record in records]
        results = evaluate(policies, seeds, simulator, how.episodes, candidates=how.candidates, guidance=how.guidance)
        returns = [result.return_mean for result in results]
        self.progress.last_return = sum(returns) / len(returns)
        if len(self.records) > 1:
            log.info(
                f"Step {self.learner.step:,}: the runs' returns range from {min(returns):,.1f} to {max(returns):,.1f}"
            )
        return dict(zip(runs, results, strict=True))
