"""The one way to act: a `Step`, and the parts that it is put together from.

Each part is a `Step` or wraps one, and keeps what it remembers under its own key of the state. None branches on a
row's values, so rows may be at different points of their episodes, and a step can be traced, compiled and vmapped.
"""

from __future__ import annotations  # torch.compile cannot trace the evaluation of an inner function's types

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.algorithms.base.algorithm import Algorithm, ValueAlgorithm
from fql_trainer.algorithms.base.team import with_agent_ids
from fql_trainer.preprocessing.parts import VECTOR, Observation, Parts, first_history, next_history
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.preprocessing.ranges import Ranges
from fql_trainer.specs import TaskSpec

#: What a policy remembers within an episode. A missing entry is the same as zeros, and starts an episode.
State = dict[str, Tensor]
#: From an observation, noise, the state and the legal actions (or None), to the action and the next state.
Step = Callable[[Observation, Tensor, State, Tensor | None], tuple[Tensor, State]]


@dataclass(frozen=True)
class Options:
    """How a policy picks its action. The fields are as for `Policy.act`."""

    explore: bool = False
    candidates: int | None = None
    guidance: float = 0.0


def planning_step(agent: Agent, networks: nn.ModuleDict, preprocessor: Preprocessor, options: Options) -> Step:
    """From the user's observation to the user's action, or to a whole chunk of them [..., steps, size]."""
    if options.candidates is None and not options.guidance:
        step = by_the_algorithm(agent.algorithm, networks, options.explore)
    else:
        step = by_the_critic(agent.critic_to_guide("candidates and guidance"), networks, options)
    if preprocessor.spec.team:
        step = for_a_team(step)
    return in_user_units(step, preprocessor, agent.algorithm.chunk)


def by_the_algorithm(algorithm: Algorithm, networks: nn.ModuleDict, explore: bool) -> Step:
    """The algorithm's test action or its exploring one. A recurrent network's state is kept under `hidden`."""

    def step(observation: Observation, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        action, hidden = algorithm.respond(networks, observation, noise, explore, mask, state.get("hidden"))
        return action, state if hidden is None else {**state, "hidden": hidden}

    return step


def by_the_critic(algorithm: ValueAlgorithm, networks: nn.ModuleDict, options: Options) -> Step:
    """The best of several candidates, each moved up the critic's gradient first."""
    candidates = options.candidates or algorithm.candidates_by_default()

    def step(observation: Observation, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        return algorithm.guided(networks, observation, noise, candidates, options.guidance), state

    return step


def for_a_team(inner: Step) -> Step:
    """The agents share their networks, so each observation gains its agent's id, as it does in a `TeamLoss`."""
    return lambda observation, noise, state, mask: inner(with_agent_ids(observation), noise, state, mask)


def in_user_units(inner: Step, preprocessor: Preprocessor, chunk: int) -> Step:
    def step(observation: Observation, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        action, state = inner(preprocessor.observation_in(observation), noise, state, mask)
        if preprocessor.offsets is None:
            return preprocessor.action_out(action.unflatten(-1, (chunk, -1)) if chunk > 1 else action), state
        planned = preprocessor.relative_chunk_out(action.unflatten(-1, (chunk, -1)), observation)
        return planned if chunk > 1 else planned[..., 0, :], state

    return step


def one_action_at_a_time(inner: Step, execute: int) -> Step:
    """Plays the first `execute` actions of each chunk that `inner` plans. Only then does a row take up a new one.

    `queue` holds the rest of the chunk, followed by the number of its actions that are still to be played.

    >>> step = one_action_at_a_time(lambda observation, noise, state, mask: (observation, state), 2)
    >>> first, state = step(torch.tensor([[1.0], [2.0]]), None, {}, None)
    >>> first, step(torch.tensor([[8.0], [9.0]]), None, state, None)[0]
    (tensor([1.]), tensor([2.]))
    """

    def step(observation: Observation, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        planned, state = inner(observation, noise, state, mask)
        size = planned.shape[-1]
        queue = torch.cat([planned.flatten(-2), torch.full_like(planned[..., 0, :1], execute)], -1)
        if "queue" in state:
            queue = torch.where(state["queue"][..., -1:] > 0, state["queue"], queue)
        rest = torch.cat([queue[..., :-1].roll(-size, -1), queue[..., -1:] - 1], -1)
        return queue[..., :size], {**state, "queue": rest}

    return step


def with_history(inner: Step, task: TaskSpec) -> Step:
    """Hands `inner` the history in place of the observation.

    `history.<part>` holds that part's steps, joined, and `begun` is 1. `last_action` holds the newest step's action.
    """

    def step(observation: Parts, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        history = history_until(observation, state, task)
        action, state = inner(history, noise, state, mask)
        state = {**state, **{f"history.{name}": part.flatten(-2) for name, part in history.items()}}
        state["begun"] = observation[VECTOR].new_ones(*observation[VECTOR].shape[:-1], 1)
        if task.history.actions:
            taken = action[..., None] if task.action.discrete else action
            state["last_action"] = taken.to(torch.float32, copy=True)  # the caller may change the action in place
        return action, state

    return step


def history_until(observation: Parts, state: State, task: TaskSpec) -> Parts:
    first = first_history(observation, task)
    if "begun" not in state:
        return first
    before = {name: state[f"history.{name}"].unflatten(-1, part.shape[-2:]) for name, part in first.items()}
    continued = next_history(before, state.get("last_action"), observation, task)
    return {name: torch.where(state["begun"][..., None] > 0, continued[name], first[name]) for name in first}


def with_last_action(state: State, applied: Tensor) -> State:
    """The state, with the actions that were really taken in place of the policy's own. NaN keeps its own."""
    state, given = dict(state), applied.isfinite()
    if "last_action" in state:
        state["last_action"] = torch.where(given, applied, state["last_action"])
    if "applied" in state:
        with_flags = torch.cat([applied, torch.ones_like(applied)], -1)
        state["applied"] = torch.where(torch.cat([given, given], -1), with_flags, state["applied"])
    return state


def holding_values(inner: Step, ranges: Ranges | None) -> Step:
    """Replaces each NaN in an observation by the value before it. `held` is as `hold` gives it."""

    def step(observation: Parts, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        vector, held = hold(observation[VECTOR], state.get("held"), ranges)
        action, state = inner({**observation, VECTOR: vector}, noise, state, mask)
        return action, {**state, "held": held}

    return step


def hold(observation: Tensor, held: Tensor | None, ranges: Ranges | None) -> tuple[Tensor, Tensor]:
    """The observation with its gaps filled, and the next `held`.

    That has the last value of each number, followed by each value's age: 1 if it is new, and 0 if there has been none.

    >>> hold(torch.tensor([torch.nan, 5.0]), torch.tensor([3.0, 4.0, 1.0, 1.0]), None)
    (tensor([3., 5.]), tensor([3., 5., 2., 1.]))
    """
    last, age = (torch.zeros_like(observation),) * 2 if held is None else held.chunk(2, -1)
    silent = observation.isnan()
    filled = torch.where(silent & (age > 0), last, observation)
    if ranges is not None:
        silent = silent | ((observation == last) & (ranges.restless > 0))
    empty, age = filled.isnan(), torch.where(silent, age + 1, 1.0)
    return filled, torch.cat([torch.where(empty, 0.0, filled), torch.where(empty, 0.0, age)], -1)


def with_random_choices(
    action: np.ndarray, legal: np.ndarray, share: float, rng: np.random.Generator, start: int = 0
) -> np.ndarray:
    """Replaces that `share` of the choices by random legal ones, for an ε that falls during the online phase.

    It follows the step and runs on the host, because `share` changes at every step and a captured graph cannot.
    """
    draws = rng.random((*legal.shape[:-1], 1 + legal.shape[-1]))
    return np.where(draws[..., 0] < share, start + (draws[..., 1:] + legal).argmax(-1), action)
