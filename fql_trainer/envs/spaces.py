"""What a simulator takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import gymnasium as gym

from fql_trainer.envs.make import make_env
from fql_trainer.envs.parts import action_spec
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.specs import Category, ObservationSpec, TaskSpec
from fql_trainer.support.errors import UserError


@dataclass(frozen=True)
class Spaces:
    name: str
    spec: TaskSpec
    #: None if a team's environment keeps its limit to itself.
    max_episode_steps: int | None
    #: Those that its registered entry point applies, if they are known.
    wrappers: Sequence[str] | None = None

    def check_fit(self, what: str, spec: TaskSpec) -> None:
        """Raise a `UserError` about `what`, unless data or a policy with that `spec` suits the simulator."""
        keys = spec.observation.keys
        for key, width in self.spec.observation.keys.items():
            if (size := keys.get(key, width)) != width:
                raise UserError(
                    f"{what} does not fit {self.name}: its {key} has size {size}, and the simulator's {width}. "
                    "Check env.id and env.kwargs, or use env=none."
                )
        if not spec.without_state().same_shapes(self.spec):
            raise UserError(
                f"{what} does not fit {self.name}: it has {spec}, but the simulator has {self.spec}. Name the "
                "simulator that it belongs to with env=gym env.id=ID and env.kwargs, or use env=none."
            )
        for at, part in spec.observation.encoded.items():
            if not isinstance(part, Category) or part.labels:
                raise UserError(
                    f"{what} does not fit {self.name}: its {spec.observation.columns[at]} was read from text or a "
                    "time, and nothing says which of the simulator's numbers stands for what. Save it as the "
                    "simulator's numbers, or use env=none."
                )
        ours, theirs = list(spec.action.keys), list(self.spec.action.keys)
        if spec.action.start != self.spec.action.start or (set(ours) == set(theirs) and ours != theirs):
            raise UserError(
                f"{what} does not fit {self.name}, whose actions "
                + (f"are {', '.join(theirs)} in that order" if theirs else f"start at {self.spec.action.start}")
                + ". Bring the data's actions into that form, or use env=none."
            )


def read_spaces(simulator: SimulatorSpec) -> Spaces:
    env = make_env(simulator)
    env.close()
    agents, observations, actions = env.metadata.get("team") or (1, env.observation_space, env.action_space)
    limit = env.spec.max_episode_steps if env.spec else None
    if limit is None and agents == 1:
        raise UserError(f"{simulator.id} has no time limit, so an episode might never end. Set env.max_episode_steps.")
    keys = env.metadata.get("observation_keys", {})
    wrappers = [wrapper.name for wrapper in env.spec.additional_wrappers] if env.spec else []
    images = env.metadata.get("images", ())
    width = _vector(observations, "observations", simulator).shape[0] - sum(image.size for image in images)
    if (floor := simulator.terminate_below) and floor.index >= width:
        raise UserError(
            f"env.terminate_below.index is {floor.index}, but {simulator.id} observes only {width} numbers. "
            "Count from 0, or set env.terminate_below=null."
        )
    action = env.metadata.get("action_spec") or action_spec(
        actions if isinstance(actions, gym.spaces.Discrete) else _vector(actions, "actions", simulator)
    )
    assert action is not None
    observation = ObservationSpec.of(width, keys, special=env.metadata.get("observation_parts"))
    return Spaces(simulator.id, TaskSpec(replace(observation, images=images), action, agents), limit, wrappers)


def _vector(space: gym.Space, what: str, simulator: SimulatorSpec) -> gym.spaces.Box:
    if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
        kind = f"Box of shape {space.shape}" if isinstance(space, gym.spaces.Box) else str(space)
        raise UserError(
            f"The {what} of {simulator.id} are a {kind}, which is not supported. Choose a team whose "
            "observations are a flat Box (no images), and whose actions are a flat Box or a Discrete."
        )
    return space
