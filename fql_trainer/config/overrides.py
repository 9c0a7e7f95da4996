"""Questions about a list of overrides, so that no other package takes one apart."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from fql_trainer.support.errors import UserError

#: The keys that say where a sweep trains.
LAUNCHER_KEYS = ("hydra/launcher", "hydra.launcher.*")


def checked(overrides: Sequence[str], *allowed: str) -> list[str]:
    """What a caller has passed as settings. `allowed` lists the forms that a function takes, if not every key."""
    if isinstance(overrides, str):
        raise UserError(f"The settings must be a list of settings, as in {overrides.split()}.")
    example = 'such as ["algo=fql", "seed=1"]. Data in memory goes in data='
    if hasattr(overrides, "keys") or not isinstance(overrides, Iterable):
        raise UserError(f"The settings are a {type(overrides).__name__}, but must be a list of texts, {example}.")
    patterns = [key_of(form).replace("KEY", "*") for form in allowed]
    for word in (words := list(overrides)):
        if not isinstance(word, str) or word.startswith("-"):
            raise UserError(f"{word!r:.60} is not a setting. Give a list of texts, {example}.")
        if allowed and not matching([word], *patterns):
            raise UserError(f"This command takes only {', '.join(allowed)}, not {word}. See its --help.")
    return words


def is_override(word: str) -> bool:
    return re.match(r"\+*[\w./]+=", word) is not None


def key_of(override: str) -> str:
    """Without Hydra's `+` or `++`, which do not change the value that a setting gets.

    >>> key_of("++algo.alpha=3")
    'algo.alpha'
    """
    return override.lstrip("+").partition("=")[0]


def matching(overrides: Iterable[str], *patterns: str) -> list[str]:
    """Those whose key fits one of the patterns, such as `dataset.*`."""
    return [word for word in overrides if any(fnmatchcase(key_of(word), pattern) for pattern in patterns)]


def without(overrides: Iterable[str], *patterns: str) -> list[str]:
    return [word for word in overrides if not matching([word], *patterns)]


def text_of(overrides: Iterable[str], key: str) -> str | None:
    """The value that the key is last given, as it was typed."""
    return next((word.partition("=")[2] for word in reversed(matching(overrides, key))), None)


def with_key_renamed(overrides: Iterable[str], old: str, new: str) -> list[str]:
    return [f"{new}={text_of([word], old)}" if key_of(word) == old else word for word in overrides]


def naming_a_simulator(overrides: Iterable[str]) -> list[str]:
    return [word for word in matching(overrides, "env", "env.id") if text_of([word], "env") not in ("gym", "auto")]
