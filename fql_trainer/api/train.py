"""Training one run, or a sweep of them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fql_trainer.api.arguments import gather, naming_env, working
from fql_trainer.config.app import Application
from fql_trainer.config.clusters import stacking_always
from fql_trainer.config.compose import compose
from fql_trainer.config.jobs import make_job
from fql_trainer.envs.given import EnvOrFactory
from fql_trainer.runs.given import Callback
from fql_trainer.runs.run import Run
from fql_trainer.runs.saved import SavedRun
from fql_trainer.support.errors import UnfinishedError
from fql_trainer.training.launch import train_alone


def train(
    overrides: Sequence[str] = (),
    data: Any = None,
    *,
    env: EnvOrFactory | None = None,
    callbacks: Iterable[Callback] = (),
) -> Run:
    """Train one run, or go on with the one that `hydra.run.dir` holds.

    Args:
        overrides: The settings, as on the command line.
        data: Data in place of `dataset.path`: a data frame, a dict of arrays, or a list with a dict for each episode.
        env: The simulator, in place of `env.id`: a Gymnasium environment, or a function that makes one.
        callbacks: Each is called as `callback(step, metrics, policy)` at every logged step. It may return a dict of
            more metrics, or raise `StopTraining`. If it has a parameter `run`, it also gets the `Run`.

    Raises:
        UserError: The settings or the data are wrong.
        DivergedError: A loss became NaN or infinite.
        RuntimeError: The simulator failed online or in the last evaluation, or the disk is full.

    Example:
        >>> small = ["model.hidden=[16]", "trainer.steps=10", "logger=none"]
        >>> run = train(["algo=fql", f"dataset.path={data_file}", *small])
        >>> run.summary["status"], run.summary["step"]
        ('finished', 10)
    """
    given = gather(data, env, callbacks)
    with working(given):
        return train_alone(make_job(*compose(naming_env(overrides, given)), Path.cwd(), given))


def sweep(
    overrides: Sequence[str] = (),
    data: Any = None,
    *,
    env: EnvOrFactory | None = None,
    callbacks: Iterable[Callback] = (),
) -> list[Run]:
    """Train a run for every combination of the values listed, as `-m` does, and print a table of the results.

    A run that diverges or fails is returned with the others, and its `summary["status"]` says so.

    Args:
        overrides: The settings. Several values of one key are written as in `"seed=0,1,2"`.
        data, env, callbacks: As for `train`. A callback is called for each run in turn.

    Example:
        >>> small = ["model.hidden=[16]", "trainer.steps=10", "logger=none"]
        >>> runs = sweep(["algo=bc", "seed=0,1", f"dataset.path={data_file}", *small])  # doctest: +ELLIPSIS
        <BLANKLINE>
        ...
        >>> [run.summary["seed"] for run in runs]
        [0, 1]
    """
    application = Application(given := gather(data, env, callbacks))
    overrides = naming_env(overrides, given)
    with working(given):
        try:
            application.run(["-m", *stacking_always(overrides)])
        except UnfinishedError:
            if not application.folders:
                raise
    return [SavedRun(folder).for_the_user(given) for folder in application.folders]
