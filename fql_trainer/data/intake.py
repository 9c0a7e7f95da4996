"""The step that every reader hands its named arrays to: it finds the field that each holds, checks it and loads it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fql_trainer.data import extras, shapes
from fql_trainer.data.cameras import FRAME, Camera, describe_resizing, load_cameras, take_images
from fql_trainer.data.checks import columns as checks
from fql_trainer.data.column import column, joined, require_room, with_last_row_twice
from fql_trainer.data.episodes.final_rows import with_actionless_rows_final
from fql_trainer.data.episodes.flags import changes, ending_with_the_ids, flags_divide, read_marks
from fql_trainer.data.episodes.step_types import marks_episodes, read_step_types
from fql_trainer.data.extras import EPISODE, EXTRA, SUCCESS, TASK
from fql_trainer.data.faults import naming
from fql_trainer.data.fields import END_MARKS, Columns, Group, find, name_of, near_misses, prepared, tops
from fql_trainer.data.rows import Marks, Rows, with_rows
from fql_trainer.data.settings import DatasetSettings, is_a_label_file
from fql_trainer.support.errors import UserError

OBSERVED = {"observations": "observation", "states": "state", "action_masks": "action_mask"}


def from_episodes(
    episodes: Sequence[Columns],
    settings: DatasetSettings,
    surely_single: bool = True,
    ordered: bool = False,
    names: Sequence[str] = (),
) -> Rows:
    """From each episode's own columns. The observations may have one more row, which is the final observation.

    Unless the format makes each `surely_single`, it may be a session that its own flags divide. Messages call the
    episodes by their `names`.
    """
    parts, lengths, closed = defaultdict(list), [], []
    unread: list[str] = []
    ordered = ordered or settings.columns.ordered
    held: dict[str, set[str]] = {}
    for number, episode in enumerate(episodes):
        with naming(names[number] if names else ""):
            named = prepared(episode, settings)
            found = find(named, ordered)
            observed = [source for field in OBSERVED for source in found.get(field, {}).values()]
            others = [source for field in found if field not in OBSERVED for source in found[field].values()]
            steps = len(next(iter(found["actions"].values())))
            final = all(len(source) == steps + 1 for source in observed)
            checks.require_equal_lengths(others if final else [*observed, *others])
        if steps:
            by_field = {
                f"{field}/{key}".removesuffix("/"): source for field in found for key, source in found[field].items()
            }
            by_field |= {
                name: extras.for_each_step(name, named[name], steps) for name in named if name.startswith(EXTRA)
            }
            if names and is_a_label_file(settings.success):
                ids = np.full(steps, names[number], f"U{max(map(len, names))}")
                by_field.setdefault(EXTRA + EPISODE, column(names[number], ids))
            for name, source in by_field.items():
                parts[name].append(with_last_row_twice(source) if final and len(source) == steps else source)
            held[names[number] if names else f"episode {number}"] = set(by_field)
            lengths.append(steps + final)
            closed.append(final)
            unread = unread or _unread(episode, found, named)
    if not lengths:
        raise UserError("It holds no episodes. Record it again.")
    for name, sources in parts.items():
        if len(sources) < len(lengths):
            lacking = next(episode for episode in held if name not in held[episode])
            raise UserError(
                f"Only {len(sources):,} of {len(lengths):,} episodes have {name}, and {lacking} does not. Save it in "
                "all of them, or leave it out with dataset.columns."
            )
    ends, final_rows = np.zeros((2, sum(lengths)), bool)
    ends[np.cumsum(lengths) - 1], final_rows[np.cumsum(lengths) - 1] = True, closed
    columns = {name: joined(f"{sources[0].name}, …", sources) for name, sources in parts.items()}
    rows = to_rows(columns, settings, ends, final_rows, ordered)
    if surely_single or not flags_divide(rows, ends):
        rows = rows.with_marks(ends=ends, ends_decide=True)
    return replace(rows, unread=unread)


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
        arrays = [
            checks.floats(source, None, may_be_empty) if numbers else checks.flags(source) for source in group.values()
        ]
        return shapes.shaped(arrays[0] if "" in group else np.stack(arrays, 1), field, group, agents)

    rows = Rows(
        current={key: load(field) for field, key in OBSERVED.items() if field in found},
        next={key: load(f"next_{field}") for field, key in OBSERVED.items() if f"next_{field}" in found},
        actions=load("actions", may_be_empty=True),
        rewards=load("rewards", may_be_empty=True) if "rewards" in found else np.zeros(count, np.float32),
        marks=Marks(ends=ends),
        final=np.zeros(count, bool) if final is None else final,
        agents=agents,
        reward_origin="file" if "rewards" in found else None,
        sources={field: sources[field] for field in found},
        unread=unread,
        warnings=tuple(near_misses(unread, found)),
    )
    for key, after in rows.next.items():
        if after.shape != rows.current[key].shape:
            raise UserError(
                f"{rows.sources[f'next_{key}s']} has shape {after.shape} and {rows.sources[f'{key}s']} "
                f"{rows.current[key].shape}. Save both with the same columns."
            )
    if images:
        rows = with_cameras(rows, *load_cameras(images, settings))
    if not by_agent:
        rows = _with_keys(rows, found)
    marks = {field: load(field) for field in (*END_MARKS, "masks") if field in found and field != "episodes"}
    if "episodes" in found:
        marks["episodes"] = changes(found["episodes"][""])
    rows = read_marks(rows, marks)
    if "episodes" in marks:
        rows = ending_with_the_ids(rows, marks["episodes"])
    if step_types is not None:
        discounts = found["discounts"][""].load().reshape(count, -1).max(1) if "discounts" in found else None
        rows = read_step_types(rows, step_types, discounts)
    rows = with_actionless_rows_final(rows)
    for field, values in {"actions": rows.actions, "rewards": rows.rewards}.items():
        if not may_be_empty and np.isnan(values).any():
            if rows.corrected:  # the rows that may be empty have been filled, so this names another
                checks.floats(column(name_of(found[field]), values))
            load(field)  # this refuses them, and says where in the file the first one is
    if rows.final.any():
        rows = replace(rows, rewards=with_rows(rows.rewards, rows.final, 0))
        if rows.marks.terminated is not None:
            rows = rows.with_marks(terminated=with_rows(rows.marks.terminated, rows.final, False))
    return _with_extras(rows, more, found["observations"])


def with_cameras(rows: Rows, cameras: Sequence[Camera], numbers: Sequence[np.ndarray]) -> Rows:
    """`numbers` are those of each row's frame, and perhaps those of its next one."""
    current, after = {**rows.current, FRAME: numbers[0]}, {**rows.next, FRAME: numbers[1]} if numbers[1:] else rows.next
    return replace(rows, cameras=cameras, current=current, next=after).with_notes(*describe_resizing(cameras))


def _with_keys(rows: Rows, found: Mapping[str, Group]) -> Rows:
    observed, acted = (
        {key: shapes.width(source, rows.agents) for key, source in found[field].items() if key}
        for field in ("observations", "actions")
    )
    matrices = shapes.matrices(found["observations"]) if rows.agents == 1 else {}
    rows = rows.with_declared(observation_keys=observed, action_keys=acted, observation_parts=matrices)
    return rows.with_notes("Each matrix in an observation is flattened, row by row.") if matrices else rows


def _step_types(found: dict[str, Group]) -> np.ndarray | None:
    """dm_env's. An array of that name which holds something else is taken out of the fields that were `found`."""
    if "step_types" not in found:
        return None
    types = found["step_types"][""].load()
    ends_by_id = changes(found["episodes"][""]) if "episodes" in found else None
    is_observed = any(source is found["step_types"][""] for source in found["observations"].values())
    if types.size == len(types) and not is_observed and marks_episodes(types.ravel(), ends_by_id):
        return types.ravel()
    del found["step_types"]
    found.pop("discounts", None)
    return None


def _with_extras(rows: Rows, columns: Columns, observations: Group) -> Rows:
    places = dict(zip((source.name for source in observations.values()), shapes.places(observations, 1), strict=True))
    return replace(
        rows,
        extras={name: extras.load(source) for name, source in columns.items()},
        observed_extras={name: places[source.name] for name, source in columns.items() if source.name in places},
        sources={**rows.sources, **{key.strip("()"): columns[key].name for key in (SUCCESS, TASK) if key in columns}},
    )


def _unread(columns: Columns, found: Mapping[str, Group], named: Columns) -> list[str]:
    read = {id(source) for group in found.values() for source in group.values()}
    read |= {id(source) for name, source in named.items() if name.startswith(EXTRA)}
    partly = set(tops({name: source for name, source in columns.items() if id(source) in read}))
    unread = [name for name, source in columns.items() if id(source) not in read]
    return list(dict.fromkeys(name if name.partition("/")[0] in partly else name.partition("/")[0] for name in unread))
