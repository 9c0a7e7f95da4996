"""Importing the user's own modules. Only a command line or a call names them, never a stored file."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path

from fql_trainer.support.errors import UserError


def import_plugins(modules: Iterable[str], launch_folder: Path | None = None) -> None:
    """Modules in `launch_folder` are found too, under the console script as under `python -m`."""
    for module in modules:
        if module.endswith(".py") or not all(part.isidentifier() for part in module.split(".")):
            raise UserError(f"plugins takes the names of modules, not {module!r}. For my_code.py, write [my_code].")
        if launch_folder is not None and str(launch_folder) not in sys.path:
            sys.path.append(str(launch_folder))
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(
                f"The plugin {module} cannot be imported: there is no module {error.name}. "
                "Install it, launch from the folder that holds it, or add that folder to PYTHONPATH."
            ) from error
