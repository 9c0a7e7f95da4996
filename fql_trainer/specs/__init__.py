"""What a task's observations and actions consist of. Its data, its simulator and its policy each have a spec."""

from fql_trainer.specs.actions import ActionSpec, Choice, Continuous, Levels, OneHot
from fql_trainer.specs.log import NO_JOINTS, Joints, Tasks, Timing
from fql_trainer.specs.names import column_names
from fql_trainer.specs.observations import Category, Clock, Image, ObservationPart, ObservationSpec, TimeColumn, Vector
from fql_trainer.specs.task import NO_HISTORY, History, TaskSpec

__all__ = [
    "NO_HISTORY",
    "NO_JOINTS",
    "ActionSpec",
    "Category",
    "Choice",
    "Clock",
    "Continuous",
    "History",
    "Image",
    "Joints",
    "Levels",
    "ObservationPart",
    "ObservationSpec",
    "OneHot",
    "TaskSpec",
    "Tasks",
    "TimeColumn",
    "Timing",
    "Vector",
    "column_names",
]
