"""Train a grid, give a verdict, and link a run that is shown to be better as `best`."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fql_trainer.data.task import Task
from fql_trainer.evaluation.limits import LimitCheck, UnknownColumnError
from fql_trainer.ope.exploration import TOO_LITTLE, unexplained_shares
from fql_trainer.ope.learned.model import STEPS
from fql_trainer.ope.learned.stretches import terminations
from fql_trainer.policy.storage import load_policy
from fql_trainer.reports.evidence import write_evidence
from fql_trainer.runs.choice import (
    CHOICE_FILE,
    EVIDENCE_FILE,
    Decision,
    digest_of_policy,
    read_choice,
    with_trials,
    withdraw_choice,
    write_choice,
)
from fql_trainer.runs.given import Given
from fql_trainer.runs.job import Job
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.settings import RunSettings
from fql_trainer.support.errors import UnfinishedError, UserError
from fql_trainer.support.files import BEST, CHOICE, write_output
from fql_trainer.sweeps.cluster import Cluster
from fql_trainer.sweeps.listing import read_notes
from fql_trainer.sweeps.sweep import run_sweep
from fql_trainer.training.checks import checked
from fql_trainer.tuning.choice import by_estimates, by_simulator
from fql_trainer.tuning.explanation import conclusion, explain
from fql_trainer.tuning.grid import Grid, main_key
from fql_trainer.tuning.ranking import Ranking, rank_subjects
from fql_trainer.tuning.subjects import read_subjects
from fql_trainer.tuning.wording import as_evidence, as_text

#: The share of the logged episodes that may be cut off before the simulator's time limit, such as the last one.
MOST_CUT_SHORT = 0.02


class Tuned(NamedTuple):
    folder: Path
    runs: list[SavedRun]
    choice: Decision
    #: None if a real simulator decided.
    ranking: Ranking | None
    #: The verdict and its reasons, which `choice.txt` keeps too.
    text: str


def train_and_choose(
    grid: Grid, fit_steps: int | None, cluster: Cluster | None, given: Given, resumed: bool = False
) -> Tuned:
    """A run that diverges is just not chosen. A grid that is `resumed` gains no candidates."""
    first = dataclasses.replace(grid.jobs[0], given=given)
    _require_ours(grid.folder)
    task = checked(first, first.load_task(warn=False), SavedRun(first.folder))
    grid = grid if resumed else grid.for_task(task, fit_steps)
    jobs = [dataclasses.replace(job, given=given) for job in grid.jobs]
    trained = run_sweep(jobs, grid.folder, cluster, notes={"tune": {"fit_steps": fit_steps}})
    for run in trained:
        if run.status not in ("finished", "diverged"):
            raise UnfinishedError(
                f"{run.path} did not finish, so nothing is chosen yet. Mend what its train.log names, and "
                f"{first.how_to_resume}."
            )
    finished = {run.path: run for run in trained if run.status == "finished"}
    if not finished:
        raise UnfinishedError(f"Every run in {grid.folder} diverged, so nothing is chosen. See their train.log.")
    _store_the_assumption(finished.values(), first)

    measured = any(run.figure("return_mean") is not None for run in finished.values())
    if measured and task.simulator and not task.simulator.learned:
        key, tuned = main_key(first.agent.algorithm).name, [job.folder for job in grid.tuned if job.folder in finished]
        logged, objection_to = _comparable_returns(task), _limit_objections(task, jobs)
        choice, ranking = by_simulator(list(finished.values()), tuned, logged, f"algo.{key}", objection_to), None
    else:
        ranking = _rank(list(finished), first, grid.folder, fit_steps, cluster)
        choice = by_estimates(ranking, functools.partial(_advice, task, first, fit_steps, ranking))
    choice = choice.model_copy(update={"weights": {run.name: digest_of_policy(run) for run in finished}})
    choice = with_trials(choice, grid.folder)
    choice = choice.model_copy(update={"explanation": explain(choice, task.dataset, ranking)})
    setting = next((job.setting for job in grid.jobs if str(job.folder) == choice.chosen), None)
    text = "\n\n".join([*([as_text(ranking)] if ranking else []), conclusion(choice, grid.folder, setting)])
    withdraw_choice(grid.folder)
    if ranking:
        write_evidence(grid.folder, as_evidence(ranking))
    write_output(grid.folder / CHOICE, f"{text}\n".encode())
    write_choice(grid.folder, choice)
    return Tuned(grid.folder, trained, choice, ranking, text)


def _about_the_actions(settings: RunSettings) -> dict[str, Any]:
    """The keys that say how the logged actions were chosen. They change no training, so they may come later."""
    dataset = settings.dataset
    columns = {
        "dataset.columns.dither": dataset.columns.dither,
        "dataset.columns.propensity": dataset.columns.propensity,
    }
    return {"dataset.unconfounded": dataset.unconfounded, **columns}


def _store_the_assumption(runs: Iterable[SavedRun], job: Job) -> None:
    """A run that has finished no longer writes its settings itself."""
    for run in runs:
        if _about_the_actions(run.settings) != _about_the_actions(job.settings):
            run.folder.write_settings(run.settings.replace(_about_the_actions(job.settings)))


def _limit_objections(task: Task, jobs: Sequence[Job]) -> Callable[[Path], str | None]:
    """A function that plays a run's policy in the real simulator, and says how it fails the limits, if it does."""
    settings = {job.folder: job.settings for job in jobs}
    if not jobs[0].settings.dataset.limits:
        return lambda run: None
    assert task.simulator is not None
    check = LimitCheck(task.dataset, jobs[0].settings.dataset, task.simulator)

    def objection_to(run: Path) -> str | None:
        how = settings[run].eval
        try:
            shares = check.broken(load_policy(run), how.episodes, candidates=how.candidates, guidance=how.guidance)
        except UnknownColumnError as error:
            return f"the simulator has no {error} in its observation or its info, so the limits cannot be checked"
        for limit, share in shares.items():
            if share > check.logged[limit]:
                return f"it breaks {limit} in {share:.2%} of its steps, and the log in {check.logged[limit]:.2%}"
        return None

    return objection_to


def _rank(runs: list[Path], job: Job, folder: Path, steps: int | None, cluster: Cluster | None) -> Ranking:
    settings = job.settings
    needed: dict[str, Any] = {"device": settings.device, "plugins": settings.plugins}
    needed |= {"dataset.path": settings.dataset.path} if settings.dataset.path else {}
    needed |= _about_the_actions(settings)

    def ranked() -> Ranking:
        return rank_subjects(read_subjects(runs, needed, job.given.data), steps=steps, memo=folder)

    ranking = cluster.run([ranked], folder, "Ranking")[0] if cluster else ranked()
    if ranking is None:
        raise UnfinishedError(f"The runs are trained, but could not be ranked. To try again, {job.how_to_resume}.")
    return ranking


def _comparable_returns(task: Task) -> list[float] | None:
    """The log's returns, unless it has other rewards or episodes than the simulator."""
    dataset = task.dataset
    limit, ends = task.time_limit or dataset.longest_stretch, dataset.last[dataset.index]
    lengths = dataset.stretch_lengths
    cut_short = (lengths < limit - 1) & ~terminations(dataset)[ends]
    same_length = lengths.max() <= limit and cut_short.mean() <= MOST_CUT_SHORT
    comparable = dataset.rows.reward_origin == "file" and same_length
    return dataset.returns.tolist() if comparable else None


def _advice(task: Task, job: Job, fit_steps: int | None, ranking: Ranking) -> str:
    if ranking.simulation is None:
        return "A real simulator, or trials on the real system, would settle it."
    shares = unexplained_shares(task.dataset, job.settings.dataset)
    if fixed := [name for name, share in shares.items() if share < TOO_LITTLE]:
        return f"More exploration would help most: the log almost never varies {', '.join(fixed[:5])} from its rule."
    if fit_steps is not None and fit_steps < STEPS:
        return "A higher --steps might help, in a new folder. So might more data or more exploration."
    if not ranking.model_fault and (needed := ranking.simulation.check.history) > job.settings.model.history == 1:
        return f"One row does not seem to be the whole state, so model.history={needed} may give better candidates."
    return "More data or more exploration would help."


def _require_ours(folder: Path) -> None:
    """Only an earlier verdict is replaced."""
    if (best := folder / BEST).exists() and not best.is_symlink():
        raise UserError(f"{best} is where the link to the chosen run goes. Move it away, or remove it if it is a copy.")
    if "tune" in read_notes(folder):
        return
    with contextlib.suppress(UserError):
        if read_choice(folder):
            return
    for file in (folder / name for name in (BEST, CHOICE, CHOICE_FILE, EVIDENCE_FILE)):
        if os.path.lexists(file):
            raise UserError(
                f"{file} was not written by tune, so it is not replaced. "
                "Choose another hydra.sweep.dir, or move it away."
            )
