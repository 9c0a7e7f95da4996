"""From a resolved config to a job with typed settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fql_trainer.config.text import unprefixed
from fql_trainer.runs.settings import ModelSettings, RunSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.plugins import import_plugins
from fql_trainer.support.schema import flatten, unknown_key

if TYPE_CHECKING:
    from fql_trainer.runs.given import Given
    from fql_trainer.runs.job import Job

AGENT_SECTIONS = ("algo", "model", "mixer")
#: Keys under `model` that belong to no single network.
SHARED_MODEL_KEYS = ("hidden", "activation", "init", "critic_layer_norm", "history", "history_actions")


def make_job(
    config: dict[str, Any], folder: str | Path, launch_folder: str | Path, given: "Given | None" = None
) -> "Job":
    """Relative paths count from `launch_folder`, wherever the job itself runs."""
    settings = run_settings(config, Path(launch_folder))
    config = config | settings.model_dump()

    # Only now, since these take seconds to import.
    from fql_trainer.algorithms.base.agent import Agent
    from fql_trainer.runs.given import NOTHING
    from fql_trainer.runs.job import Job

    networks = {key: value for key, value in config["model"].items() if key not in SHARED_MODEL_KEYS}
    agent = Agent.parse(config["algo"], networks, config.get("mixer"))
    return Job(agent, settings, config, Path(launch_folder, folder).resolve(), given=given or NOTHING)


def setting_of(overrides: Sequence[str]) -> str:
    return " ".join(override for override in overrides if not unprefixed(override).startswith(("seed=", "hydra")))


def run_settings(config: dict[str, Any], launch_folder: Path) -> RunSettings:
    known = {name: config.get(name) for name in (*RunSettings.model_fields, *AGENT_SECTIONS)}
    for key, _ in flatten({name: value for name, value in config.items() if name not in known}):
        raise UserError(unknown_key(key, dict(flatten(known))))
    for section in ("algo", "model"):
        if not isinstance(config.get(section), dict):
            raise UserError(f"{section} is a group of settings. Set one of them, as in {section}.NAME=VALUE.")
    ModelSettings.of(config)  # or a fault in model.hidden would be blamed on one network
    settings = RunSettings.parse({name: value for name, value in config.items() if name not in AGENT_SECTIONS})
    import_plugins(settings.plugins, launch_folder)
    values = settings.model_dump()
    for section, key in (("dataset", "path"), ("dataset", "cache"), ("trainer", "init_from")):
        if values[section][key] is not None:
            values[section][key] = str(launch_folder / Path(values[section][key]).expanduser())
    return RunSettings.parse(values)
