"""What the commands' argument parsers share."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path

from fql_trainer.errors import UserError


def at_least(minimum: int, limit: float = math.inf) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} should be a whole number, {minimum} or more")
        if int(text) > limit:
            raise argparse.ArgumentTypeError(f"{text} is above the limit of {limit:,}; give a lower number")
        return int(text)

    return whole_number


def folders_and_keys(words: list[str]) -> tuple[list[str], list[str]]:
    """A folder's name may have an equals sign too, as Hydra's `override_dirname` has."""
    keys = [word for word in words if re.match(r"\+*[\w./]+=", word) and not Path(word).exists()]
    if len(keys) == len(words):
        raise UserError("No folder is named. Name that of a run or a sweep, such as one under outputs/.")
    return [word for word in words if word not in keys], keys
