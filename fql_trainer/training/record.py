"""One run's side of a stack: its policy, its folder, its W&B run and its summary."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from fql_trainer.evaluation.rollouts import Evaluation, average
from fql_trainer.files import sync
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import Origin, save_policy
from fql_trainer.training.checkpoints import Checkpoints
from fql_trainer.training.curves import draw_curves
from fql_trainer.training.folder import SUMMARY_FORMAT, Line, RunFolder, strict_json
from fql_trainer.training.job import Job
from fql_trainer.training.tracking import Tracker

log = logging.getLogger(__name__)

RATE = "time/updates_per_second"


class RunRecord:
    """It opens the folder at `step`, and clears away whatever an earlier launch wrote after that.

    Args:
        job: The run.
        policy: Its weights are the learner's own, so it is always up to date.
        checkpoints: Those in its folder.
        step: Where training starts.
        facts: The parts of the summary that the whole stack shares.
    """

    def __init__(self, job: Job, policy: Policy, checkpoints: Checkpoints, step: int, facts: Mapping[str, Any]) -> None:
        self.job, self.policy, self.checkpoints = job, policy, checkpoints
        self.folder = RunFolder(job.folder)
        self.summary: dict[str, Any] = {
            "format": SUMMARY_FORMAT,
            "status": "running",
            "step": 0,
            "seed": job.settings.seed,
            "updates_per_second": 0.0,
            **facts,
            "eval": None,
            "wandb_id": self.folder.read_summary().get("wandb_id"),
        }
        self._evaluations: list[Evaluation] = []
        self._seconds = 0.0
        for line in self.folder.rewind_metrics(step):
            self._summarise(line)
        self.summary["step"] = step
        self.folder.write_summary(self.summary)
        checkpoints.rewind(step)
        checkpoints.keep_newest(job.settings.checkpoint.keep)
        if step:
            save_policy(checkpoints.policy, policy, self._origin())
        self._tracker = Tracker(job, facts["dataset"], self.summary["wandb_id"])
        self.note(wandb_id=self._tracker.id)

    @property
    def running(self) -> bool:
        return bool(self.summary["status"] == "running")

    def note(self, **facts: Any) -> None:
        self.summary |= facts
        self.folder.write_summary(self.summary)

    def say(self, level: int, message: str) -> None:
        """To this run's log alone. The console shows a stack's warnings, and not its every run's news."""
        stacked = self.summary["stacked_runs"] > 1
        extra = {"folder": self.job.folder, "quiet": stacked and level < logging.WARNING}
        log.log(level, "%s%s", f"{self.job.name}: " if stacked else "", message, extra=extra)

    def log(self, step: int, metrics: Mapping[str, float], evaluation: Evaluation | None) -> None:
        line = {"step": step, **metrics}
        if evaluation is not None:
            self.say(logging.INFO, f"Step {step:,}: {evaluation}")
            line |= {f"eval/{name}": value for name, value in vars(evaluation).items() if value is not None}
        self._summarise(line)
        self.folder.append_metrics(line)
        self._tracker.log(line)

    def save(self, state: Mapping[str, Tensor]) -> None:
        sync(self.folder.metrics)  # a checkpoint must not outlive the lines that led to it
        self.checkpoints.write(self.policy, self._origin(), state)
        self.folder.write_summary(self.summary)

    def diverge(self, names: list[str]) -> None:
        steps = self.checkpoints.steps()
        kept = f"The last good checkpoint is {self.checkpoints.path(steps[-1])}." if steps else "It has no checkpoint."
        self.say(
            logging.WARNING,
            f"Training diverged by step {self.summary['step']:,}: {', '.join(names)} became NaN or infinite. {kept} "
            "Try a lower algo.lr or dataset.reward_scale.",
        )
        self.end("diverged")

    def end(self, status: str) -> None:
        self.summary["status"] = status
        try:
            dataset = self.summary["dataset"]
            trainer = self.job.settings.trainer
            online = trainer.steps if trainer.online_steps else None
            title = f"{self.job.name} on {dataset['name']}"
            draw_curves(self.folder.curves, self.folder.read_metrics(), title, dataset["mean_return"], online)
        finally:
            self._tracker.finish(strict_json(self.summary))
            self.folder.write_summary(self.summary)  # last, because a run that is marked finished is never reopened

    def _summarise(self, line: Line) -> None:
        self._seconds += (line["step"] - self.summary["step"]) / line[RATE]
        self.summary |= {"step": line["step"], "updates_per_second": line["step"] / self._seconds}
        if "eval/episodes" in line:
            self._evaluations.append(Evaluation.from_metrics(line))
            last = self._evaluations[-self.job.settings.eval.average_last :]
            self.summary["eval"] = dataclasses.asdict(average(last))
            if line["step"] == self.job.settings.trainer.steps < self.job.settings.trainer.last_step:
                self.summary["offline_eval"] = self.summary["eval"]

    def _origin(self) -> Origin:
        settings, dataset = self.job.settings, self.summary["dataset"]
        return Origin(
            step=self.summary["step"],
            seed=settings.seed,
            dataset=dataset["name"],
            fingerprint=dataset["fingerprint"],
            simulator=self.summary["simulator"],
            episodes=settings.eval.episodes,
            plugins=settings.plugins,
            masked=self.summary["masked"],
            candidates=settings.eval.candidates,
            guidance=settings.eval.guidance,
        )
