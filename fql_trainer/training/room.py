"""Refusing runs that cannot fit in memory, before any of it is taken."""

from collections.abc import Sequence

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.evaluation.rollouts import MOST_AT_ONCE
from fql_trainer.learner.memory import AT_LEAST, footprint
from fql_trainer.runs.job import Job
from fql_trainer.specs import TaskSpec
from fql_trainer.support.errors import UserError

#: In bytes. A job for a cluster is refused before it queues only if it needs more than this.
LARGEST_NODE = 2 * 10**12


def require_room(jobs: Sequence[Job], spec: TaskSpec, free: int | None) -> None:
    """It uses a lower bound, so that no run is refused that would have fitted. For a cluster, `free` is None."""
    agent, trainer, how = jobs[0].agent, jobs[0].settings.trainer, jobs[0].settings.eval
    spec = spec.with_history(jobs[0].settings.model.task_history)
    run = footprint(agent, spec, trainer.batch_size, trainer.online_steps, AT_LEAST)
    sequences = ", algo.sequence_length" if hasattr(agent.algorithm, "sequence_length") else ""
    by_key = {
        f"model.hidden{', model.history' if spec.history else ''} or the other sizes under model": run.weights,
        f"trainer.batch_size{sequences} or model.hidden": run.batches,
        "algo.td_steps, algo.chunk or trainer.batch_size": run.windows,
        "trainer.online_steps": run.experience,
    }
    # Networks that are too large by themselves make everything else so too.
    largest = (
        next(iter(by_key))
        if run.weights > (LARGEST_NODE if free is None else free)
        else max(by_key, key=by_key.__getitem__)
    )
    _require("Training", sum(by_key.values()), free, largest)
    _require(f"A stack of {len(jobs)} runs", len(jobs) * sum(by_key.values()), free, "sweep.stack")
    require_room_to_evaluate(agent, spec, len(jobs), how.episodes, how.candidates, free)


def require_room_to_evaluate(
    agent: Agent, spec: TaskSpec, runs: int, episodes: int, candidates: int | None, free: int | None
) -> None:
    key = "eval.candidates" if candidates else "algo.candidates"
    candidates = candidates or getattr(agent.algorithm, "candidates", 1)
    passing = min(runs * episodes, MOST_AT_ONCE) * footprint(agent, spec, 1, 0, AT_LEAST).one_row
    noise = 8 * episodes * spec.action.size * agent.algorithm.chunk
    _require("Evaluation", spec.agents * candidates * (passing + noise), free, f"{key} or eval.episodes")


def _require(what: str, size: int, free: int | None, keys: str) -> None:
    if size > (LARGEST_NODE if free is None else free):
        there = "a node hardly has that" if free is None else f"{free / 1e9:,.1f} GB is free"
        raise UserError(
            f"{what} needs at least {size / 1e9:,.1f} GB of memory, and {there}. "
            f"Lower {keys}, or use a device with more memory."
        )
