"""What the axes of a file's arrays stand for: a team's agents, the parts of a dict, or the cells of a matrix."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from fql_trainer.data.checks import columns as checks
from fql_trainer.data.column import Column, spans
from fql_trainer.data.fields import Group, name_of
from fql_trainer.data.store import key_of, require_disk, stored
from fql_trainer.specs import ObservationPart, Vector
from fql_trainer.support.errors import UserError


def named_agents(found: Mapping[str, Group]) -> bool:
    """Whether observations and actions are groups with one member for each agent."""
    if "" in found["actions"] or found["actions"].keys() != found["observations"].keys():
        return False
    for group in found.values():
        if len({source.shape[1:] for source in group.values()}) > 1:
            shapes = ", ".join(f"{source.name} {source.shape}" for source in group.values())
            raise UserError(
                f"The agents differ in size ({shapes}), but they share one network. Pad them with zeros to one size. "
                "If these are the parts of one agent, set dataset.second_axis=features."
            )
    return True


def count_agents(found: Mapping[str, Group], may_be_a_team: bool) -> int:
    """A team's observations are [rows, agents, size], and its actions have the same second axis."""
    actions, members = next(iter(found["actions"].values())), found["observations"].values()
    if not may_be_a_team or "" not in found["actions"] or len(actions.shape) < 2:
        return 1
    if all(len(source.shape) == 3 and source.shape[1] == actions.shape[1] for source in members):
        return actions.shape[1]
    by_agent = [source for field in ("actions", "action_masks") for source in found.get(field, {}).values()]
    if any(len(array.shape) > 2 and array.shape[1] > 1 for array in by_agent):
        source = next(iter(members))
        raise UserError(
            f"{source.name} has shape {source.shape}, and {actions.name} {actions.shape}. For multi-agent data, save "
            "both as [rows, agents, size]. If there is one agent whose action is a matrix, set "
            "dataset.second_axis=features."
        )
    return 1


def _agent_axis(agents: int) -> tuple[int, ...]:
    return (agents,) if agents > 1 else ()


def width(source: Column, agents: int) -> int:
    return math.prod(source.shape[1:]) // agents


def places(group: Group, agents: int) -> list[slice]:
    """Where each member lies once they are joined."""
    edges = np.cumsum([0, *(width(source, agents) for source in group.values())]).tolist()
    return list(map(slice, edges, edges[1:]))


def matrices(group: Group) -> dict[int, ObservationPart]:
    """Those of one agent's observation, by position."""
    return {
        place.start: Vector(width(source, 1), shape=source.shape[1:])
        for source, place in zip(group.values(), places(group, 1), strict=True)
        if len(source.shape) > 2 and source.shape[1] > 1
    }


def side_by_side(group: Group, agents: int, may_be_empty: bool) -> np.ndarray:
    """A dict as one vector."""
    slices = places(group, agents)
    out = np.empty((len(next(iter(group.values()))), *_agent_axis(agents), slices[-1].stop), np.float32)
    for source, place in zip(group.values(), slices, strict=True):
        checks.floats(source, out[..., place], may_be_empty)
    return out


def side_by_side_on_disk(group: Group, agents: int, may_be_empty: bool, cache: Path) -> np.ndarray:
    """`side_by_side`, part by part into the `cache`."""
    sources = list(group.values())
    shape = (len(sources[0]), *_agent_axis(agents), places(group, agents)[-1].stop)

    def parts() -> Iterator[np.ndarray]:
        readers = [checks.checked_parts(source, may_be_empty) for source in sources]
        left = [np.empty((0, *source.shape[1:]), source.dtype) for source in sources]
        for span in spans(shape[0], math.prod(shape[1:])):
            count = span.stop - span.start
            for number, reader in enumerate(readers):
                while len(left[number]) < count:
                    left[number] = np.concatenate([left[number], next(reader)])
            yield np.concatenate([piece[:count].reshape(count, *shape[1:-1], -1) for piece in left], -1)
            left = [piece[count:] for piece in left]

    task = f"Copying {name_of(group)}"
    require_disk(cache, 4 * math.prod(shape), task, may_be_cached=True)
    content = (np.ascontiguousarray(part, np.float32).data for part in parts())
    return stored(cache, key_of(content, shape), shape, np.float32, parts, task)


def shaped(array: np.ndarray, field: str, group: Group, agents: int) -> np.ndarray:
    """Vectors as [rows, size] and numbers as [rows], each with an agent axis where it has one."""
    team, inner, name = _agent_axis(agents), array.shape[1:], name_of(group)
    if field.endswith("states") or (not team and field.endswith(("observations", "actions"))):
        return array.reshape(len(array), -1)
    if field.endswith(("observations", "actions", "action_masks")):
        if inner[:-1] in ((agents,), team) or inner == team:
            return array.reshape(len(array), *team, -1)
        wanted = f"[rows, {agents}, size]" if team else "[rows, size]"
        raise UserError(f"{name} has shape {array.shape}. Save it as {wanted}, like the observations.")
    if math.prod(inner) == 1:
        return array.reshape(len(array))
    if inner in (team, (*team, 1)):
        return array.reshape(len(array), agents)
    each = f", or one for each of the {agents} agents" if team else ""
    parallel = " For parallel environments, set dataset.second_axis=environments." if not team else ""
    raise UserError(f"{name} has shape {array.shape}. Save it with one number for each step{each}.{parallel}")
