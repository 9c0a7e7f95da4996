"""Which of a file's arrays holds which field of a transition: the observations, the actions, and so on."""

import math
from collections import defaultdict
from collections.abc import Mapping

from fql_trainer.data.column import Column
from fql_trainer.data.extras import EXTRA, INTERVENED, extra_columns
from fql_trainer.data.names import KEYS, SYNONYMS, MissingColumnError, assign, matching
from fql_trainer.data.regenerate import MARK
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError, nearest
from fql_trainer.support.keys import natural

#: Columns by name. The members of a group are named `group/key`.
Columns = Mapping[str, Column]
#: One field's columns by key, in order. A plain array has the key "".
Group = dict[str, Column]

REQUIRED = ("observations", "actions")
END_MARKS = ("terminals", "timeouts", "dones", "episode_terminals", "episode_starts", "episodes")


def tops(columns: Columns) -> list[str]:
    return list(dict.fromkeys(name.partition("/")[0] for name in columns))


def name_of(group: Group) -> str:
    return ", ".join(source.name for source in group.values())


def prepared(columns: Columns, settings: DatasetSettings) -> Columns:
    """With the columns that the settings name under the names that `find` and `to_rows` look for."""
    return {**_renamed(columns, settings), **extra_columns(dict(columns), settings)}


def needed(columns: Columns) -> Columns:
    """Those of the `prepared` columns that will be read."""
    read = {id(source) for group in find(columns).values() for source in group.values()}
    return {name: source for name, source in columns.items() if id(source) in read or name.startswith(EXTRA)}


def _renamed(columns: Columns, settings: DatasetSettings) -> Columns:
    """Observations and actions may be picked from a group by key."""
    if not (given := settings.columns.given()):
        return columns
    if given.keys() & {"step", "time"}:
        raise UserError(
            "dataset.columns.step and time are for tables, but this data is arrays, which are read in the order they "
            "were saved in. Leave both settings out."
        )
    usual, result = assign(tops(columns)), dict(columns)
    for key, patterns in given.items():
        field = KEYS[key]
        inside = f"{usual.get(field)}/"
        members = {name.removeprefix(inside): name for name in columns} | {name: name for name in columns}
        picked = list(dict.fromkeys(members[name] for name in matching(key, patterns, list(members))))
        if key == "observation":  # only its full name makes a next observation an input
            later = usual.get("next_observations"), "next"
            picked = [name for name in picked if name in patterns or name.partition("/")[0] not in later]
        replaced = {usual.get(field), field, usual.get("dones") if key == "terminated" else None}
        result = {name: source for name, source in result.items() if name.partition("/")[0] not in replaced}
        nested = key.endswith("observation") and any("/" in name for name in picked)
        if nested or (key.endswith(("observation", "action")) and len(picked) > 1):
            result |= {f"{field}/{name.removeprefix(inside)}": columns[name] for name in picked}
        elif len(picked) > 1:
            raise UserError(f"dataset.columns.{key} matches {', '.join(picked)}. Name one array.")
        elif picked:
            result[field] = columns[picked[0]]
    return result


def find(columns: Columns, ordered: bool = False) -> dict[str, Group]:
    """A group's members are put in natural order, unless the user has `ordered` them."""
    groups: dict[str, Group] = defaultdict(dict)
    for name in columns if ordered else sorted(columns, key=natural):
        top, _, key = name.partition("/")
        groups[top][key] = columns[name]
    found = {field: groups[name] for field, name in assign(groups).items()}
    if missing := [field for field in REQUIRED if field not in found]:
        raise MissingColumnError(
            f"It has no array named {' or '.join(missing)}; it holds {', '.join(tops(columns)[:20]) or 'nothing'}. "
            f"Add what is missing, or name it with dataset.columns.{missing[0].removesuffix('s')}=NAME."
        )
    if "next_observations" in found and "" not in found["observations"]:
        after = found["next_observations"]
        if not found["observations"].keys() <= after.keys():
            raise UserError("Its observations and next observations have different keys. Save the same in both.")
        found["next_observations"] = {key: after[key] for key in found["observations"]}
    if "" in found["actions"] and any(len(source.shape) != 3 for source in found["observations"].values()):
        found.pop("states", None)  # a simulator's inner state, which one agent has no use for
    masks = found.get("masks", {}).get("")
    if masks is None or "timeouts" in found or math.prod(masks.shape[1:]) > 1:
        found.pop("masks", None)  # then it is not OGBench's "bootstrap here"
    steps = next(iter(found["actions"].values())).shape[:1]
    for field in ("step_types", "discounts"):  # dm_env's, of which the second means nothing without the first
        array = found.get(field, {}).get("")
        if array is None or array.shape[:1] != steps or array.dtype.kind not in "biuf" or "step_types" not in found:
            found.pop(field, None)
    return {field: group for field, group in found.items() if field.removeprefix("next_") in found}


def near_misses(unread: list[str], found: Mapping[str, Group]) -> list[str]:
    absent = [field for field in ("next_observations", "terminals", "timeouts") if field not in found]
    words = {word: field for field in SYNONYMS for word in SYNONYMS[field].split()}
    return [
        f"The array {name} was not read. If it holds the {words[word]}, save it under that name."
        for name in unread
        if "/" not in name
        and name not in (MARK, INTERVENED)
        and name.lower() not in words
        and (word := nearest(name.lower(), words))
        and words[word] in absent
    ]
