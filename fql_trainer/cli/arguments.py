"""What the commands' argument parsers share."""

from pathlib import Path

from fql_trainer.config.overrides import is_override
from fql_trainer.support.errors import UserError


def folders_and_keys(words: list[str]) -> tuple[list[str], list[str]]:
    """A folder's name may have an equals sign too, as Hydra's `override_dirname` has."""
    keys = [word for word in words if is_override(word) and not Path(word).exists()]
    if len(keys) == len(words):
        raise UserError("No folder is named. Name that of a run or a sweep, such as one under outputs/.")
    return [word for word in words if word not in keys], keys


def folder_and_keys(words: list[str]) -> tuple[str, list[str]]:
    (folder, *others), keys = folders_and_keys(words)
    if others:
        raise UserError(
            f"This command takes one folder, and {others[0]} is a second. For a log, write dataset.path=FILE."
        )
    return folder, keys
