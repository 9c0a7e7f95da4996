"""What a policy remembers of each system from one call of `act` or `decide` to the next."""

import contextlib
import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fql_trainer.policy.systems import places_among
from fql_trainer.preprocessing.inputs import has_names
from fql_trainer.specs import Timing
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import Named


class Memory:
    """Tensors with a row for each system. A row of zeros is a system at the start of its episode.

    | Entry | Holds |
    |---|---|
    | `state` | The state that `Policy.respond` passed on. A policy that remembers nothing has none. |
    | `earlier`, `observation` | The state and the observation that went into that call. |
    | `time` | The time of that observation in seconds, followed by a 1, if the rows had a time. |
    | `held` | For a policy that holds no values, what `decide` needs to notice a sensor that has stuck. |
    """

    def __init__(self) -> None:
        self.entries: dict[str, Tensor] = {}
        #: The index of the last data frame, which names the rows.
        self.systems: Any = None

    def follow(self, systems: Any) -> None:
        """Puts the rows into the order of the index `systems`. A system that is new among known ones starts afresh."""
        if self.entries and (places := places_among(self.systems, systems)) is not None:
            self.entries = {
                name: torch.cat([own, torch.zeros_like(own[:1])])[places] for name, own in self.entries.items()
            }
            self.systems = systems

    def rows_other_than(self, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        """The shape of its rows, if it has any and that is not `shape`."""
        return next((tuple(own.shape[:-1]) for own in self.entries.values() if own.shape[:-1] != shape), None)

    def restart_after_gaps(self, time: Tensor, longest_step: float) -> None:
        """Forgets the systems whose time has gone back, or has moved on by more than a step did in the log."""
        if "time" in self.entries:
            before, known = self.entries["time"].chunk(2, -1)
            passed = time[..., :1] - before
            if "state" not in self.entries:  # such a policy may be asked about one step again and again
                passed = torch.where(passed == 0, -1, passed)
            gap = (known > 0) & ((passed < 0) | (passed > longest_step * (1 + 1e-6)))
            self.entries = {name: torch.where(gap.to(own.device), 0, own) for name, own in self.entries.items()}

    def state_before(self, given: Any, observation: Tensor, timing: Timing | None) -> Tensor | None:
        """The state for rows that were `given`, and read as `observation`. They were last acted on, or are to come."""
        if "state" not in self.entries:
            return None
        rows, moved = tuple(observation.shape[:-1]), copy.copy(self)
        moved.follow(systems_of(given))
        if timing and moved.rows_other_than(rows) is None and (time := time_of(given, timing, rows)) is not None:
            moved.restart_after_gaps(time, timing.longest_step)
        entries = moved.entries
        known = tuple(entries["state"].shape[:-1])
        if entries["state"][..., 0].numel() == 1:
            entries = {name: own.flatten() for name, own in entries.items()}
        elif known != rows[len(rows) - len(known) :]:
            raise UserError(
                f"This policy remembers {known[0]:,} systems, and values a row for each with its own history. Pass "
                "that many rows, or call reset() first to value them as the first steps of episodes."
            )
        again = torch.isclose(observation, entries["observation"], 0, 0, equal_nan=True).all(-1, keepdim=True)
        return torch.where(again, entries["earlier"], entries["state"])


def systems_of(rows: Any) -> Any:
    return getattr(rows, "index", None) if hasattr(rows, "columns") else None


def time_of(rows: Any, timing: Timing, shape: tuple[int, ...]) -> Tensor | None:
    """As a `Memory` keeps it. It is None if the rows have no time that can be read, since none is required."""
    if not has_names(rows):
        return None
    with contextlib.suppress(KeyError, UserError, ValueError):
        columns = [Named(rows).look_up(name) for name in timing.source.names]

        from fql_trainer.data.tables.new_times import instants  # late: pandas takes a second to import

        seconds = np.broadcast_to(instants(columns, timing.source, timing.zones), shape)
        return torch.from_numpy(np.stack([seconds, np.ones(shape)], -1))
    return None
