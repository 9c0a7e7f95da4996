"""Turning what a user passes to a policy into tensors, or saying what is wrong with it."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fql_trainer.data.names import bare
from fql_trainer.data.pixels import as_bytes
from fql_trainer.preprocessing import cells
from fql_trainer.specs import ActionSpec, Category, Clock, Image, ObservationSpec
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import Named


def observations(rows: Any, spec: ObservationSpec, team: tuple[int, ...], zones: Sequence[str] = ()) -> Tensor:
    """`zones` are the log's time zones, as a `Timing` has them."""
    if spec.images:
        return _with_images(rows, spec, zones)
    keys = spec.keys
    numbered = isinstance(rows, tuple) and len(keys) == len(rows) and all(key.isdecimal() for key in keys)
    if keys and (numbered or has_names(rows)):
        rows = _by_key(rows, spec, "observations", zones)
    elif isinstance(rows, Mapping):
        raise UserError(
            "The observations are not an array of numbers, and this policy's data had no keys. Pass an array, not a "
            "dict."
        )
    elif len(spec.parts) == 1 and spec.special:
        rows = np.asarray(cells.numbers(rows, spec.parts[0], "The observation", tolerant=spec.is_tolerant))
        if isinstance(spec.parts[0], Category) and rows.shape[len(rows.shape) - len(team) - 1 :] != (*team, 1):
            rows = rows[..., None]  # a Discrete observation has no axis of its own
    values = checked(rows, "observations", (*team, spec.size), spec.holds)
    columns = spec.columns if spec.encoded else []
    for at, part in spec.encoded.items():
        column, name = values[..., at], f"The observation {columns[at]}"
        if isinstance(part, Category) and spec.is_tolerant:
            is_known = torch.isin(column, torch.arange(part.start, part.start + part.count)) | column.isnan()
            values[..., at] = torch.where(is_known, column, cells.INVALID)
        elif isinstance(part, Category):
            _require_among(column[~column.isnan()], range(part.start, part.start + part.count), name)
        elif ((column < 0) | (column > 1)).any():
            raise UserError(
                f"{name} is the fraction of the {part.period} that has passed. Pass a number from 0 to 1, or pass a "
                "dict with the time under its column's name."
            )
    return values


def _with_images(rows: Any, spec: ObservationSpec, zones: Sequence[str]) -> Tensor:
    if isinstance(rows, np.ndarray) and rows.shape[-1:] == (spec.raw_size,):  # as `Policy.step` takes them
        return checked(rows, "observations", (spec.raw_size,), spec.holds)
    if not spec.names:
        return _pixels(rows, spec.images[0])
    if not (has_names(rows) or isinstance(rows, tuple)):
        raise UserError(f"This policy takes its observations by name. Pass a dict of {', '.join(spec.names)}.")
    find = _finder(rows, spec, "observations")
    frames = [_pixels(find(image.name or ""), image) for image in spec.images]
    if not spec.parts:
        return torch.cat(same_rows(*frames), -1)
    named = {str(number): part for number, part in enumerate(rows)} if isinstance(rows, tuple) else rows
    return torch.cat(same_rows(observations(named, replace(spec, images=()), (), zones), *frames), -1)


def _pixels(values: Any, image: Image) -> Tensor:
    """One frame or a batch of them, with the channels first or last. Each becomes a vector."""
    name, (height, width, channels) = f"The observation {image.name or ''}".strip(), image.shape
    try:
        frames = np.asarray([*values] if hasattr(values, "iloc") else values)
    except (TypeError, ValueError):
        frames = np.empty(0)
    shapes: list[tuple[int, ...]] = [image.shape]
    if channels > 1 or frames.ndim > 3:  # otherwise, [1, height, width] is a batch of one
        shapes.append((channels, height, width))
    if channels == 1:
        shapes.append((height, width))
    for shape in shapes:
        if frames.shape[-len(shape) :] == shape:
            frames = as_bytes(frames, len(shape), name)
            return torch.from_numpy(frames.astype(np.float32, order="C")).flatten(-3)
    raise UserError(
        f"{name} has shape {frames.shape}. This policy takes frames as its data had them: "
        f"[{height}, {width}, {channels}] or [batch, {height}, {width}, {channels}]."
    )


def actions(rows: Any, spec: ActionSpec, team: tuple[int, ...], chunk: int) -> Tensor:
    if spec.discrete:
        if has_names(rows) and len(spec.keys) == 1:
            rows = _finder(rows, spec, "actions")(next(iter(spec.keys)))
        choices = checked(cells.numbers(rows, spec.parts[0], "The action"), "actions", team)
        _require_among(choices, range(spec.start, spec.start + spec.size), "The action")
        return choices[..., None]
    if spec.keys and has_names(rows):
        rows = _by_key(rows, spec, "actions")
    elif isinstance(rows, Mapping):
        raise UserError(
            "The actions are not an array of numbers, and this policy's data had no keys. Pass an array, not a dict."
        )
    steps = (chunk,) if chunk > 1 else ()
    values = checked(rows, "actions", (*team, *steps, spec.size))
    columns = spec.columns if spec.levels else []
    for at, part in spec.levels.items():
        _require_among(values[..., at], part.values, f"The action {columns[at]}")
    return values.flatten(-1 - len(steps))


def checked(values: ArrayLike, name: str, shape: tuple[int, ...], may_be_empty: bool = False) -> Tensor:
    """Finite float32 whose last axes have that `shape`. An empty value is NaN."""
    one = ", ".join(map(str, shape))
    wanted = f"[{one}] or [batch, {one}]" if shape else "a number or [batch]"
    try:
        array = np.asarray(values, dtype=np.float32).copy()
    except (TypeError, ValueError) as error:
        raise UserError(f"The {name} are not an array of numbers. Pass {wanted}.") from error
    if array.shape[max(0, array.ndim - len(shape)) :] != shape:
        raise UserError(f"The {name} have shape {array.shape}. This policy takes {wanted}.")
    if (wrong := np.isinf(array) if may_be_empty else ~np.isfinite(array)).any():
        where = np.argwhere(wrong)[0].tolist()
        raise UserError(f"The {name} hold NaN or infinity at index {where}. Pass finite numbers.")
    return torch.from_numpy(array)


def has_names(values: Any) -> bool:
    """Whether it is a dict, a data frame, or one row of a data frame."""
    labels = values.keys() if hasattr(values, "keys") else ()
    return isinstance(values, Mapping) or hasattr(values, "columns") or any(isinstance(key, str) for key in labels)


def _by_key(values: Any, spec: ObservationSpec | ActionSpec, field: str, zones: Sequence[str] = ()) -> ArrayLike:
    """Named parts, joined in the order that training had. Other names are ignored."""
    keys, kinds, parts = spec.keys, {part.name: part for part in spec.parts}, []
    find = _finder(values, spec, field)
    for key, width in keys.items():
        if isinstance(kind := kinds[key], Clock):
            part = cells.clock([find(name) for name in kind.source.names], kind, zones)
        elif isinstance(spec, ObservationSpec):
            part = cells.numbers(find(key), kind, key, spec.decimal, spec.units.get(key), spec.is_tolerant)
        else:
            part = cells.numbers(find(key), kind, key)
        holds = isinstance(spec, ObservationSpec) and spec.holds and not isinstance(kind, Clock)
        parts.append(checked(part, f"values of {key}", (width,) if width > 1 else (), holds))
    # A part of width 1 may come with or without its last axis. The widest part tells how many axes the rows have.
    wide = [part.ndim for part, width in zip(parts, keys.values(), strict=True) if width > 1]
    axes = (
        wide[0] if wide else max(part.ndim + (part.shape[-1:] != (1,) or hasattr(values, "columns")) for part in parts)
    )
    return torch.cat(same_rows(*(part if part.ndim == axes else part[..., None] for part in parts)), -1).numpy()


def _finder(values: Any, spec: ObservationSpec | ActionSpec, field: str) -> Callable[[str], Any]:
    """A function that gives a part of `values` by its name in the training data."""
    named, prefix = Named(values), spec.prefix if isinstance(spec, ObservationSpec) else None
    bare_names = functools.cache(lambda: Counter(map(bare, spec.keys)))

    def find(key: str) -> Any:
        with contextlib.suppress(KeyError):
            return named.look_up_in_field(key, field, prefix)
        if len(without_unit := named.spelled_like(bare(key))) == 1 and bare_names()[bare(key)] <= 1:
            return named.look_up(without_unit[0])
        clocks = {part.name: part.source.names for part in spec.parts if isinstance(part, Clock)}
        names = {
            name: part_name
            for part_name in getattr(spec, "names", spec.keys)
            for name in clocks.get(part_name, [(prefix or "") + part_name])
        }
        missing = key if key in names else (prefix or "") + key
        raise UserError(f"The {field} have no {missing}. This policy takes {', '.join(names)}.")

    return find


def _require_among(values: Tensor, allowed: range | tuple[float, ...], name: str) -> None:
    if (wrong := ~torch.isin(values, torch.tensor(allowed, dtype=values.dtype))).any():
        whole = f"whole numbers from {allowed[0]:g} to {allowed[-1]:g}"
        even = list(allowed) == list(range(int(allowed[0]), int(allowed[0]) + len(allowed)))
        wanted = whole if even else f"one of {', '.join(f'{value:g}' for value in allowed)}"
        raise UserError(f"{name} cannot be {values[wrong][0]:g}. Pass {wanted}.")


def require_guidance(candidates: Any, guidance: Any) -> None:
    if candidates is not None and not (isinstance(candidates, Integral) and int(candidates) >= 1):
        raise UserError(f"candidates cannot be {candidates!r}: it should be a whole number from 1, or None.")
    if not (isinstance(guidance, Real) and 0 <= float(guidance) < np.inf):
        raise UserError(f"guidance cannot be {guidance!r}: it should be a number from 0.")


def same_rows(*vectors: Tensor) -> list[Tensor]:
    """Broadcasts the inputs to the same rows, repeating any that is a single row."""
    try:
        rows = np.broadcast_shapes(*(vector.shape[:-1] for vector in vectors))
    except ValueError:
        shapes = " and ".join(str(tuple(vector.shape)) for vector in vectors)
        raise UserError(f"The inputs have shapes {shapes}. Pass the same number of rows in each.") from None
    return [vector.expand(*rows, -1) for vector in vectors]
