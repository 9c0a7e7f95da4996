"""The step that every reader hands its named arrays to: it gives each its role, checks it and loads it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from fql_trainer.data import checks
from fql_trainer.data.column import Column, joined, require_room, with_last_row_twice
from fql_trainer.data.names import SYNONYMS, assign, natural
from fql_trainer.data.rows import Rows, of_the_team
from fql_trainer.errors import UserError, nearest

#: Columns by name. The members of a group are named `group/key`.
Columns = Mapping[str, Column]
#: One role's columns by key, in order. A plain array has the key "".
Group = dict[str, Column]

REQUIRED = ("observations", "actions", "rewards")
END_MARKS = ("terminals", "timeouts", "dones", "episode_terminals", "episode_starts", "episodes")
SEEN = {"observations": "observation", "states": "state", "action_masks": "action_mask"}


def from_episodes(episodes: Sequence[Columns]) -> Rows:
    """From each episode's own columns. What is seen may have one more row, which is the final observation."""
    pieces, lengths, closed = defaultdict(list), [], []
    for episode in episodes:
        found = _find(episode, REQUIRED)
        seen = [source for role in SEEN for source in found.get(role, {}).values()]
        others = [source for role in found.keys() - SEEN.keys() for source in found[role].values()]
        steps = len(next(iter(found["actions"].values())))
        final = all(len(source) == steps + 1 for source in seen)
        checks.require_equal_lengths(others if final else [*seen, *others])
        if steps:
            for name, source in episode.items():
                pieces[name].append(with_last_row_twice(source) if final and source.shape[:1] == (steps,) else source)
            lengths.append(steps + final)
            closed.append(final)
    if not lengths:
        raise UserError("It holds no episodes. Record it again.")
    for name, sources in pieces.items():
        if len(sources) < len(lengths):
            raise UserError(f"Only {len(sources):,} of {len(lengths):,} episodes have {name}. Save it in all of them.")
    ends, final_rows = np.zeros((2, sum(lengths)), bool)
    ends[np.cumsum(lengths) - 1], final_rows[np.cumsum(lengths) - 1] = True, closed
    rows = to_rows({name: joined(name, sources) for name, sources in pieces.items()}, ends, final_rows)
    rows.ends, rows.ends_decide = ends, True
    return rows


def to_rows(columns: Columns, ends: np.ndarray | None = None, final: np.ndarray | None = None) -> Rows:
    """From columns with one row for each step. A reader that knows more gives `ends` and `final`, as in `Rows`."""
    found = _find(columns, REQUIRED, marked=ends is not None)
    used = [source for group in found.values() for source in group.values()]
    for source in used:
        checks.refuse_pickle(source)
    checks.require_equal_lengths(used)
    if not len(used[0]):
        raise UserError("It has no rows. Save it again with the logged steps in it.")
    by_agent = _named_agents(found)
    agents = len(found["actions"]) if by_agent else _count_agents(found)
    require_room(used)

    def load(role: str) -> np.ndarray:
        group = found[role]
        if role.endswith("observations") and not by_agent and "" not in group:
            return _side_by_side(group, agents)
        read = checks.floats if role.endswith((*REQUIRED, "states")) else checks.flags
        array = read(group[""]) if "" in group else np.stack([read(source) for source in group.values()], 1)
        return _shaped(array, role, _name(group), agents)

    rows = Rows(
        seen={key: load(role) for role, key in SEEN.items() if role in found},
        seen_next={key: load(f"next_{role}") for role, key in SEEN.items() if f"next_{role}" in found},
        actions=load("actions"),
        rewards=load("rewards"),
        terminated=None,
        ends=ends,
        final=np.zeros(len(used[0]), bool) if final is None else final,
        sources={role: _name(group) for role, group in found.items()},
        warnings=_near_misses(columns, found),
    )
    for key, after in rows.seen_next.items():
        if after.shape != rows.seen[key].shape:
            raise UserError(
                f"{rows.sources[f'next_{key}s']} has shape {after.shape} and {rows.sources[f'{key}s']} "
                f"{rows.seen[key].shape}. Save both with the same columns."
            )
    if not by_agent and "" not in found["observations"]:
        rows.observation_keys = {key: _width(source, agents) for key, source in found["observations"].items()}
    marks = {role: load(role) for role in (*END_MARKS, "masks") if role in found and role != "episodes"}
    if "episodes" in found:
        marks["episodes"] = _changes(found["episodes"][""])
    _read_marks(rows, marks)
    if rows.final.any():
        rows.rewards[rows.final] = 0
        if rows.terminated is not None:
            rows.terminated[rows.final] = False
    return rows


def _find(columns: Columns, required: Sequence[str], marked: bool = True) -> dict[str, Group]:
    groups: dict[str, Group] = defaultdict(dict)
    for name in sorted(columns, key=natural):
        top, _, key = name.partition("/")
        groups[top][key] = columns[name]
    found = {role: groups[name] for role, name in assign(groups).items()}
    missing = [role for role in required if role not in found]
    if not marked and not found.keys() & END_MARKS:
        missing.append("terminals")
    if missing:
        held = list(dict.fromkeys(name.partition("/")[0] for name in columns))
        raise UserError(
            f"It has no array named {' or '.join(missing)}; it holds {', '.join(held[:20]) or 'nothing'}. "
            f"Save the arrays as {', '.join(REQUIRED)}, terminals and, optionally, timeouts and next_observations."
        )
    observations = next(iter(found["observations"].values()))
    if len(observations.shape) < 3 and not _named_agents(found):
        found.pop("states", None)  # a simulator's inner state, which one agent has no use for
    if "timeouts" in found or math.prod(next(iter(found.get("masks", {}).values()), observations).shape[1:]) > 1:
        found.pop("masks", None)  # then it is not OGBench's "bootstrap here"
    return {role: group for role, group in found.items() if role.removeprefix("next_") in found}


def _name(group: Group) -> str:
    return ", ".join(source.name for source in group.values())


def _named_agents(found: Mapping[str, Group]) -> bool:
    """Whether observations and actions are groups with one member for each agent."""
    if "" in found["actions"]:
        return False
    if found["actions"].keys() != found["observations"].keys():
        raise UserError(f"The actions are a group ({_name(found['actions'])}). Join them into one array [rows, size].")
    for group in found.values():
        if len({source.shape[1:] for source in group.values()}) > 1:
            shapes = ", ".join(f"{source.name} {source.shape}" for source in group.values())
            raise UserError(
                f"The agents differ in size ({shapes}), but they share one network. Pad them with zeros to one size."
            )
    return True


def _count_agents(found: Mapping[str, Group]) -> int:
    actions, members = found["actions"][""], found["observations"].values()
    agents = actions.shape[1] if len(actions.shape) > 1 and all(len(m.shape) == 3 for m in members) else 1
    for source in members:
        if len(source.shape) > 2 and source.shape[1:-1] not in ((agents,), (1,)):
            remedy = "Save" if "" in found["observations"] else "Leave it out with dataset.columns.observation, or save"
            raise UserError(
                f"{source.name} has shape {source.shape}, and {actions.name} {actions.shape}. Images are not "
                f"supported. {remedy} one vector for each step, or [rows, agents, size] in both for a team."
            )
    return agents if next(iter(members)).shape[1:2] != (1,) else 1


def _width(source: Column, agents: int) -> int:
    return math.prod(source.shape[1:]) // agents


def _side_by_side(group: Group, agents: int) -> np.ndarray:
    """A dict observation as one vector."""
    edges = np.cumsum([0, *(_width(source, agents) for source in group.values())])
    out = np.empty((len(next(iter(group.values()))), *[agents] * (agents > 1), edges[-1]), np.float32)
    for source, left, right in zip(group.values(), edges, edges[1:], strict=False):
        checks.floats(source, out[..., left:right])
    return out


def _shaped(array: np.ndarray, role: str, name: str, agents: int) -> np.ndarray:
    """Vectors as [rows, size] and numbers as [rows], each with an agent axis where it has one."""
    team, inner = (agents,) * (agents > 1), array.shape[1:]
    if role.endswith("states"):
        return array.reshape(len(array), -1)
    if role.endswith(("observations", "actions", "action_masks")):
        if inner[:-1] in ((agents,), team) or inner == team:
            return array.reshape(len(array), *team, -1)
        wanted = f"[rows, {agents}, size]" if team else "[rows, size]"
        raise UserError(f"{name} has shape {array.shape}. Save it as {wanted}, like the observations.")
    if math.prod(inner) == 1:
        return array.reshape(len(array))
    if inner in (team, (*team, 1)):
        return array.reshape(len(array), agents)
    each = f", or one for each of the {agents} agents" if team else ""
    raise UserError(f"{name} has shape {array.shape}. Save it with one number for each step{each}.")


def _changes(source: Column) -> np.ndarray:
    """The last row of each run of one episode id."""
    if source.dtype.kind not in "SU":
        checks.floats(source)
    ids = source.load().reshape(len(source), -1)[:, 0]
    ends = np.append(ids[1:] != ids[:-1], True)
    if len(np.unique(ids[ends])) < ends.sum():
        raise UserError(
            f"The rows of an episode are not all together: an id in {source.name} comes back after another. "
            "Sort the rows by episode and then by time, or give each episode an id of its own."
        )
    return ends


def _read_marks(rows: Rows, marks: dict[str, np.ndarray]) -> None:
    """Work out `terminated` and `ends` from whichever flags the file has."""

    def either(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first.T | second.T).T  # one of them may lack the agent axis

    terminated, done, timeouts = (marks.get(role) for role in ("terminals", "dones", "timeouts"))
    ends = [flags for flags in (rows.ends, marks.get("episodes"), marks.get("episode_terminals")) if flags is not None]
    if "episode_starts" in marks:
        ends.append(np.roll(marks["episode_starts"], -1, 0))
    if "masks" in marks:  # OGBench's way: `terminals` only marks where a trajectory stops
        terminated, done, rows.ends_decide = ~marks["masks"], done if terminated is None else terminated, True
        ends.append(np.zeros(len(rows), bool) if done is None else done)
    elif terminated is not None and done is not None:
        ends.append(done)
    elif done is not None:
        terminated = done if timeouts is None else ~either(~done, timeouts)
    if timeouts is not None:
        ends.append(timeouts if timeouts.ndim == 1 or terminated is None else either(timeouts, terminated))
    rows.causes_known = timeouts is not None or ("terminals" in marks and (bool(ends) or done is not None))
    rows.ends = np.any([of_the_team(flags) for flags in ends], 0) if ends else None
    if "episode_terminals" in marks and terminated is not None:
        # It alone decides: d3rlpy may also set `terminals` on the row before an end.
        terminated = ~either(~terminated, ~marks["episode_terminals"])
    rows.terminated = terminated


def _near_misses(columns: Columns, found: Mapping[str, Group]) -> list[str]:
    read = set(assign({name.partition("/")[0] for name in columns}).values())
    absent = [role for role in ("next_observations", "terminals", "timeouts") if role not in found]
    words = {word: role for role in SYNONYMS for word in SYNONYMS[role].split()}
    return [
        f"The array {name} was not read. If it holds the {words[word]}, save it under that name."
        for name in sorted({name.partition("/")[0] for name in columns} - read)
        if (word := nearest(name.lower(), words)) and words[word] in absent
    ]
