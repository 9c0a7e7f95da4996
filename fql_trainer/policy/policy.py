"""A trained policy, in the user's own units."""

from __future__ import annotations  # torch.compile cannot trace the evaluation of an inner function's types

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.algorithms.base.algorithm import ValueAlgorithm
from fql_trainer.algorithms.base.team import with_agent_ids
from fql_trainer.policy import acting
from fql_trainer.policy.acting import Options, State, Step
from fql_trainer.policy.supervisor import limiting_changes
from fql_trainer.policy.user_session import UserSession
from fql_trainer.preprocessing import inputs
from fql_trainer.preprocessing.parts import VECTOR, Parts, first_history
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.support.errors import UserError

if TYPE_CHECKING:
    import os
    from pathlib import Path

    import pandas as pd

    from fql_trainer.policy.storage import Origin


class Policy(nn.Module):
    """A trained policy with its scaling. Get one from `load_policy`.

    `act`, `q` and `action_gradient` take and return NumPy arrays in the units of the logged data, for one
    observation or a batch. `step`, `values` and `value_gradient` do the same on tensors, and can be compiled.
    `decide` takes and returns a log's own columns. A policy that is recurrent or has a history remembers what it has
    seen, row by row, until `reset`. One that plans chunks of actions remembers the rest of its chunk likewise.

    Args:
        agent: The algorithm, and the settings of its networks.
        scaling: The chain from the user's rows to the networks' inputs, and back from their outputs.

    Example:
        >>> import fql_trainer
        >>> policy = fql_trainer.load_policy(run_folder)
        >>> observations = np.zeros((5, policy.observation_size))
        >>> actions = policy.act(observations, seed=0)
        >>> actions.shape, policy.q(observations, actions).shape
        ((5, 1), (5,))
    """

    def __init__(self, agent: Agent, scaling: Preprocessor) -> None:
        super().__init__()
        self.agent, self.scaling, self.spec = agent, scaling, scaling.spec
        #: The width of an observation as `step` takes it. The pixels of any images come last, channels last.
        self.observation_size = self.spec.observation.raw_size
        self.action_size = self.spec.action.size
        #: How many actions it plans at a time, and how many of those it takes.
        self.chunk, self.execute = agent.algorithm.chunk, agent.algorithm.execute or agent.algorithm.chunk
        self.noise_size = self.noise_size_for()
        self.networks = agent.networks(scaling.network_spec, seed=0).requires_grad_(False).eval()
        #: The width of a recurrent network's state.
        self.hidden_size = agent.algorithm.memory_size(self.networks)
        #: Where it comes from, if a run has made it.
        self.origin: Origin | None = None

    @property
    def device(self) -> torch.device:
        return self.scaling.action_low.device

    @functools.cached_property
    def state_sizes(self) -> dict[str, int]:
        """The width of each entry of the state that `step` passes on."""
        spec = self.spec
        widths = {"hidden": self.hidden_size, "queue": self.chunk * self.action_size + 1 if self.chunk > 1 else 0}
        widths["held"] = 2 * spec.observation.size if spec.observation.holds else 0
        widths["applied"] = 2 * spec.action.size if spec.max_change else 0
        widths = {name: width for name, width in widths.items() if width}
        if spec.history:
            parts = {key: torch.zeros(image.stored_size) for key, image in spec.observation.cameras.items()}
            history = first_history({VECTOR: torch.zeros(spec.observation.size), **parts}, spec)
            widths |= {f"history.{name}": part.numel() for name, part in history.items()} | {"begun": 1}
        if spec.history.actions:
            widths["last_action"] = spec.action.stored_size
        return widths

    @property
    def sees_every_step(self) -> bool:
        """Whether it remembers observations or actions, and so must be called at every step, even within a chunk."""
        return bool(self.spec.history or self.spec.observation.holds or self.spec.max_change)

    @property
    def steps_ahead(self) -> int:
        """How many actions `act_chunk` returns."""
        return 1 if self.sees_every_step else self.execute

    def noise_size_for(self, candidates: int | None = None) -> int:
        """The width of `noise` when acting with that many candidates."""
        width = self.chunk * self.scaling.network_spec.action.size
        return self.agent.algorithm.noise_size(width) if candidates is None else candidates * width

    def step(
        self,
        observation: Tensor | Parts,
        noise: Tensor,
        state: State | None = None,
        mask: Tensor | None = None,
        **options: Any,
    ) -> tuple[Tensor, State]:
        """`act` on tensors, without checks: the action, and the state to pass at the episode's next step.

        The state is a dict. Leave it out at an episode's start, or set a row to zero in each of its tensors.
        `options` are `explore`, `candidates` and `guidance`, as for `act`.
        """
        step: Step = functools.partial(self.plan, **options)
        step = acting.one_action_at_a_time(step, self.execute) if self.chunk > 1 else step
        step = limiting_changes(step, self.spec) if self.spec.max_change else step
        step = acting.with_history(step, self.spec) if self.spec.history else step
        step = acting.holding_values(step, self.scaling.ranges) if self.spec.observation.holds else step
        return step(self.scaling.as_stored(observation), noise, state or {}, mask)

    def forward(self, observation: Tensor, noise: Tensor, explore: bool = False) -> Tensor:
        """The action that `step` gives at an episode's start."""
        return self.step(observation, noise, explore=explore)[0]

    def plan(
        self, history: Parts, noise: Tensor, state: State, mask: Tensor | None, **options: Any
    ) -> tuple[Tensor, State]:
        """The inner part of `step`: from a history as a replay buffer holds it, to an action or a whole chunk."""
        step = acting.planning_step(self.agent, self.networks, self.scaling, Options(**options))
        return step(history, noise, state, mask)

    def act(
        self,
        observations: ArrayLike,
        *,
        task: ArrayLike | None = None,
        seed: int | None = None,
        noise: ArrayLike | None = None,
        explore: bool = False,
        mask: ArrayLike | None = None,
        candidates: int | None = None,
        guidance: float = 0.0,
    ) -> np.ndarray:
        """The algorithm's test action, within the action bounds. Flow policies draw fresh noise on every call.

        A discrete action is a whole number with no axis of its own, or its label if the data had text. A switch or a
        label beside other actions is its number; `decide` gives its text.

        Args:
            observations: [size], or [batch, size]. A team's are [agents, size], or [batch, agents, size]. If
                the data had named columns or keys, also a dict, a data frame or its row, matched by name. An
                image is uint8, of the size that the data had, with its channels first or last.
            task: For a policy that has learned several: its text, or one for each observation. Named observations
                may hold it instead.
            seed: Fixes this call's noise.
            noise: The standard normal noise itself, of width `noise_size`: one row, or one for each observation.
            explore: Sample as for collecting data, where the test action is deterministic.
            mask: Which discrete actions are legal, of width `action_size`. A row with none counts as one with all.
            candidates: Draw this many actions, and keep the critic's best. `noise` is then `noise_size_for` it.
            guidance: First move each this far up the critic's slope, where an action's range counts as 2.
        """
        options = {"explore": explore, "candidates": candidates, "guidance": guidance}
        action = self._session.act(observations, seed, noise, mask, task=task, **options).cpu().numpy()
        return np.asarray(self.spec.action.labels)[action] if self.spec.action.labels else action

    def act_chunk(self, observations: ArrayLike, **options: Any) -> np.ndarray:
        """All the actions to take before the next call, as [steps, size] or [batch, steps, size].

        They are those of `act` in turn: `algo.execute` of them, or one if the policy must see every step. A discrete
        action is its number.

        Args:
            observations, options: As for `act`.

        Example:
            >>> import fql_trainer
            >>> fql_trainer.load_policy(run_folder).act_chunk([0.5, 0.0]).shape
            (1, 1)
        """
        return self._session.act_chunk(observations, **options)[1].cpu().numpy()

    def decide(self, rows: Any, *, applied: Any = None, fallback: Any = None, **options: Any) -> pd.DataFrame:
        """The log's action columns, with their labels, for rows that are written as the log's were.

        A last column, `unfamiliar`, is true where the data had nothing like that observation with that action, or a
        sensor has died. It is empty for a policy that has no measure of this, such as one with cameras.

        Args:
            rows: A data frame with a row for each independent system, or one row. Columns that the policy does not read
                are ignored. Call `decide` once for each step. Systems are matched by the frame's index if it has the
                labels of the step before, and otherwise by their order. If the rows have the log's time column, a
                system starts a new episode after a gap.
            applied: The actions that were really taken at the step before, if they were not the policy's. They are
                written as `decide` returns them, and matter with `model.history_actions` and `dataset.max_change`.
            fallback: What your own controller would do in this step, written likewise. It gets the steps that are
                unfamiliar or have an invalid sensor. The result then also has the columns `source` and `reason`.
            options: As for `act`.

        Example:
            >>> import fql_trainer, pandas as pd
            >>> fql_trainer.load_policy(run_folder).decide(pd.DataFrame([[0.5, 0.0], [0.1, 0.2]])).shape
            (2, 2)
        """
        return self._session.decide(rows, applied, fallback, **options)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it with its present weights, for `load_policy`, `evaluate`, `export` and `trainer.init_from`.

        Args:
            path: A file that ends in `.safetensors`, or else a folder to write `policy.safetensors` into.

        Example:
            >>> import fql_trainer
            >>> fql_trainer.load_policy(run_folder).save("edited").name
            'policy.safetensors'
        """
        from fql_trainer.policy.storage import save_a_copy  # late: that module builds on this one

        return save_a_copy(self, path)

    def reset(self) -> None:
        """Forget the episodes so far. A policy without memory has nothing to forget."""
        vars(self).pop("_session", None)

    @functools.cached_property
    def _session(self) -> UserSession:
        return UserSession(self)

    def unfamiliar(self, observation: Tensor, action: Tensor, state: State) -> Tensor:
        """`decide`'s flag on tensors, from the input and the outputs of `step`. The state has any held values."""
        action = (action[..., None] if self.spec.action.discrete else action).float()
        if "held" not in state:
            return self.scaling.unfamiliar(observation, action)
        last, age = state["held"].chunk(2, -1)
        dead = self.scaling.has_dead_sensor(state["held"])
        return self.scaling.unfamiliar(torch.where(age > 0, last, observation), action) | dead

    def q(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        *,
        reduce: str | None = "mean",
        state: ArrayLike | None = None,
    ) -> np.ndarray:
        """The discounted return of taking `actions` and then following the policy, in the user's reward units.

        A team has one value: the mixer's, or the mean over independent learners. A policy that is recurrent or
        has a history values an observation together with what it remembers. So pass the observation that it has just
        acted on, or the one that it will act on next, or call `reset` first. This call leaves its memory as it is.

        Args:
            observations: As for `act`.
            actions: As `act` returns them, or by name. A policy that plans chunks takes [batch, steps, size].
            reduce: `"mean"` over the critics gives [batch]; `None` gives each critic's, as [critics, batch].
            state: A team's global state, [size] or [batch, size]. Only a mixer that was trained on one reads it.
        """
        if reduce not in ("mean", None):
            raise UserError(f"reduce cannot be {reduce!r}: it should be 'mean' or None.")
        given = self._critics_inputs(observations, actions, state)
        values = self.values(*given, memory=self._session.state_before(observations, given[0]))
        return (values.mean(0) if reduce else values).cpu().numpy()

    def action_gradient(
        self, observations: ArrayLike, actions: ArrayLike, *, state: ArrayLike | None = None
    ) -> np.ndarray:
        """The gradient of `q`, in reward units for each unit of the user's action. It has the shape of `actions`."""
        if self.spec.action.discrete:
            raise UserError("Discrete actions have no gradient. Compare the values that q gives for each choice.")
        with torch.inference_mode(False):  # which forbids gradients, even of a function
            given = self._critics_inputs(observations, actions, state)
            memory = self._session.state_before(observations, given[0])
            return self.value_gradient(*given, memory=memory).cpu().numpy()

    def values(
        self, observation: Tensor, action: Tensor, state: Tensor | None = None, *, memory: State | None = None
    ) -> Tensor:
        """`q(..., reduce=None)` on tensors, without checks. A discrete action has a last axis of size 1.

        `memory` is the state that `step` takes. Without one, the value is that at an episode's start.
        """
        algorithm, scaling, memory = self._with_a_critic(), self.scaling, memory or {}
        parts = scaling.as_stored(observation)
        if "held" in memory:
            parts = {**parts, VECTOR: acting.hold(parts[VECTOR], memory["held"], None)[0]}
        history = acting.history_until(parts, memory, self.spec)
        observation = scaling.observation_in(history)
        action = scaling.chunk_in(action if self.chunk > 1 else action[..., None, :], history).flatten(-2)
        values = algorithm.agent_values(
            self.networks,
            with_agent_ids(observation) if self.spec.team else observation,
            action,
            memory.get("hidden"),
        )
        if self.spec.team:
            state = observation.flatten(-2) if state is None else scaling.state_in(state)
            values = self.networks["mixer"](values, state).mean(-1)
        return scaling.value_out(values, algorithm.discount)

    def value_gradient(
        self, observation: Tensor, action: Tensor, state: Tensor | None = None, *, memory: State | None = None
    ) -> Tensor:
        """`action_gradient` on tensors, without checks. Rows are independent, so one pass serves them all."""

        def total(moved: Tensor) -> Tensor:
            return self.values(observation, moved, state, memory=memory).mean(0).sum()

        return torch.func.grad(total)(action)

    def _with_a_critic(self) -> ValueAlgorithm:
        algorithm = self.agent.algorithm
        if not isinstance(algorithm, ValueAlgorithm):
            raise UserError(
                f"A policy from algo={algorithm.name} has no critic. For values, train with algo=fql or algo=iql."
            )
        return algorithm

    def _critics_inputs(self, observations: ArrayLike, actions: ArrayLike, state: ArrayLike | None) -> list[Tensor]:
        self._with_a_critic()  # says more than a complaint about the inputs would
        spec = self.spec
        given = [self.scaling.read_observations(observations), self.scaling.read_actions(actions, self.chunk)]
        if spec.state_size and self.networks["mixer"].reads_state:
            if state is None:
                raise UserError(f"This team's mixer reads the global state. Pass state=, of size {spec.state_size}.")
            given.append(inputs.checked(state, "states", (spec.state_size,))[..., None, :])
        observation, action, *states = inputs.same_rows(*(values.to(self.device) for values in given))
        action = action.unflatten(-1, (self.chunk, -1)) if self.chunk > 1 else action
        return [observation, action, *(each[..., 0, :] for each in states)]
