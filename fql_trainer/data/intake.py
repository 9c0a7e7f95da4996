"""The step that every reader hands its named arrays to: it finds the field that each holds, checks it and loads it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fql_trainer.data import extras, shapes
from fql_trainer.data.cameras import FRAME, describe_resizing, load_cameras, take_images
from fql_trainer.data.checks import columns as checks
from fql_trainer.data.column import column, joined, require_room, with_last_row_twice
from fql_trainer.data.extras import EXTRA, SUCCESS
from fql_trainer.data.fields import END_MARKS, Columns, Group, find, name_of, near_misses, prepared, tops
from fql_trainer.data.final_rows import mark_rows_without_actions
from fql_trainer.data.flags import believe_the_ids, changes, flags_divide, read_marks
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.step_types import marks_episodes, read_step_types
from fql_trainer.support.errors import UserError

OBSERVED = {"observations": "observation", "states": "state", "action_masks": "action_mask"}


def from_episodes(
    episodes: Sequence[Columns], settings: DatasetSettings, surely_single: bool = True, ordered: bool = False
) -> Rows:
    """From each episode's own columns. The observations may have one more row, which is the final observation.

    Unless the format makes each `surely_single`, it may be a session that its own flags divide.
    """
    parts, lengths, closed = defaultdict(list), [], []
    unread: list[str] = []
    ordered = ordered or settings.columns.ordered
    for episode in episodes:
        named = prepared(episode, settings)
        found = find(named, ordered)
        observed = [source for field in OBSERVED for source in found.get(field, {}).values()]
        others = [source for field in found if field not in OBSERVED for source in found[field].values()]
        steps = len(next(iter(found["actions"].values())))
        final = all(len(source) == steps + 1 for source in observed)
        checks.require_equal_lengths(others if final else [*observed, *others])
        if steps:
            own = {
                f"{field}/{key}".removesuffix("/"): source for field in found for key, source in found[field].items()
            }
            own |= {name: extras.for_each_step(name, named[name], steps) for name in named if name.startswith(EXTRA)}
            for name, source in own.items():
                parts[name].append(with_last_row_twice(source) if final and len(source) == steps else source)
            lengths.append(steps + final)
            closed.append(final)
            unread = unread or _unread(episode, found, named)
    if not lengths:
        raise UserError("It holds no episodes. Record it again.")
    for name, sources in parts.items():
        if len(sources) < len(lengths):
            raise UserError(f"Only {len(sources):,} of {len(lengths):,} episodes have {name}. Save it in all of them.")
    ends, final_rows = np.zeros((2, sum(lengths)), bool)
    ends[np.cumsum(lengths) - 1], final_rows[np.cumsum(lengths) - 1] = True, closed
    columns = {name: joined(f"{sources[0].name}, …", sources) for name, sources in parts.items()}
    rows = to_rows(columns, settings, ends, final_rows, ordered)
    if surely_single or not flags_divide(rows, ends):
        rows.ends, rows.ends_decide = ends, True
    rows.unread = unread
    return rows


def to_rows(
    columns: Columns,
    settings: DatasetSettings,
    ends: np.ndarray | None = None,
    final: np.ndarray | None = None,
    ordered: bool = False,
) -> Rows:
    """From `prepared` columns with one row for each step. A reader that knows them passes `ends` and `final`."""
    found = find(columns, ordered)
    step_types = _step_types(found)
    used = [source for group in found.values() for source in group.values()]
    more = {name.removeprefix(EXTRA): source for name, source in columns.items() if name.startswith(EXTRA)}
    for source in (*used, *more.values()):
        checks.refuse_pickle(source)
    checks.require_equal_lengths([*used, *(source for name, source in more.items() if name != SUCCESS)])
    if not (count := len(used[0])):
        raise UserError("It has no rows. Save it again with the logged steps in it.")
    may_be_a_team, may_be_empty = settings.second_axis != "features", settings.missing != "refuse"
    by_agent = may_be_a_team and shapes.named_agents(found)
    sources, unread = {field: name_of(group) for field, group in found.items()}, _unread(columns, found, columns)
    on_disk = [field for field in found if field.endswith("observations") and settings.cache and not by_agent]
    in_memory = [source for field in found.keys() - on_disk for source in found[field].values()]
    require_room([*in_memory, *more.values()], could_map=not (settings.cache or by_agent))
    images = [] if by_agent else take_images(found, may_be_a_team)
    agents = len(found["actions"]) if by_agent else shapes.count_agents(found, may_be_a_team and not images)

    def load(field: str, may_be_empty: bool = may_be_empty) -> np.ndarray:
        group = found[field]
        if images and "" in group and field.endswith("observations") and not shapes.width(group[""], 1):
            return group[""].load()  # there are only cameras
        if field in on_disk and settings.cache:
            return shapes.side_by_side_on_disk(group, agents, may_be_empty, Path(settings.cache))
        if field.endswith(("observations", "actions")) and not by_agent and "" not in group:
            return shapes.side_by_side(group, agents, may_be_empty)
        numbers = field.endswith(("observations", "actions", "rewards", "states"))
        arrays = [checks.floats(own, None, may_be_empty) if numbers else checks.flags(own) for own in group.values()]
        return shapes.shaped(arrays[0] if "" in group else np.stack(arrays, 1), field, group, agents)

    rows = Rows(
        current={key: load(field) for field, key in OBSERVED.items() if field in found},
        next={key: load(f"next_{field}") for field, key in OBSERVED.items() if f"next_{field}" in found},
        actions=load("actions", may_be_empty=True),
        rewards=load("rewards", may_be_empty=True) if "rewards" in found else np.zeros(count, np.float32),
        terminated=None,
        ends=ends,
        final=np.zeros(count, bool) if final is None else final,
        agents=agents,
        reward_origin="file" if "rewards" in found else None,
        sources={field: sources[field] for field in found},
        unread=unread,
    )
    rows.warnings += near_misses(rows.unread, found)
    for key, after in rows.next.items():
        if after.shape != rows.current[key].shape:
            raise UserError(
                f"{rows.sources[f'next_{key}s']} has shape {after.shape} and {rows.sources[f'{key}s']} "
                f"{rows.current[key].shape}. Save both with the same columns."
            )
    if images:
        rows.cameras, numbers = load_cameras(images, settings)
        for side, own in zip((rows.current, rows.next), numbers, strict=False):
            side[FRAME] = own
        rows.notes += describe_resizing(rows.cameras)
    if not by_agent:
        for field, keys in (("observations", rows.observation_keys), ("actions", rows.action_keys)):
            keys |= {key: shapes.width(source, agents) for key, source in found[field].items() if key}
        rows.observation_parts = shapes.matrices(found["observations"]) if agents == 1 else {}
        if rows.observation_parts:
            rows.notes.append("Each matrix in an observation is flattened, row by row.")
    marks = {field: load(field) for field in (*END_MARKS, "masks") if field in found and field != "episodes"}
    if "episodes" in found:
        marks["episodes"] = changes(found["episodes"][""])
    read_marks(rows, marks)
    if "episodes" in marks:
        believe_the_ids(rows, marks["episodes"])
    if step_types is not None:
        discounts = found["discounts"][""].load().reshape(count, -1).max(1) if "discounts" in found else None
        read_step_types(rows, step_types, discounts)
    mark_rows_without_actions(rows)
    for field, values in {"actions": rows.actions, "rewards": rows.rewards}.items():
        if not may_be_empty and np.isnan(values).any():
            if rows.corrected:  # the rows that may be empty have been filled, so this names another
                checks.floats(column(name_of(found[field]), values))
            load(field)  # this refuses them, and says where in the file the first one is
    _add_extras(rows, more, found["observations"])
    if rows.final.any():
        rows.rewards[rows.final] = 0
        if rows.terminated is not None:
            rows.terminated[rows.final] = False
    return rows


def _step_types(found: dict[str, Group]) -> np.ndarray | None:
    """dm_env's. An array of that name which holds something else is taken out of the fields that were `found`."""
    if "step_types" not in found:
        return None
    types = found["step_types"][""].load()
    ends_by_id = changes(found["episodes"][""]) if "episodes" in found else None
    is_observed = any(own is found["step_types"][""] for own in found["observations"].values())
    if types.size == len(types) and not is_observed and marks_episodes(types.ravel(), ends_by_id):
        return types.ravel()
    del found["step_types"]
    found.pop("discounts", None)
    return None


def _add_extras(rows: Rows, columns: Columns, observations: Group) -> None:
    rows.extras = {name: extras.load(source) for name, source in columns.items()}
    if SUCCESS in columns:
        rows.sources["success"] = columns[SUCCESS].name
    places = dict(zip((source.name for source in observations.values()), shapes.places(observations, 1), strict=True))
    rows.observed_extras = {name: places[source.name] for name, source in columns.items() if source.name in places}


def _unread(columns: Columns, found: Mapping[str, Group], named: Columns) -> list[str]:
    read = {id(source) for group in found.values() for source in group.values()}
    read |= {id(source) for name, source in named.items() if name.startswith(EXTRA)}
    partly = set(tops({name: source for name, source in columns.items() if id(source) in read}))
    unread = [name for name, source in columns.items() if id(source) not in read]
    return list(dict.fromkeys(name if name.partition("/")[0] in partly else name.partition("/")[0] for name in unread))
