"""The shapes of a task, which its data, its simulator and its policy must agree on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    """Both sizes are one agent's. `action_size` is a vector's width, or the number of choices if `discrete`."""

    observation_size: int
    action_size: int
    discrete: bool = False
    agents: int = 1
    #: The width of a team's global state, or 0 if there is none.
    state_size: int = 0

    @property
    def team(self) -> tuple[int, ...]:
        """The agent axis, which a single agent does not have."""
        return (self.agents,) if self.agents > 1 else ()

    def __str__(self) -> str:
        actions = f"{self.action_size} choices" if self.discrete else f"actions of size {self.action_size}"
        team = f"{self.agents} agents, each with " if self.team else ""
        return f"{team}observations of size {self.observation_size} and {actions}"
