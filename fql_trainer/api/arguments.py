"""What the functions share: reading their arguments, and the surroundings in which they run."""

import contextlib
import inspect
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fql_trainer.config.compose import compose, values_of
from fql_trainer.config.jobs import run_settings
from fql_trainer.config.overrides import checked, matching, naming_a_simulator
from fql_trainer.envs.given import EnvOrFactory, GivenEnv
from fql_trainer.runs.given import NOTHING, Callback, Given, extra_arguments
from fql_trainer.runs.run import Run
from fql_trainer.runs.settings import RunSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.files import disk_faults
from fql_trainer.sweeps.listing import LISTING
from fql_trainer.training.console import logging_to_console

#: A `Run`, a `Tuning`, or the name of a file or folder.
Place = str | os.PathLike[str]
Places = Place | Iterable[Place]


def settings_with(overrides: Sequence[str], *more: str) -> RunSettings:
    """For functions that take only the simulator's keys and `more`. `algo=` picks the variant of a preset."""
    overrides = checked(overrides, *more, "env=NAME", "env.KEY=VALUE", "algo=NAME", "plugins=[MODULE]")
    untuned = [] if matching(overrides, "algo") else ["~tuned/env"]
    return run_settings(compose([*untuned, *overrides])[0], Path.cwd())


def only_plugins(overrides: Sequence[str]) -> None:
    """Imports the plugins that the settings name, for functions that take no other setting."""
    if keys := checked(overrides, "plugins=[MODULE]"):
        settings_with(keys)


def log_keys(overrides: Sequence[str]) -> dict[str, Any]:
    """For functions that judge trained runs on a log. They use no simulator, so `env=none` changes nothing."""
    keys = [word for word in checked(overrides) if word != "env=none"]
    return values_of(checked(keys, "dataset.KEY=VALUE", "device=NAME", "plugins=[MODULE]"))


def path_of(place: Place) -> Path:
    if place is None:
        raise UserError("A Run or a path is needed here, and not None. An `unproven` verdict has no chosen run.")
    if not isinstance(place, str | os.PathLike):
        raise UserError(f"A Run or a path is needed here, and not a {type(place).__name__}. Pass one of them.")
    return Path(place).expanduser()


def listed(places: Places) -> list[Place]:
    several = isinstance(places, Iterable) and not isinstance(places, str) and not hasattr(places, "columns")
    if not (found := list(places) if several else [places]):  # type: ignore[arg-type]
        raise UserError("The list of runs is empty. Pass what train or sweep returned, or the folder of a run.")
    return found  # type: ignore[return-value]


def sweep_of(places: Sequence[Place]) -> Path | None:
    """The folder of the sweep that those runs belong to, if there is one."""
    paths = [path_of(place).resolve() for place in places]
    common = Path(os.path.commonpath([path.parent for path in paths]))
    return next((folder for folder in (common, *common.parents) if (folder / LISTING).is_file()), None)


def remembered(*places: object) -> Given:
    """The data and the environment that a `Run` or a `Tuning` was trained with."""
    runs = [run for place in places for run in getattr(place, "runs", [place])]
    return next((run._given for run in runs if isinstance(run, Run) and run._given), NOTHING)


def gather(
    data: Any = None, env: EnvOrFactory | None = None, callbacks: Iterable[Callback] = (), before: Given = NOTHING
) -> Given:
    """`before` fills in the data and the environment where none is passed."""
    functions = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in functions:
        try:
            inspect.signature(callback).bind(0, {}, None, **extra_arguments(callback, None))
        except (TypeError, ValueError):
            raise UserError(
                f"{callback!r:.60} cannot be called as callback(step, metrics, policy). Give it those three arguments."
            ) from None
    return Given(before.data if data is None else data, before.env if env is None else GivenEnv(env), functions)


def naming_env(overrides: Sequence[str], given: Given) -> list[str]:
    """The settings, with the id of any environment that was passed as `env=`."""
    overrides = checked(overrides)
    if given.env is None:
        return overrides
    if named := naming_a_simulator(overrides):
        raise UserError(f"Both env= and the setting {named[0]} name a simulator. Keep one of them.")
    return [*overrides, f"env.id={given.env.id}"]


@contextlib.contextmanager
def working(given: Given = NOTHING) -> Iterator[None]:
    """Messages are shown, a fault of the disk is explained, and the given environment can be made by its id."""
    with disk_faults(), logging_to_console(), given.env.registered() if given.env else contextlib.nullcontext():
        yield
