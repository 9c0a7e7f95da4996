"""Going on with a run, a sweep or a `tune` from its checkpoints."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fql_trainer.api.arguments import Place, Places, gather, listed, path_of, remembered, sweep_of, working
from fql_trainer.api.tune import Tuning
from fql_trainer.config.clusters import cluster_to_resume_on
from fql_trainer.config.overrides import checked
from fql_trainer.config.stored import jobs_to_resume
from fql_trainer.envs.given import EnvOrFactory
from fql_trainer.runs.given import Callback
from fql_trainer.runs.run import Run
from fql_trainer.runs.saved import SavedRun
from fql_trainer.support.errors import UserError
from fql_trainer.sweeps.listing import read_listing, read_notes
from fql_trainer.sweeps.sweep import run_sweep, shortfall
from fql_trainer.training.launch import train_alone
from fql_trainer.tuning.grid import Grid
from fql_trainer.tuning.tune import train_and_choose


def resume(
    run: Places,
    overrides: Sequence[str] = (),
    data: Any = None,
    *,
    env: EnvOrFactory | None = None,
    callbacks: Iterable[Callback] = (),
) -> Run | list[Run] | Tuning:
    """Go on from the newest checkpoint. It returns what `train`, `sweep` or `tune` would have returned.

    Args:
        run: What one of those three returned, or its folder.
        overrides: The settings that change, such as a higher `trainer.steps`.
        data, env: Those that it was trained with. They are needed only if `run` is a folder.
        callbacks: As for `train`. Those of the earlier call are not remembered.

    Example:
        >>> import fql_trainer
        >>> run = fql_trainer.train([f"dataset.path={data_file}", "algo=bc", "trainer.steps=2", "logger=none"])
        >>> resume(run, ["trainer.steps=4"]).summary["step"]
        4
    """
    places, overrides = listed(run), checked(overrides)
    folder = _folder(places, as_a_list=isinstance(run, list | tuple))
    given = gather(data, env, callbacks, remembered(*places))
    with working(given):
        jobs, folder = jobs_to_resume(folder, overrides, given), folder.resolve()
        given = jobs[0].given
        cluster = cluster_to_resume_on([folder, jobs[0].folder.parent], overrides)
        if jobs[0].sweep is None:
            if cluster is None:
                return train_alone(jobs[0])
            cluster.train(jobs, folder)
            if error := shortfall([SavedRun(folder)]):
                raise error
            return SavedRun(folder).for_the_user()
        if notes := read_notes(folder).get("tune"):
            grid = Grid.of(folder, jobs)
            return Tuning.of(train_and_choose(grid, notes["fit_steps"], cluster, given, resumed=True), given)
        return [saved.for_the_user(given) for saved in run_sweep(jobs, folder, cluster)]


def _folder(places: Sequence[Place], as_a_list: bool) -> Path:
    folder = sweep_of(places) if as_a_list else None
    if folder and read_listing(folder).keys() == {path_of(place).resolve() for place in places}:
        return folder
    if len(places) > 1:
        raise UserError("resume takes one run, or all the runs of one sweep. Call it once for each of these runs.")
    return path_of(places[0])
