"""What a log says about itself beyond its columns. No network depends on any of it."""

from dataclasses import dataclass

from fql_trainer.specs.observations import TimeColumn


@dataclass(frozen=True)
class Timing:
    """How a table wrote its times.

    Args:
        source: Its columns and their format.
        zones: The name of its time zone, or else its offsets such as +01:00. It is empty if the table did not say.
        longest_step: The longest pause, in seconds, across which two rows still formed a transition.
        usual_step: The median pause, or 0 if that is not known.
    """

    source: TimeColumn
    zones: tuple[str, ...]
    longest_step: float
    usual_step: float = 0.0


@dataclass(frozen=True)
class Joints:
    """A name for each number of an observation and of an action. It is "" for a number that the file did not name."""

    observation: tuple[str, ...] = ()
    action: tuple[str, ...] = ()


NO_JOINTS = Joints()


@dataclass(frozen=True)
class Tasks:
    """The tasks that a policy has learned. If there are several, they are a `Category` that is named like `column`."""

    column: str
    names: tuple[str, ...]
