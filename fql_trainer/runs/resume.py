"""Deciding, once for a launch, which runs of a stack go on and from which step."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from fql_trainer.runs.job import Job
from fql_trainer.runs.saved import SavedRun
from fql_trainer.support.errors import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """`step` is 0 for new runs. `runs` are those that go on, by their place in the stack: a diverged one does not.

    Nor does a run that a callback stopped, if the rest of its stack has gone on without it.
    """

    step: int
    runs: dict[int, SavedRun]


def decide_start(saved: Sequence[SavedRun], last_step: int) -> Start | None:
    """None if there is nothing left to train."""
    for run in saved:
        if run.summary and run.status == "diverged":
            log.warning(
                f"{run.path} diverged by step {run.summary.step:,}, and would again. Start another run with a "
                "lower algo.lr or dataset.reward_scale."
            )
    furthest = max((step for run in saved for step in run.steps), default=0)
    behind = [run for run in saved if run.summary and run.summary.stopped_early and run.summary.step < furthest]
    for run in behind:
        log.info(f"A callback stopped {run.path} before the rest of its stack. To extend it, resume it alone.")
    going = {place: run for place, run in enumerate(saved) if run.status != "diverged" and run not in behind}
    if not (runs := list(going.values())):
        return None
    finished = all(run.finished_at(last_step) for run in runs)
    if finished and all(run.checkpoints.policy.exists() for run in runs) and not all(run.steps for run in runs):
        step = last_step  # the checkpoints were cleared away, and are not needed
    else:
        step = _common_step(runs)
    if finished and step == last_step:
        for run in runs:
            run.checkpoints.restore_policy(step)
        log.info(f"Already finished, at step {last_step:,}. A higher trainer.steps extends it.")
        return None
    if step:
        log.info(f"Resuming from step {step:,}.")
    return Start(step, going)


def stack_id(jobs: Sequence[Job]) -> str:
    """A hash of the stack's runs. A stack resumes with the same members, because they decide how its sums round."""
    members = [[job.settings.seed, job.agent.describe()] for job in jobs]
    return hashlib.sha256(json.dumps(members, sort_keys=True).encode()).hexdigest()[:12]


def earlier_stack(run: SavedRun) -> str | None:
    """The id of the stack that a run began in. The first release stored none, so there the step stands in for it."""
    return (run.summary.stack_id if run.summary else None) or (str(run.steps[-1]) if run.steps else None)


def _common_step(runs: Sequence[SavedRun]) -> int:
    """The newest step of which every run has a whole checkpoint. A crash may come between two runs' files."""
    for step in sorted(set.intersection(*(set(run.steps) for run in runs)), reverse=True):
        if all([run.checkpoints.whole(step) for run in runs]):  # noqa: C419  (each one names its own damage)
            return step
    if not all(map(_has_saved, runs)):
        return 0  # the first round of checkpoints was never finished
    for run in runs:
        if not any(map(run.checkpoints.whole, run.steps)):
            raise UserError(
                f"{run.path} has no whole checkpoint to go on from. Copy one back into its checkpoints folder, or "
                "remove the run's folder to train it anew. trainer.init_from=RUN starts a new run from its policy."
            )
    raise UserError(
        f"The runs stacked with {runs[0].path} have no whole checkpoint of the same step. "
        "Resume them one by one, with `fql-trainer resume RUN`."
    )


def _has_saved(run: SavedRun) -> bool:
    """Whether it ever wrote a checkpoint. A summary's step moves on only with one, or when the run is stopped."""
    if run.steps or run.checkpoints.policy.exists():
        return True
    if run.summary is None or not run.summary.step:
        return False
    return bool(run.status != "interrupted" or run.summary.step > run.settings.checkpoint.every)
