"""Train a grid, choose, and leave the choice at `best`."""

import contextlib
import dataclasses
import functools
import os
import textwrap
from pathlib import Path
from typing import NamedTuple

from fql_trainer.config.text import spelled
from fql_trainer.data.task import Task
from fql_trainer.errors import UnfinishedError, UserError
from fql_trainer.evaluation.learned.model import STEPS
from fql_trainer.evaluation.learned.stretches import terminations
from fql_trainer.evaluation.offline.exploration import TOO_LITTLE, unexplained_shares
from fql_trainer.files import BEST, CHOICE, write_output
from fql_trainer.reports.evidence import CHOICE_FILE, EVIDENCE_FILE, Choice, read_choice, write_choice
from fql_trainer.runs.given import Given
from fql_trainer.runs.job import Job
from fql_trainer.runs.saved import SavedRun
from fql_trainer.sweeps.cluster import Cluster
from fql_trainer.sweeps.listing import read_notes
from fql_trainer.sweeps.sweep import run_sweep
from fql_trainer.tuning.choice import by_estimates, by_simulator
from fql_trainer.tuning.grid import Grid, main_key
from fql_trainer.tuning.ranking import Ranking, rank_subjects
from fql_trainer.tuning.subjects import read_subjects
from fql_trainer.tuning.wording import as_evidence, as_text

#: The share of the logged episodes that may be cut off before the simulator's time limit, such as the last one.
MOST_CUT_SHORT = 0.02


class Outcome(NamedTuple):
    folder: Path
    runs: list[SavedRun]
    choice: Choice
    #: None if a real simulator decided.
    ranking: Ranking | None
    #: The verdict and its reasons, which `choice.txt` keeps too.
    text: str


def train_and_choose(
    grid: Grid, fit_steps: int | None, cluster: Cluster | None, given: Given, resumed: bool = False
) -> Outcome:
    """A run that diverges is just not chosen. A grid that is `resumed` gains no candidates."""
    first, best = dataclasses.replace(grid.jobs[0], given=given), grid.folder / BEST
    _require_ours(grid.folder)
    task = first.load_task(warn=False)
    first.require_fit(task)
    grid = grid if resumed else grid.for_task(task, fit_steps)
    jobs = [dataclasses.replace(job, given=given) for job in grid.jobs]
    trained = run_sweep(jobs, grid.folder, cluster, notes={"tune": {"fit_steps": fit_steps}})
    for run in (run for run in trained if run.status not in ("finished", "diverged")):
        raise UnfinishedError(
            f"{run.path} did not finish, so nothing is chosen yet. Mend what its train.log names, and "
            f"{first.how_to_resume}."
        )
    finished = {run.path: run for run in trained if run.status == "finished"}
    tuned, cloning = ([job.folder for job in part if job.folder in finished] for part in (grid.tuned, grid.cloning))
    if not cloning:
        raise UnfinishedError(f"Not even cloning finished in {grid.folder}, so nothing is chosen. See its train.log.")

    measured = any(run.figure("return_mean") is not None for run in finished.values())
    if measured and task.simulator and not task.simulator.learned:
        key = f"algo.{main_key(first.agent.algorithm).name}"
        choice, ranking = by_simulator(list(finished.values()), tuned, _comparable_returns(task, first), key), None
    else:
        ranking = _rank(list(finished), first, grid.folder, fit_steps, cluster)
        choice = by_estimates(ranking, cloning, functools.partial(_advice, task, first, fit_steps, ranking))
    best.unlink(missing_ok=True)
    best.symlink_to(chosen := Path(choice.chosen).name, target_is_directory=True)
    write_choice(grid.folder, choice, as_evidence(ranking) if ranking else None)
    setting = next(job.setting for job in grid.jobs if job.folder == Path(choice.chosen))
    paragraphs = [
        *([as_text(ranking)] if ranking else []),
        textwrap.fill(f"Verdict: {choice.verdict}. Chose {chosen} ({setting}). {choice.reason}", 100),
        f"To try on the real system: {', '.join(Path(run).name for run in choice.shortlist)}\n"
        f"The chosen run is linked as {best}",
    ]
    write_output(grid.folder / CHOICE, ((text := "\n\n".join(paragraphs)) + "\n").encode())
    return Outcome(grid.folder, trained, choice, ranking, text)


def _rank(runs: list[Path], job: Job, folder: Path, steps: int | None, cluster: Cluster | None) -> Ranking:
    keys = {"device": job.settings.device, "dataset.path": job.settings.dataset.path, "plugins": job.settings.plugins}
    needed = [f"{key}={spelled(value)}" for key, value in keys.items() if value is not None]

    def ranked() -> Ranking:
        return rank_subjects(read_subjects(runs, needed, job.given.data), steps=steps, memo=folder)

    ranking = cluster.run([ranked], folder, "Ranking")[0] if cluster else ranked()
    if ranking is None:
        raise UnfinishedError(f"The runs are trained, but could not be ranked. To try again, {job.how_to_resume}.")
    return ranking


def _comparable_returns(task: Task, job: Job) -> list[float] | None:
    """The log's returns, unless it has other rewards or episodes than the simulator, or limits that nothing checks."""
    dataset = task.dataset
    limit, ends = task.time_limit or dataset.longest_stretch, dataset.last[dataset.index]
    lengths = dataset.stretch_lengths
    cut_short = (lengths < limit - 1) & ~terminations(dataset)[ends]
    same_length = lengths.max() <= limit and cut_short.mean() <= MOST_CUT_SHORT
    comparable = dataset.rows.reward_origin == "file" and same_length and not job.settings.dataset.limits
    return dataset.returns.tolist() if comparable else None


def _advice(task: Task, job: Job, fit_steps: int | None, ranking: Ranking) -> str:
    if ranking.simulation is None:
        return "A real simulator, or real trials of the shortlist, would settle it."
    shares = unexplained_shares(task.dataset, job.settings.dataset)
    if fixed := [name for name, share in shares.items() if share < TOO_LITTLE]:
        return (
            f"More exploration would help most: the log almost never varies {', '.join(fixed[:5])} from its rule. "
            "Log the controller with some noise added to its actions."
        )
    if fit_steps is not None and fit_steps < STEPS:
        return "A higher --steps might help, in a new folder. So might more data or more exploration."
    if not ranking.model_fault and (needed := ranking.simulation.check.history) > job.config["model"]["history"] == 1:
        return f"One row does not seem to be the whole state, so model.history={needed} may give better candidates."
    return "More data or more exploration would help, as would real trials of the shortlist."


def _require_ours(folder: Path) -> None:
    """Only an earlier verdict is replaced."""
    if (best := folder / BEST).exists() and not best.is_symlink():
        raise UserError(f"{best} is where the link to the chosen run goes. Move it away, or remove it if it is a copy.")
    if "tune" in read_notes(folder):
        return
    with contextlib.suppress(UserError):
        if read_choice(folder):
            return
    for file in filter(os.path.lexists, (folder / name for name in (BEST, CHOICE, CHOICE_FILE, EVIDENCE_FILE))):
        raise UserError(
            f"{file} was not written by tune, so it is not replaced. Choose another hydra.sweep.dir, or move it away."
        )
