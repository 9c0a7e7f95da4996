"""A trained policy, in the user's own units."""

from __future__ import annotations  # torch.compile cannot trace the evaluation of an inner function's types

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.algorithms.base.algorithm import ValueAlgorithm
from fql_trainer.algorithms.base.team import with_agent_ids
from fql_trainer.policy.acting import (
    Options,
    State,
    Step,
    frames_with,
    hold,
    holding_values,
    one_action_at_a_time,
    planning_step,
    with_history,
)
from fql_trainer.policy.memory import Memory, systems_of, time_of
from fql_trainer.policy.systems import places_among
from fql_trainer.preprocessing import cells, inputs
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount

if TYPE_CHECKING:
    import pandas as pd

#: The entries of a policy's state, in the order in which `respond` joins them.
STATE = ("hidden", "queue", "frames", "last_action", "held")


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
        self.action_size, stored = self.spec.action.size, self.spec.observation.stored_size
        #: How many actions it plans at a time.
        self.chunk = agent.algorithm.chunk
        self.noise_size = self.noise_size_for()
        self.networks = agent.networks(scaling.network_spec, seed=0).requires_grad_(False).eval()
        #: The width of a recurrent network's state.
        self.hidden_size = agent.algorithm.memory_size(self.networks)
        widths = {"hidden": self.hidden_size, "queue": self.chunk * self.action_size + 1 if self.chunk > 1 else 0}
        if history := self.spec.history:
            widths["frames"] = len(scaling.first_frames(torch.zeros(stored))) + 1
            widths["last_action"] = history.actions * self.spec.action.stored_size
        widths["held"] = 2 * stored * self.spec.observation.holds
        #: The width of each entry of the state that `step` passes on.
        self.state_sizes = {name: width for name, width in widths.items() if width}
        #: The width of those entries joined, which is the memory that `respond` passes on.
        self.memory_size = sum(widths.values())
        self._memory = Memory()

    def noise_size_for(self, candidates: int | None = None) -> int:
        """The width of `noise` when acting with that many candidates."""
        width = self.chunk * self.scaling.network_spec.action.size
        return self.agent.algorithm.noise_size(width) if candidates is None else candidates * width

    def step(
        self,
        observation: Tensor,
        noise: Tensor,
        state: State | None = None,
        mask: Tensor | None = None,
        **options: Any,
    ) -> tuple[Tensor, State]:
        """`act` on tensors, without checks: the action, and the state to pass at the episode's next step.

        The state is a dict. Leave it out at an episode's start, or set a row to zero in each of its tensors.
        `options` are `explore`, `candidates` and `guidance`, as for `act`.
        """

        def planned(observation: Tensor, noise: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
            action, hidden = self.plan(observation, noise, mask, state.get("hidden"), **options)
            return action, state if hidden is None else {**state, "hidden": hidden}

        step: Step = one_action_at_a_time(planned) if self.chunk > 1 else planned
        step = with_history(step, self.scaling) if self.spec.history else step
        step = holding_values(step, self.scaling.ranges) if self.spec.observation.holds else step
        return step(self.scaling.as_stored(observation), noise, state or {}, mask)

    def forward(self, observation: Tensor, noise: Tensor, explore: bool = False) -> Tensor:
        """The action that `step` gives at an episode's start."""
        return self.respond(observation, noise, explore=explore)[0]

    def respond(
        self,
        observation: Tensor,
        noise: Tensor,
        mask: Tensor | None = None,
        memory: Tensor | None = None,
        **options: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """`step` with its state joined into one tensor, or with None for a policy that remembers nothing."""
        action, state = self.step(observation, noise, self._split(memory), mask, **options)
        parts = [state[name] for name in STATE if name in state]
        return action, torch.cat(parts, -1) if parts else None

    def plan(
        self,
        observation: Tensor,
        noise: Tensor,
        mask: Tensor | None = None,
        hidden: Tensor | None = None,
        *,
        explore: bool = False,
        candidates: int | None = None,
        guidance: float = 0.0,
    ) -> tuple[Tensor, Tensor | None]:
        """`step` without a queue: the action or a whole chunk [..., steps, size], and a recurrent network's state.

        A policy with a history takes its frames, joined, in place of the observation. Images are `scaling.as_stored`.
        """
        step = planning_step(self.agent, self.networks, self.scaling, Options(explore, candidates, guidance))
        action, state = step(observation, noise, {} if hidden is None else {"hidden": hidden}, mask)
        return action, state.get("hidden")

    def act(
        self,
        observations: ArrayLike,
        *,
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
            seed: Fixes this call's noise.
            noise: The standard normal noise itself, of width `noise_size`: one row, or one for each observation.
            explore: Sample as for collecting data, where the test action is deterministic.
            mask: Which discrete actions are legal, of width `action_size`. A row with none counts as one with all.
            candidates: Draw this many actions, and keep the critic's best. `noise` is then `noise_size_for` it.
            guidance: First move each this far up the critic's slope, where an action's range counts as 2.
        """
        action = self._act(observations, seed, noise, explore, mask, candidates, guidance)[1].cpu().numpy()
        return np.asarray(self.spec.action.labels)[action] if self.spec.action.labels else action

    def decide(self, rows: Any, *, applied: Any = None, **options: Any) -> pd.DataFrame:
        """The log's action columns, with their labels, for rows that are written as the log's were.

        A last column, `unfamiliar`, is true where the data had nothing like that observation with that action, or a
        sensor has died. It is empty for a policy that has no measure of this, such as one with cameras.

        Args:
            rows: A data frame with a row for each independent system, or one row. Columns that the policy does not read
                are ignored. Call `decide` once for each step. Systems are matched by the frame's index if it has the
                labels of the step before, and otherwise by their order. If the rows have the log's time column, a
                system starts a new episode after a gap.
            applied: The actions that were really taken at the step before, if they were not the policy's. They are
                written as `decide` returns them, and matter only with `model.history_actions`.
            options: As for `act`.

        Example:
            >>> import fql_trainer, pandas as pd
            >>> fql_trainer.load_policy(run_folder).decide(pd.DataFrame([[0.5, 0.0], [0.1, 0.2]])).shape
            (2, 2)
        """
        import pandas as pd

        if self.spec.team:
            raise UserError("decide takes a row for each system, but this policy steers a team. Use act.")

        def as_frame(given: Any) -> Any:
            is_records = isinstance(given, list) and all(isinstance(row, dict) for row in given)
            return pd.DataFrame(given) if is_records else given

        rows = as_frame(rows)
        if applied is not None:
            self._remember_actions(as_frame(applied))
        observation, action = self._act(rows, deciding=True, **options)
        actions = action.cpu().numpy().reshape(-1, *[] if self.spec.action.discrete else [self.action_size])
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        decisions = pd.DataFrame(cells.action_cells(actions, self.spec.action), index)
        flags: Any = pd.array([None] * len(actions), "boolean")
        if self.scaling.coverage:
            entries = self._memory.entries
            flags = self.unfamiliar(observation, action, entries.get("state"))
            # Without a memory or a time, nothing says that two calls are consecutive steps.
            if not self.spec.observation.holds and (self.memory_size or "time" in entries):
                entries["held"] = hold(observation, entries.get("held"), self.scaling.ranges)[1]
                flags = flags | self._has_a_dead_sensor(entries["held"])
            flags = flags.cpu().numpy().reshape(-1)
        decisions.insert(decisions.shape[1], "unfamiliar", flags, allow_duplicates=True)
        return decisions

    def unfamiliar(self, observation: Tensor, action: Tensor, memory: Tensor | None = None) -> Tensor:
        """`decide`'s flag on tensors, from the input and the outputs of `respond`. The memory has any held values."""
        action = (action[..., None] if self.spec.action.discrete else action).float()
        if not self.spec.observation.holds or memory is None:
            return self.scaling.unfamiliar(observation, action)
        held = self._split(memory)["held"]
        last, age = held.chunk(2, -1)
        return self.scaling.unfamiliar(torch.where(age > 0, last, observation), action) | self._has_a_dead_sensor(held)

    def with_applied(self, memory: Tensor, applied: Tensor) -> Tensor:
        """The memory of `respond`, with those actions in place of the policy's own last ones. NaN keeps its own."""
        state = self._split(memory)
        state["last_action"] = torch.where(applied.isfinite(), applied, state["last_action"])
        return torch.cat([*state.values()], -1)

    def _has_a_dead_sensor(self, held: Tensor) -> Tensor:
        ranges, silent_steps = self.scaling.ranges, held.chunk(2, -1)[1] - 1
        return (silent_steps > (torch.inf if ranges is None else ranges.patience)).any(-1)

    def _act(
        self,
        observations: ArrayLike,
        seed: int | None = None,
        noise: ArrayLike | None = None,
        explore: bool = False,
        mask: ArrayLike | None = None,
        candidates: int | None = None,
        guidance: float = 0.0,
        deciding: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The observations as they were read, and the actions."""
        inputs.require_guidance(candidates, guidance)
        width = self.noise_size_for(candidates)
        observation = self.scaling.read_observations(observations)
        if noise is None:
            noise = np.random.default_rng(seed).standard_normal((*observation.shape[:-1], width))
        elif seed is not None:
            raise UserError("Both seed and noise are given, and each would fix the noise. Pass one of them.")
        given = [observation, inputs.checked(noise, "noise", (width,))]
        if mask is not None:
            if not self.spec.action.discrete:
                raise UserError("A mask says which choices are legal, but these actions are continuous. Leave it out.")
            given.append(inputs.checked(mask, "masks", (self.action_size,)) != 0)
        given = self._on_device(*given)
        earlier = self._recall(observations, given[0], flags=deciding and self.scaling.coverage is not None)
        options = {"explore": explore, "candidates": candidates, "guidance": guidance}
        with torch.inference_mode(False):  # which forbids gradients, even of a function
            legal = None if mask is None else given[2]
            action, state = self.respond(given[0].clone(), given[1].clone(), legal, earlier, **options)
        if state is not None:
            earlier = torch.zeros_like(state) if earlier is None else earlier
            self._memory.entries |= {"state": state, "earlier": earlier, "observation": given[0]}
        return given[0], action

    def reset(self) -> None:
        """Forget the episodes so far. A policy without memory has nothing to forget."""
        self._memory = Memory()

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
        values = self.values(*given, memory=self._memory.state_before(observations, given[0], self.spec.timing))
        return (values.mean(0) if reduce else values).cpu().numpy()

    def action_gradient(
        self, observations: ArrayLike, actions: ArrayLike, *, state: ArrayLike | None = None
    ) -> np.ndarray:
        """The gradient of `q`, in reward units for each unit of the user's action. It has the shape of `actions`."""
        if self.spec.action.discrete:
            raise UserError("Discrete actions have no gradient. Compare the values that q gives for each choice.")
        with torch.inference_mode(False):  # which forbids gradients, even of a function
            given = self._critics_inputs(observations, actions, state)
            return (
                self.value_gradient(*given, memory=self._memory.state_before(observations, given[0], self.spec.timing))
                .cpu()
                .numpy()
            )

    def values(
        self, observation: Tensor, action: Tensor, state: Tensor | None = None, *, memory: Tensor | None = None
    ) -> Tensor:
        """`q(..., reduce=None)` on tensors, without checks. A discrete action has a last axis of size 1.

        `memory` is as `respond` takes it. Without one, the value is that at an episode's start.
        """
        algorithm, scaling, remembered = self._with_a_critic(), self.scaling, self._split(memory)
        observation = scaling.as_stored(observation)
        if "held" in remembered:
            observation = hold(observation, remembered["held"], None)[0]
        observation = scaling.observation_in(frames_with(observation, remembered, scaling))
        action = scaling.action_in(action)
        values = algorithm.agent_values(
            self.networks,
            with_agent_ids(observation) if self.spec.team else observation,
            action.flatten(-2) if self.chunk > 1 else action,
            remembered.get("hidden"),
        )
        if self.spec.team:
            state = observation.flatten(-2) if state is None else scaling.state_in(state)
            values = self.networks["mixer"](values, state).mean(-1)
        return scaling.value_out(values, algorithm.discount)

    def value_gradient(
        self, observation: Tensor, action: Tensor, state: Tensor | None = None, *, memory: Tensor | None = None
    ) -> Tensor:
        """`action_gradient` on tensors, without checks. Rows are independent, so one pass serves them all."""
        return torch.func.grad(lambda own: self.values(observation, own, state, memory=memory).mean(0).sum())(action)

    def _split(self, memory: Tensor | None) -> State:
        """The first entry is the algorithm's own, whether or not it has declared that width."""
        if memory is None:
            return {}
        widths = [self.state_sizes.get(name, 0) for name in STATE[1:]]
        parts = memory.split([memory.shape[-1] - sum(widths), *widths], -1)
        return {name: part for name, part in zip(STATE, parts, strict=True) if part.shape[-1]}

    def _remember_actions(self, applied: Any) -> None:
        """In place of the policy's own last ones. At an episode's start there are none."""
        actions, entries = self.scaling.read_actions(applied, 1), self._memory.entries
        if (last := self._split(entries.get("state")).get("last_action")) is None:
            return
        if actions.numel() != last.numel():
            rows = amount(last[..., 0].numel(), "system")
            raise UserError(f"applied must have a row for each system of the step before, which had {rows}.")
        if hasattr(applied, "columns") and (places := places_among(applied.index, self._memory.systems)) is not None:
            if (places < 0).any():
                raise UserError("The index of applied names other systems than the step before had. Pass those.")
            actions = actions[places]
        entries["state"] = self.with_applied(entries["state"], actions.reshape(last.shape).to(last))

    def _recall(self, rows: Any, observation: Tensor, flags: bool) -> Tensor | None:
        """The state of the systems that those `rows` come from. They have been read as `observation`.

        If the caller `flags` unfamiliar steps, a value that a gap has left empty is flagged, and not refused.
        """
        memory, shape = self._memory, tuple(observation.shape[:-1])
        memory.follow(systems := systems_of(rows))
        if (before := memory.rows_other_than(shape)) is not None:
            if "state" in memory.entries and self.state_sizes.keys() != {"held"}:
                raise UserError(
                    f"This policy remembers observations of shape {(*before, self.observation_size)}, and "
                    f"these have {tuple(observation.shape)}. Call reset() whenever new episodes begin."
                )
            memory.entries = {}  # they are other systems, for which no value is held yet
        timing = self.spec.timing if self.memory_size or flags else None
        if timing and (time := time_of(rows, timing, shape)) is not None:
            memory.restart_after_gaps(time, timing.longest_step)
            memory.entries["time"] = time
        else:
            memory.entries.pop("time", None)
        memory.systems, state = systems, memory.entries.get("state")
        if self.spec.observation.holds and not (flags and state is not None):
            held, size = self._split(state).get("held"), self.spec.observation.size
            unknown = True if held is None else held.chunk(2, -1)[1][..., :size] == 0
            if (empty := observation[..., :size].isnan() & unknown).any():
                raise UserError(
                    f"The observation {self.spec.observation.columns[empty.nonzero()[0, -1]]} is empty, and has had no "
                    "value since the last reset or gap that could be held. Pass a value in the first step."
                )
        return state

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
        observation, action, *states = self._on_device(*given)
        action = action.unflatten(-1, (self.chunk, -1)) if self.chunk > 1 else action
        return [observation, action, *(each[..., 0, :] for each in states)]

    def _on_device(self, *vectors: Tensor) -> list[Tensor]:
        return inputs.same_rows(*(vector.to(self.scaling.action_low.device) for vector in vectors))
