"""The rows of several datasets, one after another. Their columns have been matched, and their episodes found."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fql_trainer.data.cameras import FRAME, Camera
from fql_trainer.data.column import spans
from fql_trainer.data.episodes.find import Episodes
from fql_trainer.data.mixtures.matching import mismatch
from fql_trainer.data.rewriting import joined_rows
from fql_trainer.data.rows import Declared, Log, Marks, Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.store import is_mapped, key_of, stored

#: Steps that are longer by this factor belong to another rate.
OTHER_RATE = 1.25


def joined(logs: Sequence[Log], episodes: Sequence[Episodes], settings: DatasetSettings) -> tuple[Rows, Episodes]:
    """The notes and the warnings of each begin with its name."""
    for log in logs:
        if _shapes(log.rows) != _shapes(logs[0].rows):
            raise mismatch(logs[0], log, "what they observe", _shapes(logs[0].rows), _shapes(log.rows))
    every, first = [log.rows for log in logs], logs[0].rows
    frames_before = np.cumsum([0, *(len(rows.cameras[0].frames) if rows.cameras else 0 for rows in every)])

    def side(key: str, arrays: list[np.ndarray]) -> np.ndarray:
        if key == FRAME:
            arrays = [numbers + before for numbers, before in zip(arrays, frames_before, strict=False)]
        return joined_rows(arrays, settings) if key == "observation" else np.concatenate(arrays)

    def following(key: str) -> list[np.ndarray]:
        return [
            rows.next[key] if key in rows.next else rows.current[key][np.arange(len(rows)) + found.has_next_row]
            for rows, found in zip(every, episodes, strict=True)
        ]

    def named(kind: str) -> tuple[str, ...]:
        texts = (
            (log.name, [*getattr(log.rows, kind), *getattr(found, kind)])
            for log, found in zip(logs, episodes, strict=True)
        )
        return tuple(f"{name}: {text}" for name, each in texts for text in each)

    origins = [rows.reward_origin for rows in every]
    held = [rows.longest_held for rows in every if rows.longest_held]
    rows = Rows(
        current={key: side(key, [rows.current[key] for rows in every]) for key in first.current},
        next={key: side(key, following(key)) for key in first.current if any(key in rows.next for rows in every)},
        actions=np.concatenate([rows.actions for rows in every]),
        rewards=_by_agent([rows.rewards for rows in every]),
        final=np.concatenate([rows.final for rows in every]),
        marks=Marks(lacks_next=~np.concatenate([rows.stores_next for rows in every])),
        declared=_declared(logs),
        agents=first.agents,
        cameras=[_camera(cameras) for cameras in zip(*(rows.cameras for rows in every), strict=True)],
        # Where any rewards are computed, none can be compared with a simulator's.
        reward_origin=None if None in origins else next((origin for origin in origins if origin != "file"), "file"),
        extras={
            name: values._replace(numbers=np.concatenate([rows.extras[name].numbers for rows in every]))
            for name, values in first.extras.items()
        },
        observed_extras={
            name: place
            for name, place in first.observed_extras.items()
            if all(rows.observed_extras.get(name) == place for rows in every)
        },
        holds=first.holds,
        longest_held=tuple(map(max, zip(*held, strict=True))),
        shifted=all(rows.shifted for rows in every),
        files=[file for rows in every for file in rows.files],
        sources=first.sources,
        unread=next((rows.unread for rows in every if rows.reward_origin is None), ()),
        notes=named("notes"),
        warnings=(*named("warnings"), *_about_rewards(logs), *_about_rates(logs)),
    )
    flags = {
        name: _by_agent([getattr(found, name) for found in episodes])
        for name in ("ends", "terminated", "gaps", "holes")
    }
    outcomes = any(found.rewards_outcomes for found in episodes)
    return rows, replace(episodes[0], **flags, notes=[], warnings=[], rewards_outcomes=outcomes)  # type: ignore[arg-type]


def _shapes(rows: Rows) -> str:
    sizes = {key: values.shape[-1] for key, values in rows.current.items() if key != FRAME}
    return ", ".join(f"{key} of size {size}" for key, size in sorted(sizes.items()))


def _by_agent(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """One team's dataset may have a number for each agent, where another has one for all."""
    team = max(array.shape[1:] for array in arrays)
    return np.concatenate([np.broadcast_to(array.T, (*team, len(array))).T for array in arrays])


def _declared(logs: Sequence[Log]) -> Declared:
    """A space of actions holds only if it is the same wherever it is declared, and all actions lie in it."""
    every = [log.rows.declared for log in logs]
    kinds = {log.rows.declared.discrete: log for log in logs}
    if True in kinds and False in kinds:
        raise mismatch(kinds[True], kinds[False], "their actions", "discrete ones", "continuous ones")
    spaces = {declared.actions for declared in every} - {None}
    if space := spaces.pop() if len(spaces) == 1 else None:
        (low, high), unbounded = space.bounds, (log.rows.actions for log in logs if log.rows.declared.actions is None)
        space = space if all(((actions >= low) & (actions <= high)).all() for actions in unbounded) else None
    return replace(
        every[0],
        discrete=next(iter(kinds.keys() - {None}), None),
        actions=space,
        timing=next((declared.timing for declared in every if declared.timing), None),
        units={key: unit for declared in every for key, unit in declared.units.items()},
        recorded_by_us=all(declared.recorded_by_us for declared in every),
    )


def _camera(cameras: Sequence[Camera]) -> Camera:
    def parts() -> Iterator[np.ndarray]:
        return (camera.frames[span] for camera in cameras for span in spans(len(camera.frames), camera.frames[0].size))

    first, key = cameras[0], key_of(camera.key.encode() for camera in cameras)
    folder = first.cache if any(is_mapped(camera.frames) for camera in cameras) else None
    shape = (sum(len(camera.frames) for camera in cameras), *first.frames.shape[1:])
    return replace(first, frames=stored(folder, key, shape, np.uint8, parts, "Joining the frames"), key=key)


def _about_rewards(logs: Sequence[Log]) -> Iterator[str]:
    names = {log.rows.reward_origin: log.name for log in logs}
    if "file" in names and "success" in names:
        yield (
            f"{names['file']} has rewards of its own, and those of {names['success']} come from its success labels, so "
            "they may not be on one scale. To reward success alone in both, set dataset.columns.reward=[]."
        )


def _about_rates(logs: Sequence[Log]) -> Iterator[str]:
    steps = {log.name: timing.usual_step for log in logs if (timing := log.rows.declared.timing) and timing.usual_step}
    fast, slow = (choose(steps, key=steps.__getitem__, default="") for choose in (min, max))
    if steps and steps[slow] > OTHER_RATE * steps[fast]:
        yield (
            f"A step takes {steps[fast]:g} seconds in {fast}, and {steps[slow]:g} in {slow}. The policy cannot tell "
            "them apart, although an action does more in a longer step. Resample them, as dataset.period does a table."
        )
