"""One run's side of a stack: its policy, its folder, its logger and its summary."""

import contextlib
import logging
import threading
from collections.abc import Collection, Iterator, Mapping

from torch import Tensor

from fql_trainer.evaluation.figures import Evaluation, as_metrics
from fql_trainer.learner.acceleration import Acceleration
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import Origin, save_policy
from fql_trainer.runs.events import Events
from fql_trainer.runs.job import Job
from fql_trainer.runs.metrics import Line
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.summary import AccelerationSummary, Status, Summary, Tally
from fql_trainer.runs.tracking import Tracker
from fql_trainer.support.errors import first_line
from fql_trainer.support.files import sync

log = logging.getLogger(__name__)


class RunRecord:
    """Writes one run's files, once it has been told to `begin`.

    Args:
        job: The run.
        policy: Its weights are the learner's own, so it is always up to date.
        saved: What its folder held before this launch.
        summary: As at step 0.
    """

    _tracker: Tracker
    _events: Events | None
    #: The newest line, which the logger gets only once any evaluation is in it.
    _line: Line

    def __init__(self, job: Job, policy: Policy, saved: SavedRun, summary: Summary) -> None:
        self.job, self.policy, self.folder, self.checkpoints = job, policy, saved.folder, saved.checkpoints
        self.summary, self._earlier, self._tally = summary, saved.summary, Tally(summary, job.settings)
        self._warned = False

    def begin(self, step: int) -> None:
        """Removes whatever an earlier launch wrote after `step`, and starts the logger."""
        job, summary, earlier, checkpoints = self.job, self.summary, self._earlier, self.checkpoints
        summary.wandb_id = earlier.wandb_id if earlier else None
        lines = self.folder.metrics.rewind(step)
        for line in lines:
            self._tally.add_training(line)
            self._tally.add_evaluation(line)
        self._line = lines.pop() if lines and lines[-1]["step"] == step else {"step": step}
        if step and len(self._line) == 1:
            self.log_message(
                logging.WARNING, f"{self.folder.metrics.path} lacks step {step:,}, so the curves will have a gap."
            )
        self.summary.step = step
        self.folder.write_summary(self.summary)
        checkpoints.rewind(step)
        checkpoints.keep_newest(job.settings.checkpoint.keep)
        if step:
            save_policy(checkpoints.policy, self.policy, self.origin())
        self._tracker = Tracker(job, summary.dataset, earlier)
        self._events = Events(job.folder) if job.settings.logger.name == "tensorboard" else None
        for line in lines:  # a logger may have missed the last ones before a kill
            (self._events or self._tracker).log(line)
        summary.wandb_id = self._tracker.id
        self.folder.write_summary(summary)

    @property
    def running(self) -> bool:
        return self.summary.status == "running"

    def note_acceleration(self, acceleration: Acceleration) -> None:
        self.summary.acceleration = AccelerationSummary.of(acceleration)
        self.folder.write_summary(self.summary)

    def log_message(self, level: int, message: str) -> None:
        """Logs to this run's `train.log`. For a run in a stack, the console shows only the warnings."""
        stacked = self.summary.stacked_runs > 1
        extra = {"folder": self.job.folder, "quiet": stacked and level < logging.WARNING}
        log.log(level, "%s%s", f"{self.job.name}: " if stacked else "", message, extra=extra)

    @property
    def evaluated(self) -> bool:
        """At the newest step."""
        return "eval/episodes" in self._line

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._line = {"step": step, **metrics}
        self._tally.add_training(self._line)
        with self._writing_metrics():
            self.folder.metrics.append(self._line)

    def add_evaluation(self, evaluation: Evaluation) -> None:
        self.log_message(logging.INFO, f"Step {self._line['step']:,}: {evaluation}")
        self.add_metrics(as_metrics(evaluation.as_json()))
        self._tally.add_evaluation(self._line)
        self.folder.write_summary(self.summary)

    @property
    def metrics(self) -> dict[str, float]:
        """Those of the newest step."""
        return {name: value for name, value in self._line.items() if name != "step"}

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        if metrics:
            self._line |= metrics
            with self._writing_metrics():
                self.folder.metrics.complete(self._line)

    def publish(self) -> None:
        if len(self._line) > 1:
            (self._events or self._tracker).log(self._line)

    def save(self, state: Mapping[str, Tensor]) -> None:
        with self._writing_metrics():
            sync(self.folder.metrics.path)  # a checkpoint must not outlive the lines that led to it
        self.checkpoints.write(self.policy, self.origin(), state)
        self.folder.write_summary(self.summary)

    def diverge(self, names: list[str]) -> None:
        steps = self.checkpoints.steps()
        kept = f"The last good checkpoint is {self.checkpoints.path(steps[-1])}." if steps else "It has no checkpoint."
        is_online = self.summary.step > self.job.settings.trainer.steps
        online = " Check too that the simulator's values are of the data's size." if is_online else ""
        self.log_message(
            logging.WARNING,
            f"Training diverged by step {self.summary.step:,}: {', '.join(names)} became NaN or infinite. {kept} "
            f"Try a lower algo.lr or dataset.reward_scale.{online}",
        )
        self.publish()
        self.end("diverged")

    def fail(self, cause: str) -> None:
        """For a fault outside training, once the checkpoint is written."""
        self.log_message(
            logging.WARNING,
            f"{cause} The policy of step {self.summary.step:,} is saved. Mend that, and {self.job.how_to_resume}.",
        )
        self.end("interrupted", cause)

    def stop(self) -> None:
        """For a callback's wish. It is written at once: after a crash, the stack must not wait for this run."""
        self.log_message(logging.INFO, f"A callback has stopped the run at step {self.summary.step:,}.")
        self.summary.stopped_early = True
        self.end("finished")
        self.folder.write_summary(self.summary)

    def end(self, status: Status, error: str | None = None) -> None:
        """A run that is marked finished is never reopened, so its file says that only after `close_all`."""
        self.summary.status = status
        if error:
            self.summary.error = error
        if status != "finished":
            with contextlib.suppress(OSError):  # a full disk must not hide what stopped the run
                self.folder.write_summary(self.summary)

    @staticmethod
    def close_all(records: "Collection[RunRecord]") -> None:
        """Draws their curves, while W&B finishes them side by side: each may wait half a minute for the network."""
        uploads = [
            threading.Thread(target=record._tracker.finish, args=[record.summary], daemon=True) for record in records
        ]
        for upload in uploads:
            upload.start()
        for record in records:
            if record._events:
                record._events.close()
            record._draw()
        for record, upload in zip(records, uploads, strict=True):
            upload.join()
            if record._tracker.last_step is not None:
                record.summary.wandb_step = record._tracker.last_step
            with contextlib.suppress(*([OSError] if record.summary.status != "finished" else [])):
                record.folder.write_summary(record.summary)

    def _draw(self) -> None:
        dataset, trainer = self.summary.dataset, self.job.settings.trainer
        online = trainer.steps if trainer.online_steps else None
        title = f"{self.job.name} on {dataset.name}"
        try:
            from fql_trainer.runs.curves import draw_curves  # late: the first update need not wait for Matplotlib

            draw_curves(self.folder.curves, self.folder.metrics.read(), title, dataset.mean_return, online)
        except Exception as error:
            self.log_message(logging.WARNING, f"{self.folder.curves} could not be drawn: {first_line(error)}.")

    @contextlib.contextmanager
    def _writing_metrics(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._warned:
                message = f"cannot be written ({error.strerror}), so it will miss lines. Training goes on."
                self.log_message(logging.WARNING, f"{self.folder.metrics.path} {message}")
            self._warned = True

    def origin(self) -> Origin:
        settings, dataset = self.job.settings, self.summary.dataset
        return Origin(
            step=self.summary.step,
            seed=settings.seed,
            dataset=dataset.name,
            fingerprint=dataset.fingerprint,
            simulator=self.summary.simulator,
            episodes=settings.eval.episodes,
            plugins=settings.plugins,
            masked=self.summary.masked,
            candidates=settings.eval.candidates,
            guidance=settings.eval.guidance,
        )
