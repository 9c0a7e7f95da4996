"""What people call the parts of a log."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from fql_trainer.support.errors import UserError, did_you_mean
from fql_trainer.support.keys import natural, plain

#: Each field's names, the preferred one first.
SYNONYMS = {
    "observations": "observations observation obs",
    "next_observations": "next_observations next_observation next_obs new_obs obs_next observations_next obs2",
    "actions": "actions action acts act",
    "rewards": "rewards reward rews rew",
    "terminals": "terminals terminal terminated terminateds terminations termination is_terminal",
    "timeouts": "timeouts timeout truncated truncateds truncations truncation",
    "dones": "dones done is_done dones_float",
    "episode_terminals": "episode_terminals is_last",
    "episode_starts": "episode_starts episode_start is_first",
    "episodes": "episode episodes episode_id episode_ids episode_index episode_idx eps_id ep_id mdp_id "
    "traj_id traj_ids trajectory trajectory_id",
    "step_types": "step_types step_type",
    "discounts": "discounts discount",
    "masks": "masks not_done not_dones",
    "states": "states state global_state",
    "next_states": "next_states next_state next_global_state",
    "action_masks": "action_masks action_mask avail_actions available_actions legal_actions legals",
    "next_action_masks": "next_action_masks next_action_mask next_avail_actions next_available_actions "
    "next_legal_actions next_legals",
}


#: The field that each key under `dataset.columns` names.
KEYS = {key: f"{key}s" for key in ("observation", "next_observation", "action", "reward", "episode", "step", "time")}
KEYS |= {"terminated": "terminals", "truncated": "timeouts"}


#: A unit in brackets at a name's end.
UNIT = r"[(\[][^\d)\]][^)\]]*[)\]]\s*$"
#: How a switch is written, and the number for each word.
_OFF_AND_ON = {"false": "true", "no": "yes", "off": "on", "f": "t", "n": "y"}
WORDS = dict.fromkeys(_OFF_AND_ON.values(), "1") | dict.fromkeys(_OFF_AND_ON, "0")
OPPOSITES = _OFF_AND_ON | {on: off for off, on in _OFF_AND_ON.items()}
#: The columns that tell parallel environments apart.
ENVIRONMENT_IDS = ("env_id", "env_index", "env_idx")


class MissingColumnError(UserError):
    """A file lacks a column or an array that is needed. `key` is any key under `dataset.columns` that names it."""

    key: str | None = None


def switches_off_or_on(labels: Sequence[str]) -> bool:
    return [WORDS.get(label.lower()) for label in labels] == ["0", "1"]


def bare(name: str) -> str:
    """A column's plain name, without its unit.

    >>> bare("Room [°C]"), bare("Reward (EUR)"), bare("obs[3]")
    ('room', 'reward', 'obs_3')
    """
    return plain(re.sub(UNIT, "", name))


def without_its_unit(name: str) -> str:
    return re.sub(UNIT, "", name).strip() or name


def unit_in(name: str) -> str:
    """
    >>> unit_in("Room [°C]"), unit_in("obs[3]")
    ('°C', '')
    """
    return found[0].strip("()[] ") if (found := re.search(UNIT, name)) else ""


def matching(key: str, patterns: Sequence[str], names: Sequence[str], strict: bool = True) -> list[str]:
    """The names that `dataset.columns.<key>` stands for: in the patterns' order, and in natural order within one."""
    found = []
    for pattern in patterns:
        glob = "*" in pattern or "?" in pattern
        matches = [name for name in names if name.strip() == pattern] or [
            name
            for name in names
            if fnmatchcase(name.lower(), pattern.lower())
            or (glob and fnmatchcase(plain(name), pattern.lower()))
            or (not glob and plain(pattern) in (plain(name), plain(name.partition(".")[0])))
        ]
        matches = matches or [name for name in names if not glob and plain(pattern) == bare(name)]
        if strict and not matches:
            error = MissingColumnError(
                f"dataset.columns.{key} names {pattern}, which it does not have.{did_you_mean(pattern, names)} "
                f"It has {', '.join(names[:40])}."
            )
            error.key = key
            raise error
        found += sorted(matches, key=lambda name: natural(plain(name)))
    return list(dict.fromkeys(found))


def assign(names: Iterable[str]) -> dict[str, str]:
    """The name under which each field is stored."""
    by_plain = {plain(name): name for name in sorted(names) if not name.startswith("@")}  # not an attribute
    found = {}
    for field, synonyms in SYNONYMS.items():
        if name := next((by_plain[word] for word in synonyms.split() if word in by_plain), None):
            found[field] = name
    if "observations" not in found and "states" in found:  # then "state" is the word for an observation
        found["observations"] = found.pop("states")
        if "next_states" in found:
            found.setdefault("next_observations", found.pop("next_states"))
    return found
