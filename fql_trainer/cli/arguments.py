"""What the commands' argument parsers share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fql_trainer.errors import UserError

if TYPE_CHECKING:
    from fql_trainer.envs.settings import EnvSettings


def at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} should be a whole number, {minimum} or more")
        return int(text)

    return whole_number


def env_settings(overrides: list[str]) -> "EnvSettings":
    """For commands that take `env=…`, `env.*` and `plugins` as training does, and no other key."""
    from fql_trainer.config.compose import compose
    from fql_trainer.config.jobs import run_settings

    for override in overrides:
        if not override.lstrip("+").startswith(("env=", "env.", "plugins=")):
            raise UserError(
                f"This command takes only env=NAME, env.KEY=VALUE and plugins=[…], not {override}. See its --help."
            )
    return run_settings(compose(overrides)[0], Path.cwd()).env
