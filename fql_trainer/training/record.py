"""One run's side of a stack: its folder, its W&B run and its summary."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from fql_trainer.data.scaling import Scaling
from fql_trainer.envs.settings import Simulator
from fql_trainer.evaluation.rollouts import Evaluation, average
from fql_trainer.policy.storage import Origin, with_weights
from fql_trainer.training.curves import draw_curves
from fql_trainer.training.folder import RunFolder, strict_json
from fql_trainer.training.job import Job, Run
from fql_trainer.training.tracking import Tracker

log = logging.getLogger(__name__)

SUMMARY_FORMAT = 1


class RunRecord:
    def __init__(self, job: Job, facts: Mapping[str, Any]) -> None:
        """`facts` are the parts of the summary that the whole stack shares."""
        self.job = job
        self.folder = RunFolder(job.folder)
        self._evaluations: list[Evaluation] = []
        self._tracker = Tracker(job, facts["dataset"])
        self.summary: dict[str, Any] = {
            "format": SUMMARY_FORMAT,
            "status": "running",
            "step": 0,
            "seed": job.settings.seed,
            "updates_per_second": 0.0,
            **facts,
            "eval": None,
        }
        self.folder.write_summary(self.summary)

    @property
    def running(self) -> bool:
        return bool(self.summary["status"] == "running")

    def say(self, level: int, message: str) -> None:
        """To this run's log alone. The console shows a stack's warnings, and not its every run's news."""
        stacked = self.summary["stacked_runs"] > 1
        extra = {"folder": self.job.folder, "quiet": stacked and level < logging.WARNING}
        log.log(level, "%s%s", f"{self.job.name}: " if stacked else "", message, extra=extra)

    def log(self, step: int, metrics: Mapping[str, float], evaluation: Evaluation | None, **summary: Any) -> None:
        line = {"step": step, **metrics}
        self.summary |= {"step": step, **summary}
        if evaluation is not None:
            self.say(logging.INFO, f"Step {step:,}: {evaluation}")
            line |= {f"eval/{name}": value for name, value in vars(evaluation).items() if value is not None}
            self._evaluations.append(evaluation)
            self.summary["eval"] = dataclasses.asdict(
                average(self._evaluations[-self.job.settings.eval.average_last :])
            )
        self.folder.append_metrics(line)
        self._tracker.log(line)

    def save(self, state: Mapping[str, Tensor], scaling: Scaling, simulator: Simulator | None) -> None:
        settings, dataset = self.job.settings, self.summary["dataset"]
        origin = Origin(
            step=self.summary["step"],
            seed=settings.seed,
            dataset=dataset["name"],
            fingerprint=dataset["fingerprint"],
            simulator=simulator,
            episodes=settings.eval.episodes,
            plugins=settings.plugins,
        )
        self.folder.save(with_weights(self.job.agent, scaling, state), origin, state, settings.checkpoint.keep)
        self.folder.write_summary(self.summary)

    def diverge(self, names: list[str]) -> None:
        checkpoints = self.folder.checkpoints()
        kept = f"The last good checkpoint is {checkpoints[-1]}." if checkpoints else "No checkpoint was written yet."
        self.say(
            logging.WARNING,
            f"Training diverged by step {self.summary['step']:,}: {', '.join(names)} became NaN or infinite. {kept} "
            "Try a lower algo.lr or dataset.reward_scale.",
        )
        self.end("diverged")

    def end(self, status: str) -> None:
        self.summary["status"] = status
        try:
            self.folder.write_summary(self.summary)
            dataset = self.summary["dataset"]
            title = f"{self.job.name} on {dataset['name']}"
            draw_curves(self.folder.curves, self.folder.read_metrics(), title, dataset["mean_return"])
        finally:
            self._tracker.finish(self.summary)

    def result(self) -> Run:
        return Run(self.job.folder, strict_json(self.summary))
