"""The names of an observation's parts: how they are compared, ordered and looked up."""

import re
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Names:
    """What the user calls the numbers that a policy takes and gives. Each may be empty."""

    #: A dict's keys or a table's columns, with their widths, in the order they are joined in.
    observation_keys: dict[str, int] = field(default_factory=dict)
    action_keys: dict[str, int] = field(default_factory=dict)
    #: The text that stands for each choice.
    action_labels: list[str] = field(default_factory=list)


def one_for_each_number(keys: dict[str, int], size: int) -> list[str]:
    """
    >>> one_for_each_number({"speed": 1, "goal": 2}, 3), one_for_each_number({}, 2)
    (['speed', 'goal[0]', 'goal[1]'], ['0', '1'])
    """
    names = [key if width == 1 else f"{key}[{i}]" for key, width in keys.items() for i in range(width)]
    return names if len(names) == size else [str(i) for i in range(size)]


def plain(name: str) -> str:
    """Without the differences of letter case, spaces and punctuation.

    >>> plain(" Next Obs. "), plain("episodeId")
    ('next_obs', 'episode_id')
    """
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def natural(name: str) -> list[int | str]:
    """A sort key by which `obs_2` comes before `obs_10`."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", name))]


def look_up(values: Any, key: str) -> Any:
    """A part of a dict, a tuple or a data frame, also where it is nested or its name is spelled a little otherwise."""
    names = {str(name): name for name in (range(len(values)) if isinstance(values, tuple) else values.keys())}
    if key in names:
        return values[names[key]]
    for text, name in names.items():
        if plain(key) in (plain(text), plain(text.partition(".")[2]) or None):
            return values[name]
        if key.startswith((f"{text}/", f"{text}.")) and hasattr(values[name], "keys") | isinstance(values[name], tuple):
            return look_up(values[name], key[len(text) + 1 :])
    raise KeyError(key)
