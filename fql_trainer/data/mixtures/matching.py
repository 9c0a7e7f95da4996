"""Giving several datasets the same columns in the same order."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fql_trainer.data.names import bare, unit_in
from fql_trainer.data.rewriting import with_observations
from fql_trainer.data.rows import Log, Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.specs import Joints
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain

#: Such a name says only where a number stands.
GENERIC = re.compile(r"((observations?|obs|states?|actions?|acts?)_?)*[\d_]*")


def matched(logs: Sequence[Log], settings: DatasetSettings) -> list[Log]:
    """Each gets the columns of the first that names its own. One without names is matched by position."""
    for kind in ("observation", "action"):
        first = next((log for log in logs if _names(log.rows, kind)), logs[0])
        logs = [log._replace(rows=_in_the_order_of(first, log, kind, settings)) for log in logs]
    return [log._replace(rows=_with_the_cameras_of(logs[0], log)) for log in logs]


def _names(rows: Rows, kind: str) -> list[str] | None:
    """A name for each number of an observation or of an action, unless they are only counted."""
    joints, columns = getattr(rows.declared.joints, kind), getattr(rows, f"{kind}_columns")
    names = list(joints) if joints and all(joints) and len(set(joints)) == len(joints) == len(columns) else columns
    return None if all(GENERIC.fullmatch(plain(name)) for name in names) else names


def mismatch(first: Log, other: Log, what: str, in_first: object, in_other: object) -> UserError:
    return UserError(
        f"The datasets differ in {what}: {first.name} has {in_first}, and {other.name} has {in_other}. Give them the "
        "same, or choose the columns that all have with dataset.columns."
    )


def _order(first: Log, log: Log, kind: str) -> list[int]:
    """For each of the first's columns, its place in this log."""
    wanted, names = _names(first.rows, kind), _names(log.rows, kind)
    if wanted and names:
        without_unit = {plain(name) for name in (*wanted, *names) if not unit_in(name)}

        def spelled(name: str) -> str:
            """A unit counts only if both state one."""
            return bare(name) if bare(name) in without_unit else plain(name)

        mine, theirs = ([spelled(name) for name in each] for each in (wanted, names))
        if sorted(mine) != sorted(theirs):
            only_first, only_other = (
                ", ".join([name for name in each if spelled(name) not in others][:10]) or "no others"
                for each, others in ((wanted, set(theirs)), (names, set(mine)))
            )
            raise mismatch(first, log, f"their {kind} columns", only_first, only_other)
        places = {name: place for place, name in enumerate(theirs)}
        return list(range(len(names))) if mine == theirs else [places[name] for name in mine]
    sizes = [len(getattr(each.rows, f"{kind}_columns")) for each in (first, log)]
    if sizes[0] != sizes[1]:
        raise mismatch(first, log, f"the size of an {kind}", *sizes)
    return list(range(sizes[0]))


def _in_the_order_of(first: Log, log: Log, kind: str, settings: DatasetSettings) -> Rows:
    rows, like = log.rows, first.rows.declared
    if rows.agents != first.rows.agents:
        raise mismatch(first, log, "their number of agents", first.rows.agents, rows.agents)
    if (wanted := _names(first.rows, kind)) and not _names(rows, kind) and len(wanted) > 1:
        rows = rows.with_warnings(
            f"Its {kind} columns have no names, so they are taken to be {', '.join(wanted[:20])} in that order, as in "
            f"{first.name}. If they are not, save them by name."
        )
    rows = _reordered(rows, kind, _order(first, log, kind), getattr(like.joints, kind), settings)
    if kind == "action":
        return rows.with_declared(action_keys=like.action_keys)
    for key, unit in rows.declared.units.items():
        if like.units.get(key, unit) != unit:
            raise mismatch(first, log, f"the unit of {key}", like.units[key], unit)
    return rows.with_declared(observation_keys=like.observation_keys, observation_prefix=like.observation_prefix)


def with_joints_in_order(rows: Rows, joints: Joints, settings: DatasetSettings) -> Rows:
    """In the order of a trained policy's `joints`, as far as the rows have the same ones."""
    for kind in ("observation", "action"):
        names = getattr(rows.declared.joints, kind)
        wanted = getattr(joints, kind)[: len(names)]
        order = [names.index(name) if name and name in names else place for place, name in enumerate(wanted)]
        if wanted != names and sorted(wanted) == sorted(names) and sorted(order) == list(range(len(names))):
            rows = _reordered(rows, kind, order, wanted, settings)
            rows = rows.with_notes(f"An {kind} is put in the policy's order: {', '.join(filter(None, wanted))}.")
    return rows


def _reordered(rows: Rows, kind: str, order: list[int], joints: tuple[str, ...], settings: DatasetSettings) -> Rows:
    """`order` has the old place of each new column of that `kind`, and `joints` their names."""
    rows = rows.with_declared(joints=replace(rows.declared.joints, **{kind: joints}))
    if order == sorted(order):
        return rows
    place, declared = {old: new for new, old in enumerate(order)}, rows.declared
    if kind == "action":
        levels = {place[at]: part for at, part in declared.action_levels.items()}
        return replace(rows, actions=rows.actions[..., order]).with_declared(action_levels=levels, actions=None)
    rows = with_observations(rows, lambda values, span: values[..., order], settings)
    # An expression counts a vector's numbers in its own file's order, so it no longer reads them from the observation.
    observed = {name: place[span.start] for name, span in rows.observed_extras.items() if span.stop - span.start == 1}
    rows = replace(rows, observed_extras={name: slice(at, at + 1) for name, at in observed.items()})
    return rows.with_declared(observation_parts={place[at]: part for at, part in declared.observation_parts.items()})


def _with_the_cameras_of(first: Log, log: Log) -> Rows:
    wanted, cameras = first.rows.cameras, list(log.rows.cameras)
    names = [[plain(camera.spec.name or "") for camera in each] for each in (wanted, cameras)]
    if sorted(names[0]) == sorted(names[1]):
        cameras = [cameras[names[1].index(name)] for name in names[0]]
    alike = sorted(names[0]) == sorted(names[1]) or (len(wanted) == len(cameras) == 1 and [""] in names)
    if not alike or [camera.frames.shape[1:] for camera in wanted] != [camera.frames.shape[1:] for camera in cameras]:
        listed = (", ".join(str(camera.spec) for camera in each) or "none" for each in (wanted, cameras))
        raise mismatch(first, log, "their cameras", *listed)
    return replace(log.rows, cameras=cameras)
