"""What people call the parts of a log."""

import re
from collections.abc import Iterable

#: Each role's names, the preferred one first.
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
    "masks": "masks not_done not_dones",
    "states": "states state global_state",
    "next_states": "next_states next_state next_global_state",
    "action_masks": "action_masks action_mask avail_actions available_actions legal_actions legals",
    "next_action_masks": "next_action_masks next_action_mask next_avail_actions next_available_actions "
    "next_legal_actions next_legals",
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


def assign(names: Iterable[str]) -> dict[str, str]:
    """The name that plays each role."""
    by_plain = {plain(name): name for name in sorted(names)}
    found = {}
    for role, synonyms in SYNONYMS.items():
        if name := next((by_plain[word] for word in synonyms.split() if word in by_plain), None):
            found[role] = name
    if "observations" not in found and "states" in found:  # then "state" is the word for an observation
        found["observations"] = found.pop("states")
        if "next_states" in found:
            found.setdefault("next_observations", found.pop("next_states"))
    return found
