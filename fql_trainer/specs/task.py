"""A task's observations and actions together."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fql_trainer.specs.actions import ActionSpec
from fql_trainer.specs.log import NO_JOINTS, Joints, Tasks, Timing
from fql_trainer.specs.observations import Image, ObservationSpec, Vector


@dataclass(frozen=True)
class History:
    """What a policy sees at each step: a frame for each of the last `steps` steps, oldest first.

    A frame is an observation. With `actions`, it goes on with the action that came before that observation, and with a
    1 that says that there was such an action. Early in an episode, the first frame fills the empty places.
    """

    steps: int = 1
    actions: bool = False

    def __bool__(self) -> bool:
        return self.steps > 1 or self.actions


NO_HISTORY = History()


@dataclass(frozen=True)
class TaskSpec:
    """The agents of a team share one spec for observations and one for actions.

    Example:
        >>> print(TaskSpec.flat(3, 5, discrete=True, agents=2))
        2 agents, each with observations of size 3 and 5 choices
    """

    observation: ObservationSpec
    action: ActionSpec
    agents: int = 1
    #: The width of a team's global state, or 0 if there is none.
    state_size: int = 0
    #: Only a policy has one. Data and simulators give single observations.
    history: History = NO_HISTORY
    timing: Timing | None = field(default=None, compare=False, repr=False)
    joints: Joints = field(default=NO_JOINTS, compare=False, repr=False)
    tasks: Tasks | None = field(default=None, compare=False, repr=False)
    #: By the place in an action, the most that a policy may move it in one step.
    max_change: Mapping[int, float] = field(default_factory=dict, compare=False, repr=False)
    #: By the place in an action, the place in an observation from which a policy's networks count it.
    relative: Mapping[int, int] = field(default_factory=dict, compare=False, repr=False)
    #: Whether a policy's networks began their training within narrower action bounds.
    widened: bool = field(default=False, compare=False, repr=False)

    @classmethod
    def flat(
        cls, observation_size: int, action_size: int, discrete: bool = False, agents: int = 1, state_size: int = 0
    ) -> Self:
        """A task without names, whose continuous actions lie between −1 and 1."""
        high = np.ones(action_size, np.float32)
        action = ActionSpec.choice(action_size) if discrete else ActionSpec.continuous(-high, high)
        return cls(ObservationSpec.of(observation_size), action, agents, state_size)

    @property
    def team(self) -> tuple[int, ...]:
        """The shape of the agent axis, which a single agent does not have."""
        return (self.agents,) if self.agents > 1 else ()

    def for_networks(self) -> Self:
        """The task as the networks see it: categories are one-hot, and a history's frames are joined.

        A camera's history is one image, with the frames along its channels. Frozen features are one more vector.
        """
        observation, action = self.observation.for_networks(), self.action.for_networks()
        if self.history:
            frame = observation.size + self.history.actions * (action.size + 1)
            observation = ObservationSpec((Vector(self.history.steps * frame),))
        steps, images = self.history.steps, self.observation.images
        features = [Vector(steps * image.features, image.name) for image in images if image.features]
        shapes = {image.name: image.stored_shape for image in images if not image.features}
        stacks = tuple(Image((height, width, steps * depth), name) for name, (height, width, depth) in shapes.items())
        observation = replace(observation, parts=(*observation.parts, *features), images=stacks)
        return replace(self, observation=observation, action=action, history=NO_HISTORY)

    def with_features(self, count: int) -> Self:
        """With a frozen encoder that makes so many numbers of each frame. With 0, the networks see the pixels."""
        images = tuple(replace(image, features=count) for image in self.observation.images)
        return replace(self, observation=replace(self.observation, images=images))

    def with_history(self, history: History) -> Self:
        return replace(self, history=history)

    def without_state(self) -> Self:
        return replace(self, state_size=0)

    def same_shapes(self, other: "TaskSpec") -> bool:
        """Whether one set of networks suits both, whatever their names and bounds."""
        first, second = (
            (spec.observation.size, spec.action.size, spec.action.discrete, spec.agents, spec.state_size)
            for spec in (self, other)
        )
        frames = [[image.shape for image in spec.observation.images] for spec in (self, other)]
        return first == second and frames[0] == frames[1]

    def __str__(self) -> str:
        actions = f"{self.action.size} choices" if self.action.discrete else f"actions of size {self.action.size}"
        team = f"{self.agents} agents, each with " if self.team else ""
        size, images = self.observation.size, self.observation.images
        observed = ([f"observations of size {size}"] if size or not images else []) + [*map(str, images)]
        return f"{team}{', '.join(observed)} and {actions}"
