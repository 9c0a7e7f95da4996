"""What happens at which step."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from fql_trainer.algorithms.base.outputs import is_loss
from fql_trainer.evaluation.figures import Evaluation
from fql_trainer.evaluation.rollouts import Evaluator
from fql_trainer.runs.metrics import RATE
from fql_trainer.runs.record import RunRecord
from fql_trainer.support.errors import Interrupted, SimulatorError, first_line
from fql_trainer.support.signals import Signals
from fql_trainer.training.callbacks import call_back
from fql_trainer.training.console import Progress
from fql_trainer.training.online import Collector
from fql_trainer.training.stack import Stack

log = logging.getLogger(__name__)

#: How often the loop looks up from the learner, to move the progress bar and notice a signal.
TICK_SECONDS = 0.25
#: Checkpoints that are hashed and written at once. Each is held in memory meanwhile.
WRITERS = 8


class Trainer:
    """Drives a stack. Its runs share one schedule, and one that diverges drops out without touching the others.

    `records` are keyed by their run's place in the learner. A checkpoint is written before each evaluation, so that
    no simulator can cost any training.
    """

    def __init__(self, stack: Stack, records: Mapping[int, RunRecord], signals: Signals, bar: bool) -> None:
        self.stack, self.learner, self.records, self.signals = stack, stack.learner, records, signals
        self.settings = settings = stack.jobs[0].settings
        last_step = settings.trainer.last_step
        self.progress = Progress(self.learner.step, last_step, len(records), bar, self.learner.work_until)
        options = settings.eval.model_dump(include={"candidates", "guidance", "info"})
        self._evaluator = Evaluator(stack.simulator, settings.eval.episodes, **options) if stack.simulator else None
        self._collector: Collector | None = None
        self._rate, self._saved_at = 0.0, self.learner.step
        #: What went wrong with a simulator in the online phase.
        self._fault: SimulatorError | None = None
        #: The step of a checkpoint that only an evaluation asked for. It goes once there is a newer one.
        self._interim = None if stack.earlier_status == "finished" else self._interim_step()

    def run(self) -> None:
        stack, learner, trainer = self.stack, self.learner, self.settings.trainer
        with self.signals.deferred(), contextlib.ExitStack() as held:
            held.callback(self.progress.close)
            if self._evaluator:
                held.callback(self._evaluator.close)
            if learner.step:
                if self._evaluator and stack.earlier_status == "running" and self._evaluation_due:
                    # The simulator may be what ended the launch before, and must not end every launch.
                    self._evaluator.isolated = not all(record.evaluated for record in self.records.values())
                self._conclude_step(new=False)  # the launch before may have stopped within an evaluation
            self._train(trainer.steps)
            if stack.simulator and learner.step < trainer.last_step and self._live() and not self._stopping:
                log.info(f"From step {learner.step:,}, each update also takes one step in {stack.simulator.spec.id}.")
                with self._playing():
                    self._collector = held.enter_context(
                        contextlib.closing(Collector(stack, stack.simulator, self.signals))
                    )
                if self._collector:
                    self._train(trainer.last_step)
            for record in map(self.records.__getitem__, self._live()):
                if learner.step == trainer.last_step and (record.evaluated or not self._evaluator):
                    record.end("finished")
                elif self._fault:
                    record.fail(str(self._fault))
            if self._live():
                log.warning(f"Stopped by a signal at step {learner.step:,}, after writing a checkpoint.")

    def _train(self, last: int) -> None:
        settings, learner = self.settings, self.learner
        intervals = settings.log_interval, settings.eval_interval, settings.checkpoint.every
        saved = True
        while learner.step < last and self._live() and not (saved and self._stopping):
            self._log(self._update(min(last, *((learner.step // n + 1) * n for n in intervals))))
            if saved := self._stopping or self._evaluation_due or self._due(settings.checkpoint.every):
                self._save()
            self._conclude_step()

    @property
    def _stopping(self) -> bool:
        return bool(self.signals.received or self._fault)

    @property
    def _evaluation_due(self) -> bool:
        return self._evaluator is not None and self._due(self.settings.eval_interval)

    def _interim_step(self) -> int | None:
        return self.learner.step if self._evaluation_due and not self._due(self.settings.checkpoint.every) else None

    @contextlib.contextmanager
    def _playing(self) -> Iterator[None]:
        """A signal or a simulator's failure in the online phase ends this block, and then training, in good order."""
        try:
            yield
        except Interrupted:
            pass
        except SimulatorError as error:
            log.info("The simulator's error in full:", exc_info=True, extra={"quiet": True})
            self._fault = error

    def _live(self) -> list[int]:
        return [run for run, record in self.records.items() if record.running]

    def _due(self, interval: int) -> bool:
        """Everything is due at the end of a phase."""
        trainer = self.settings.trainer
        return self.learner.step % interval == 0 or self.learner.step in (trainer.steps, trainer.last_step)

    def _update(self, until: int) -> list[dict[str, float]]:
        """Make at least one update, and go on to step `until` or a reason to stop. Returns their metrics."""
        learner = self.learner
        first, began = learner.step, time.perf_counter()
        while learner.step == first or (learner.step < until and not self._stopping):
            with self._playing():
                steps = min(until - learner.step, math.ceil(self._rate * TICK_SECONDS) or 1)
                (self._collector or learner).advance(steps)
            self._rate = (learner.step - first) / (time.perf_counter() - began)
            self.progress.show(learner.step, self._rate)
        metrics = learner.metrics()
        self._rate = (learner.step - first) / (time.perf_counter() - began)
        return metrics

    def _log(self, metrics: list[dict[str, float]]) -> None:
        broken = self._broken(metrics)
        groups = {"train": metrics}
        if self.stack.validation:
            groups["validation"] = self.learner.losses_on(self.stack.validation)
        if self._collector:
            groups["online"] = self._collector.metrics()
        for run in self._live():
            line = {f"{group}/{name}": value for group, runs in groups.items() for name, value in runs[run].items()}
            self.records[run].log(self.learner.step, line | {RATE: self._rate})
            if run in broken:
                self.records[run].diverge(broken[run])

    def _save(self) -> None:
        """Older checkpoints go only once every run has the new one, so that the stack always has a step in common."""
        if self._saved_at == self.learner.step:
            return
        self._saved_at = self.learner.step
        with ThreadPoolExecutor(WRITERS) as writers:
            list(writers.map(lambda run: self.records[run].save(self.stack.state(run)), self._live()))
        for checkpoints in (self.records[run].checkpoints for run in self._live()):
            if self._interim:
                checkpoints.path(self._interim).unlink(missing_ok=True)
            checkpoints.keep_newest(self.settings.checkpoint.keep)
        self._interim = self._interim_step()

    def _broken(self, metrics: list[dict[str, float]]) -> dict[int, list[str]]:
        """What is not finite, by run. The weights count too: the last step may ruin them after a finite loss."""
        finite = self.learner.finite()
        losses = [
            [name for name, value in run.items() if is_loss(name) and not math.isfinite(value)] for run in metrics
        ]
        return {run: losses[run] or ["the weights"] for run in self._live() if losses[run] or not finite[run]}

    def _conclude_step(self, new: bool = True) -> None:
        """Adds any evaluation and the callbacks' metrics to the step's line, and hands that to the logger.

        After a signal, all this waits for the resume. Callbacks have seen a step that is not `new`, unless it waited.
        """
        waiting = self._evaluation_due and not all(self.records[run].evaluated for run in self._live())
        with contextlib.suppress(Interrupted):
            if waiting:
                self._evaluate(self._live(), last=self.learner.step == self.settings.trainer.last_step)
            stopped = self._call_back() if new or waiting else []
            if stopped and self.learner.step < self.settings.trainer.last_step:
                self._stop(stopped)
            for run in self._live():
                self.records[run].publish()

    def _call_back(self) -> list[int]:
        """Returns the runs that are to stop. A callback's error costs no training."""
        try:
            return [run for run in self._live() if call_back(self.records[run])]
        except BaseException:
            self._save()
            raise

    def _stop(self, runs: list[int]) -> None:
        self._save()
        if self._evaluator and not all(self.records[run].evaluated for run in runs):
            self._evaluate(runs, last=True)
        for record in (self.records[run] for run in runs if self.records[run].running):
            record.publish()
            record.stop()

    def _evaluate(self, runs: list[int], last: bool) -> None:
        """A run whose `last` evaluation fails does not count as finished."""
        assert self._evaluator is not None
        records = [self.records[run] for run in runs]
        results: Sequence[Evaluation | Exception]
        with self.signals.breakable():
            if self.signals.received:
                raise Interrupted(self.signals.received[0])
            try:
                results = self._evaluator(
                    [record.policy for record in records], [record.job.settings.seed for record in records]
                )
            except Exception as error:
                log.info("The evaluation's error in full:", exc_info=True, extra={"quiet": True})
                results = [error] * len(records)
        self._report(records, results, last)

    def _report(self, records: list[RunRecord], results: Sequence[Evaluation | Exception], last: bool) -> None:
        step = self.learner.step
        for record, result in zip(records, results, strict=True):
            if record.evaluated:
                continue
            if isinstance(result, Evaluation):
                record.add_evaluation(result)
            elif last:
                record.fail(f"The last evaluation failed. {first_line(result)}.")
            else:
                message = f"The evaluation at step {step:,} failed, and training goes on. {first_line(result)}."
                record.log_message(logging.WARNING, message)
        if returns := [result.return_mean for result in results if isinstance(result, Evaluation)]:
            self.progress.last_return = sum(returns) / len(returns)
            if len(records) > 1:
                log.info(f"Step {step:,}: the runs' returns range from {min(returns):,.1f} to {max(returns):,.1f}")
