"""Checked transitions with known episodes."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fql_trainer.data.actions import Actions
from fql_trainer.data.checks.diagnostics import data_warnings
from fql_trainer.data.column import spans
from fql_trainer.data.episodes.find import Episodes
from fql_trainer.data.rewards import ways_to_a_reward
from fql_trainer.data.rows import Log, Rows, of_the_team
from fql_trainer.specs import ObservationSpec, TaskSpec
from fql_trainer.support.errors import UserError
from fql_trainer.support.progress import progress_bar


class Transitions(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    last: np.ndarray


@dataclass(frozen=True)
class Member:
    """One of the datasets in a mixture."""

    name: str
    #: The number of its first row.
    start: int
    #: The number of its entry in `dataset.weights`.
    listed: int
    #: As its own `Rows` had them.
    sources: Mapping[str, str]
    unread: Sequence[str]
    has_rewards: bool


@dataclass(frozen=True)
class Dataset:
    """The file's rows in the user's units, and which of them are transitions. An observation is held only once."""

    name: str
    rows: Rows
    episodes: Episodes
    actions: Actions
    #: The rows that are transitions, in order.
    index: np.ndarray
    #: For each row, whether the following row is what came after it.
    has_next_row: np.ndarray
    #: For each row, whether no transition continues it: an episode's last, or one before a gap in the log.
    last: np.ndarray
    #: Of every episode, with the rewards of rows that are not transitions. A team's is the mean over its agents.
    returns: np.ndarray
    warnings: list[str]
    #: Why its rewards cannot be learned from, if they cannot.
    reward_fault: str | None = None
    #: Only a mixture has any.
    members: Sequence[Member] = ()
    weights: Sequence[float] | None = None
    #: As a `TaskSpec` has it.
    max_change: Mapping[int, float] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, part: slice | np.ndarray) -> Transitions:
        return Transitions(*(self._gather(name, part) for name in Transitions._fields))

    @functools.cached_property
    def spec(self) -> TaskSpec:
        rows, action = self.rows, self.actions.spec
        observation = ObservationSpec.of(
            rows.observations.shape[-1],
            rows.declared.observation_keys,
            rows.declared.observation_prefix,
            rows.declared.observation_parts,
            rows.holds,
        )
        images = tuple(camera.spec for camera in rows.cameras)
        observation = dataclasses.replace(
            observation, decimal=rows.declared.decimal, images=images, units=rows.declared.units
        )
        state = rows.current.get("state") if rows.agents > 1 else None
        state_size = 0 if state is None else state.shape[-1]
        declared = rows.declared
        return TaskSpec(
            observation,
            action,
            rows.agents,
            state_size,
            timing=declared.timing,
            joints=declared.joints,
            tasks=declared.tasks,
            max_change=self.max_change,
        )

    @property
    def masked(self) -> bool:
        return "action_mask" in self.rows.current

    @property
    def nbytes(self) -> int:
        rows = self.rows
        arrays = *rows.current.values(), *rows.next.values(), self.actions.values, rows.rewards, self.index
        return sum(array.nbytes for array in (*arrays, *(camera.frames for camera in rows.cameras)))

    @property
    def terminations(self) -> int:
        return int(of_the_team(self.episodes.terminated).sum())

    @property
    def stretch_lengths(self) -> np.ndarray:
        """The length of each run of consecutive transitions. An episode with a gap in it has several."""
        return np.diff(np.flatnonzero(self.last[self.index]), prepend=-1)

    @property
    def longest_stretch(self) -> int:
        return int(self.stretch_lengths.max())

    @property
    def episode_of_each(self) -> np.ndarray:
        return np.searchsorted(np.flatnonzero(self.episodes.ends), self.index)

    def with_members(self, logs: Sequence[Log], weights: Sequence[float] | None) -> Self:
        """For the `logs` whose rows these are."""
        starts = itertools.accumulate((len(log.rows) for log in logs), initial=0)
        members = [
            Member(name, start, listed, rows.sources, rows.unread, rows.reward_origin is not None)
            for (name, rows, listed), start in zip(logs, starts, strict=False)
        ]
        return dataclasses.replace(self, members=members, weights=weights)

    def member_of(self, rows: np.ndarray) -> np.ndarray:
        """For each of those rows, the number of its member. It is 0 without any."""
        return np.searchsorted([member.start for member in self.members[1:]], rows, "right")

    @property
    def transitions_by_member(self) -> np.ndarray:
        return np.bincount(self.member_of(self.index), minlength=len(self.members))

    @property
    def batch_shares(self) -> np.ndarray:
        """Each member's. Those that have one weight between them divide it by their numbers of transitions."""
        shares = self.transitions_by_member.astype(float)
        if self.weights is not None:
            listed = [member.listed for member in self.members]
            shares *= np.take(self.weights, listed) / np.bincount(listed, shares).clip(1)[listed]
        return np.asarray(shares / shares.sum())

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the transitions, whichever file they came from."""
        digest = hashlib.sha256("".join(camera.key for camera in self.rows.cameras).encode())
        for name in (*Transitions._fields, *sorted(self.rows.current.keys() - {"observation"})):
            for part in spans(len(self), self.rows.observations[0].size):
                digest.update(self._gather(name, part).ravel().data)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def files_digest(self) -> str | None:
        """Of the files' content, however they are read and wherever they lie. Data in memory has none."""
        digest = hashlib.sha256()
        for path in progress_bar(self.rows.files, desc="Checking the files", unit="file", delay=1):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16] if self.rows.files else None

    def require_rewards(self) -> None:
        if self.rows.reward_origin is None:
            name = next((member.name for member in self.members if not member.has_rewards), self.name)
            raise UserError(f"{name} has no rewards. {ways_to_a_reward(self.rows)}")
        if self.reward_fault:
            raise UserError(f"{self.name}: {self.reward_fault}")

    def split(self, share: float) -> tuple["Dataset", "Dataset | None"]:
        """Hold out that share of each member's episodes, but never all. They are the same for every seed."""
        if not share:
            return self, None
        episode, member, held = self.episode_of_each, self.member_of(self.index), np.zeros(len(self.returns), bool)
        for usable in (np.unique(episode[member == number]) for number in np.unique(member)):
            if (count := max(1, round(share * len(usable)))) < len(usable):
                held[np.random.default_rng(0).choice(usable, count, replace=False)] = True
        if not held.any():
            raise UserError(
                f"dataset.validation={share:g} holds out whole episodes, and would leave none of "
                f"{len(np.unique(episode)):,} to train on. Lower it, or split long episodes with "
                "dataset.max_episode_steps."
            )
        first, second = (
            dataclasses.replace(self, index=self.index[part[episode]], returns=self.returns[part])
            for part in (~held, held)
        )
        return first, second

    def _gather(self, name: str, part: slice | np.ndarray) -> np.ndarray:
        rows, index = self.rows, self.index[part]
        if name == "next_observations":
            stored = rows.next.get("observation")
            return rows.observations[index + self.has_next_row[index]] if stored is None else stored[index]
        arrays = {"observations": rows.observations, "actions": self.actions.values, "rewards": rows.rewards}
        return {**arrays, **rows.current, "terminated": self.episodes.terminated, "last": self.last}[name][index]


def assemble(name: str, rows: Rows, episodes: Episodes, actions: Actions) -> Dataset:
    has_next_row = episodes.has_next_row
    # A row needs its successor, unless it terminates: then none is ever used.
    usable = (has_next_row | of_the_team(episodes.terminated) | rows.stores_next) & ~rows.final
    if not usable.any():
        raise UserError(
            f"{name} has no transitions: every row ends an episode without terminating it, so no row has a next "
            "observation. Check its timeouts, or add next_observations."
        )
    return Dataset(
        name=name,
        rows=rows,
        episodes=episodes,
        actions=actions,
        index=np.flatnonzero(usable),
        has_next_row=has_next_row,
        last=~(has_next_row & np.roll(usable, -1)),
        returns=episodes.returns(rows.rewards),
        warnings=[*rows.warnings, *episodes.warnings, *data_warnings(rows, episodes, actions)],
    )
