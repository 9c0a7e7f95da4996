"""A file's steps as checked arrays, before episodes are found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from fql_trainer.data.cameras import FRAME, Camera
from fql_trainer.data.expressions import Values
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.specs import NO_JOINTS, ActionSpec, Joints, Levels, ObservationPart, Tasks, Timing, column_names

COARSE_SIDE = 32


@dataclass(frozen=True)
class Marks:
    """What a file says about the ends of its episodes. Each array has a flag for each row."""

    #: Rows that are never bootstrapped from. None if the file does not say. A team's may have an agent axis.
    terminated: np.ndarray | None = None
    #: Episodes' last rows, as far as something other than `terminated` marks them. None if nothing can.
    ends: np.ndarray | None = None
    #: Whether `ends` is complete, so that an episode may go on after a termination.
    ends_decide: bool = False
    #: Whether the file tells terminations from time limits.
    causes_known: bool = False
    #: Whether the format's authors train on a flag at the time limit as on a termination.
    flag_is_meant: bool = False
    #: Rows after which the log is known to miss steps.
    gaps: np.ndarray | None = None
    #: Those among `ends` where the log only pauses.
    pauses: np.ndarray | None = None
    #: Rows on which any flag marks an end.
    flagged: np.ndarray | None = None
    #: dm_env's, if the file has them.
    step_types: np.ndarray | None = None
    #: Whether those steps show that a row's reward is already the one that follows its action.
    rewards_moved_up: bool = False
    #: Whether a column of steps or times shows that the rows follow one another.
    counted: bool = False
    #: In a mixture, the rows of the datasets that store no next observations although another does.
    lacks_next: np.ndarray | None = None


@dataclass(frozen=True)
class Declared:
    """What a file says about its columns and where they come from."""

    #: The size of each named part.
    observation_keys: Mapping[str, int] = field(default_factory=dict)
    action_keys: Mapping[str, int] = field(default_factory=dict)
    action_labels: Sequence[str] = ()
    observation_prefix: str = ""
    #: The name of each number of an observation and of an action, such as a robot's joints.
    joints: Joints = NO_JOINTS
    #: The categories, clocks and matrices, by position.
    observation_parts: Mapping[int, ObservationPart] = field(default_factory=dict)
    #: The action columns that held text, by position.
    action_levels: Mapping[int, Levels] = field(default_factory=dict)
    discrete: bool | None = None
    actions: ActionSpec | None = None
    #: The decimal mark of a table that has more than points in its numbers.
    decimal: str | None = None
    #: For each observed column that has one behind its numbers.
    units: Mapping[str, str] = field(default_factory=dict)
    tasks: Tasks | None = None
    #: How a table wrote its times, and the longest pause in seconds that still counts as one step.
    timing: Timing | None = None
    simulator: SimulatorSpec | None = None
    #: Those that the simulator was recorded through.
    wrappers: Sequence[str] = ()
    #: Whether `record` wrote it.
    recorded_by_us: bool = False
    #: Why a score from this data cannot be compared with the published ones.
    caveat: str | None = None


@dataclass(frozen=True)
class Rows:
    """One row for each step, episodes one after another. Row i's reward and flags belong to its action.

    A team's arrays have an agent axis after the rows, which its rewards may lack. No step of a reading writes to an
    array, which may be the user's own. It returns new rows.
    """

    #: What was observed before the action: `observation`, and perhaps `state`, `action_mask` and the cameras' `frame`.
    current: Mapping[str, np.ndarray]
    #: The same after the action, as far as the file stores it.
    next: Mapping[str, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    #: Rows that hold only an episode's final observation. Their action repeats the row before.
    final: np.ndarray
    marks: Marks = Marks()
    declared: Declared = Declared()
    #: How many agents act in each row.
    agents: int = 1
    cameras: Sequence[Camera] = ()
    #: Where the rewards come from. Without any, they are zeros.
    reward_origin: Literal["file", "expression", "success"] | None = "file"
    #: The columns that `dataset.reward` and `dataset.success` read, by the names that they have there.
    extras: Mapping[str, Values] = field(default_factory=dict)
    #: For those that are observed too, their place in an observation.
    observed_extras: Mapping[str, slice] = field(default_factory=dict)
    #: Whether an empty observation keeps the value before it.
    holds: bool = False
    #: For each observed column, the most steps in a row in which it did so.
    longest_held: tuple[int, ...] = ()
    #: Whether the actions, the rewards and the `extras` that are not observed were moved up by a row.
    shifted: bool = False
    #: If a table was sorted, the place that each row had in its files.
    file_order: np.ndarray | None = None
    #: The named subset of the file that was read.
    subset: str | None = None
    files: Sequence[Path] = ()
    #: Whether a rule was applied by which the releases that stored no digest of the files read them wrongly.
    corrected: bool = False
    #: What became what.
    sources: Mapping[str, str] = field(default_factory=dict)
    unread: Sequence[str] = ()
    #: What else was decided in reading it.
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.actions)

    def with_marks(self, **changes: Any) -> Self:
        return replace(self, marks=replace(self.marks, **changes))

    def with_declared(self, **changes: Any) -> Self:
        return replace(self, declared=replace(self.declared, **changes))

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=self.notes + notes)

    def with_warnings(self, *warnings: str) -> Self:
        return replace(self, warnings=self.warnings + warnings)

    def at(self, index: np.ndarray) -> Self:
        """Only those rows."""

        def arrays(value: object) -> dict[str, Any]:
            return {name: array[index] for name, array in vars(value).items() if isinstance(array, np.ndarray)}

        return replace(
            self.with_marks(**arrays(self.marks)),
            current={key: values[index] for key, values in self.current.items()},
            next={key: values[index] for key, values in self.next.items()},
            extras={name: values._replace(numbers=values.numbers[index]) for name, values in self.extras.items()},
            **arrays(self),
        )

    def distances(self, first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
        """How far apart those rows' observations lie. Where there are only cameras, a sample of the pixels decides.

        A team has a distance for each agent.
        """
        if self.observations.shape[-1]:
            return np.asarray(np.abs(self.observations[first] - self.observations[second]).sum(-1))
        numbers, total = self.current[FRAME], np.zeros(len(first))
        for frames in (camera.frames for camera in self.cameras):
            coarse = frames[:, :: -(-frames.shape[1] // COARSE_SIDE), :: -(-frames.shape[2] // COARSE_SIDE)]
            total += np.abs(coarse[numbers[first]].astype(np.int16) - coarse[numbers[second]]).sum((1, 2, 3))
        return total

    @property
    def stores_next(self) -> np.ndarray:
        """For each row, whether `next` holds all that came after its action."""
        stored = np.full(len(self), self.next.keys() >= self.current.keys())
        return stored if self.marks.lacks_next is None else stored & ~self.marks.lacks_next

    @property
    def observations(self) -> np.ndarray:
        return self.current["observation"]

    @property
    def observation_names(self) -> list[str]:
        return [*self.declared.observation_keys, *(camera.spec.name for camera in self.cameras if camera.spec.name)]

    @property
    def observation_columns(self) -> list[str]:
        return column_names(self.declared.observation_keys, self.observations.shape[-1])

    @property
    def action_columns(self) -> list[str]:
        return column_names(self.declared.action_keys, self.actions.shape[-1])


class Log(NamedTuple):
    """The rows of one dataset, which may be one of several."""

    name: str
    rows: Rows
    #: The number of its entry in `dataset.weights`. Several datasets in one listed folder share theirs.
    listed: int = 0


def of_the_team(flags: np.ndarray) -> np.ndarray:
    """A team has ended when all of its agents have."""
    return flags if flags.ndim == 1 else np.asarray(flags.all(1))


def team_rewards(rewards: np.ndarray) -> np.ndarray:
    """One for each row. A team's is the mean over its agents."""
    return rewards if rewards.ndim == 1 else np.asarray(rewards.mean(1))


def with_rows(values: np.ndarray, where: np.ndarray, value: float | np.ndarray) -> np.ndarray:
    """A copy, in which those rows have that value."""
    changed = values.copy()
    changed[where] = value
    return changed
