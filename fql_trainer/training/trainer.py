"""What happens at which step."""

import contextlib
import logging
import math
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from fql_trainer.algorithms.outputs import is_loss
from fql_trainer.data.replay import Replay
from fql_trainer.envs.settings import Simulator
from fql_trainer.evaluation.rollouts import Evaluation, evaluate
from fql_trainer.learner.learner import Learner
from fql_trainer.training.console import Progress
from fql_trainer.training.record import RATE, RunRecord
from fql_trainer.training.signals import Signals

log = logging.getLogger(__name__)

#: How often the loop looks up from the learner, to move the progress bar and notice a signal.
TICK_SECONDS = 0.25
#: Checkpoints that are hashed and written at once. Each is held in memory meanwhile.
WRITERS = 8


class Trainer:
    """Drives a stack. Its runs share one schedule, and one that diverges drops out without touching the others.

    `records` are keyed by their run's place in the learner.
    """

    def __init__(
        self,
        learner: Learner,
        records: Mapping[int, RunRecord],
        simulator: Simulator | None,
        validation: Replay | None,
        bar: bool,
    ) -> None:
        self.learner, self.records, self.simulator, self.validation = learner, records, simulator, validation
        self.settings = next(iter(records.values())).job.settings
        self.progress = Progress(learner.step, self.settings.trainer.steps, len(records), bar)
        self._rate = 0.0

    def run(self, signals: Signals) -> None:
        settings, learner = self.settings, self.learner
        last = settings.trainer.steps
        intervals = settings.trainer.log_every, settings.eval.every, settings.checkpoint.every
        with signals.deferred(), contextlib.closing(self.progress):
            while learner.step < last and self._live():
                self._log(self._update(min(last, *((learner.step // n + 1) * n for n in intervals)), signals))
                stopping = bool(signals.received)
                if stopping or self._due(settings.checkpoint.every):
                    self._save()
                if stopping and learner.step < last:
                    log.warning(f"Stopped by a signal at step {learner.step:,}, after writing a checkpoint.")
                    return
            for run in self._live():
                self.records[run].end("finished")

    def _live(self) -> list[int]:
        return [run for run, record in self.records.items() if record.running]

    def _due(self, interval: int) -> bool:
        return self.learner.step % interval == 0 or self.learner.step == self.settings.trainer.steps

    def _update(self, until: int, signals: Signals) -> list[dict[str, float]]:
        """Make at least one update, and go on to step `until` or a signal. Returns their metrics."""
        learner = self.learner
        first, began = learner.step, time.perf_counter()
        while learner.step == first or (learner.step < until and not signals.received):
            learner.advance(min(until - learner.step, math.ceil(self._rate * TICK_SECONDS) or 1))
            self._rate = (learner.step - first) / (time.perf_counter() - began)
            self.progress.show(learner.step, self._rate)
        metrics = learner.metrics()
        self._rate = (learner.step - first) / (time.perf_counter() - began)
        return metrics

    def _log(self, metrics: list[dict[str, float]]) -> None:
        broken = self._broken(metrics)
        evaluating = self._due(self.settings.eval.every)
        evaluations = self._evaluate([run for run in self._live() if run not in broken]) if evaluating else {}
        held_out = self.learner.losses_on(self.validation) if self.validation else [{}] * len(metrics)
        for run in self._live():
            line = {f"train/{name}": value for name, value in metrics[run].items()}
            line |= {f"validation/{name}": value for name, value in held_out[run].items()}
            self.records[run].log(self.learner.step, line | {RATE: self._rate}, evaluations.get(run))
            if run in broken:
                self.records[run].diverge(broken[run])

    def _save(self) -> None:
        """Older checkpoints go only once every run has the new one, so that the stack always has a step in common."""
        with ThreadPoolExecutor(WRITERS) as writers:
            list(writers.map(lambda run: self.records[run].save(self.learner.of_run(run)), self._live()))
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
        if self.simulator is None or not runs:
            return {}
        records = [self.records[run] for run in runs]
        policies, seeds = [record.policy for record in records], [record.job.settings.seed for record in records]
        results = evaluate(policies, seeds, self.simulator, self.settings.eval.episodes)
        returns = [result.return_mean for result in results]
        self.progress.last_return = sum(returns) / len(returns)
        if len(self.records) > 1:
            log.info(
                f"Step {self.learner.step:,}: the runs' returns range from {min(returns):,.1f} to {max(returns):,.1f}"
            )
        return dict(zip(runs, results, strict=True))
