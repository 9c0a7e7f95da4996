"""The names of an observation's parts: how they are compared, ordered and looked up."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

from fql_trainer.support.errors import UserError

#: The words before a dot that say what a column is, as in `observation.elbow`.
FIELDS = {
    "observations": r"observations?|obs|states?",
    "actions": r"actions?|acts?",
    "others": r"rewards?|(.+_)?(next|new|prime|tp1)(_.+)?",
}


def plain(name: str) -> str:
    """Without the differences of letter case, spaces and punctuation.

    >>> plain(" Next Obs. "), plain("episodeId")
    ('next_obs', 'episode_id')
    """
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def natural(name: str) -> list[int | str]:
    """A sort key by which `obs_2` comes before `obs_10`."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", name))]


class Named:
    """A dict, a tuple or a data frame, whose names are indexed once so that many parts can be looked up."""

    def __init__(self, values: Any) -> None:
        self._values = values
        self._names = {str(name): name for name in (range(len(values)) if isinstance(values, tuple) else values.keys())}

    def look_up(self, key: str) -> Any:
        """A part, also where it is nested or its name is spelled a little otherwise."""
        if key in self._names:
            return self._part(key)
        if alike := self.spelled_like(key):
            return self._part(_only(key, alike))
        for separator in re.finditer("[/.]", key):
            outer, inner = key[: separator.start()], key[separator.end() :]
            if outer in self._names and (hasattr(part := self._part(outer), "keys") or isinstance(part, tuple)):
                with contextlib.suppress(KeyError):
                    return Named(part).look_up(inner)
        raise KeyError(key)

    def look_up_in_field(self, key: str, field: str, prefix: str | None) -> Any:
        """`look_up`, also under a prefix that suits the `field`. `prefix` is the training data's, if it is known.

        >>> Named({"action.elbow": 1, "observation.elbow": 2}).look_up_in_field("elbow", "observations", None)
        2
        """
        for name in [prefix + key, key] if prefix else [key]:
            with contextlib.suppress(KeyError):
                return self.look_up(name)
        prefixes = {text: plain(text.partition(".")[0]) for text in self._by_name_after_the_dot.get(plain(key), [])}
        fitting = [text for text, word in prefixes.items() if re.fullmatch(FIELDS[field], word)]
        if not fitting and prefix is None:
            fitting = [text for text, word in prefixes.items() if not re.fullmatch("|".join(FIELDS.values()), word)]
        if not fitting:
            raise KeyError(key)
        # A table's `observation.*` columns are read in preference to its `state.*` ones.
        return self._part(_only(key, [text for text in fitting if prefixes[text].startswith("obs")] or fitting))

    def spelled_like(self, key: str) -> list[str]:
        return self._by_plain_name.get(plain(key), [])

    def _part(self, text: str) -> Any:
        return self._values[self._names[text]]

    @functools.cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        return _grouped(self._names, plain)

    @functools.cached_property
    def _by_name_after_the_dot(self) -> dict[str, list[str]]:
        return _grouped(self._names, lambda text: plain(text.partition(".")[2]))


def _grouped(texts: Iterable[str], group_of: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        if group := group_of(text):
            groups.setdefault(group, []).append(text)
    return groups


def _only(key: str, candidates: list[str]) -> str:
    if len(candidates) > 1:
        raise UserError(f"{key} could be any of {', '.join(candidates)}. Pass only one of them, or name it {key}.")
    return candidates[0]
