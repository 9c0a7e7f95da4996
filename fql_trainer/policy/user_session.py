"""The session behind `act` and `decide`, which checks the user's rows and tells which system each belongs to."""

import copy
import logging
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fql_trainer.policy.acting import State, hold, with_last_action
from fql_trainer.policy.session import Session
from fql_trainer.policy.supervisor import REASONS, Reason, is_fallback
from fql_trainer.policy.systems import places_among, seconds_of, systems_of
from fql_trainer.preprocessing import cells, inputs
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount

if TYPE_CHECKING:
    import pandas as pd

    from fql_trainer.policy.policy import Policy

log = logging.getLogger(__name__)


class UserSession(Session):
    """Beside the state, it keeps `_notes` with a row for each system. A row of zeros is an episode's start.

    | Note | Holds |
    |---|---|
    | `observation` | The last observation, for a policy that remembers anything. `_earlier` is the state before it. |
    | `time` | The time of that observation in seconds, followed by a 1, if the rows had a time. |
    | `held` | For a policy that holds no values, what `decide` needs to notice a sensor that has stuck. |
    """

    def __init__(self, policy: "Policy") -> None:
        super().__init__([policy])
        self._earlier: State = {}
        self._notes: dict[str, Tensor] = {}
        #: The index of the last data frame, which names the rows.
        self._systems: Any = None
        #: The actions from before the first step, until that is taken.
        self._first_applied: Any = None
        self._has_warned = False

    def act(
        self, rows: Any, seed: int | None = None, noise: Any = None, mask: ArrayLike | None = None, **options: Any
    ) -> Tensor:
        return self._act(rows, False, seed, noise, mask, **options)[1]

    def act_chunk(self, rows: Any, **options: Any) -> tuple[Tensor, Tensor]:
        """The observations as they were read, and the actions [..., steps, size] until the policy must see another."""
        policy = self.policy
        if policy.steps_ahead > 1:
            self.state.pop("queue", None)
        observation, action = self._act(rows, False, **options)
        actions = action[..., None, None] if policy.spec.action.discrete else action[..., None, :]
        if policy.steps_ahead > 1:
            rest = self.state.pop("queue")[..., :-1].unflatten(-1, (policy.chunk, -1))
            actions = torch.cat([actions, rest[..., : policy.steps_ahead - 1, :]], -2)
        return observation, actions

    def decide(self, rows: Any, applied: Any, fallback: Any, **options: Any) -> "pd.DataFrame":
        import pandas as pd

        policy, spec = self.policy, self.policy.spec
        if spec.team:
            raise UserError("decide takes a row for each system, but this policy steers a team. Use act.")

        def as_frame(given: Any) -> Any:
            is_records = isinstance(given, list) and all(isinstance(row, dict) for row in given)
            return pd.DataFrame(given) if is_records else given

        rows, measured = as_frame(rows), policy.scaling.coverage is not None
        if applied is not None:
            self._remember_actions(as_frame(applied))
        if fallback is not None:
            rows = _without_infinity(rows)
            fallback = self._actions_for(systems_of(rows), as_frame(fallback), "fallback")
        observation, action = self._act(rows, measured, fallback=fallback, **options)
        actions = action.cpu().numpy().reshape(-1, *[] if spec.action.discrete else [spec.action.size])
        decisions = pd.DataFrame(cells.action_cells(actions, spec.action), systems_of(rows))
        columns: dict[str, Any] = {"unfamiliar": pd.array([None] * len(actions), "boolean")}
        if fallback is not None:
            reasons = self.reasons.cpu().reshape(-1)
            if measured:
                columns["unfamiliar"] = np.isin(reasons, [Reason.INVALID_SENSOR, Reason.UNFAMILIAR])
            columns["source"] = np.where(is_fallback(reasons), "fallback", "policy")
            columns["reason"] = np.take(REASONS, reasons)
            self._warn_of_clipping(fallback, is_fallback(reasons))
        elif measured:
            # Without a memory or a time, nothing says that two calls are consecutive steps.
            if not spec.observation.holds and (self.state or "time" in self._notes):
                self._notes["held"] = hold(observation, self._notes.get("held"), policy.scaling.ranges)[1]
            flags = policy.unfamiliar(observation, action, self.state | self._notes)
            columns["unfamiliar"] = flags.cpu().numpy().reshape(-1)
        for name, values in columns.items():
            decisions.insert(decisions.shape[1], name, values, allow_duplicates=True)
        return decisions

    def _warn_of_clipping(self, fallback: Tensor, is_taken: Tensor) -> None:
        """Once. A fallback is needed where the log ends, and the bounds may be no more than the logged range."""
        low, high = self.policy.scaling.action_low, self.policy.scaling.action_high
        is_outside = ((fallback < low) | (fallback > high)).any(-1).cpu().reshape(-1)
        if not self._has_warned and (is_outside & is_taken).any():
            self._has_warned = True
            log.warning(
                f"The fallback is clipped to the policy's bounds, {low.tolist()} to {high.tolist()}. If your "
                "controller must go further, train with dataset.action_low and dataset.action_high."
            )

    def state_before(self, rows: Any, observation: Tensor) -> State:
        """The state for `rows` that were last acted on, or are to come. They have been read as `observation`."""
        if not self.state:
            return {}
        shape, moved = tuple(observation.shape[:-1]), copy.copy(self)
        moved._follow(systems_of(rows))
        if moved._shape() == shape:
            moved._restart_after_gaps(rows, shape)
        if moved._notes["observation"][..., 0].numel() == 1:
            moved._change(torch.flatten)
        elif (known := moved._shape() or ()) != shape[len(shape) - len(known) :]:
            raise UserError(
                f"This policy remembers {known[0]:,} systems, and values a row for each with its own history. Pass "
                "that many rows, or call reset() first to value them as the first steps of episodes."
            )
        again = torch.isclose(observation, moved._notes["observation"], 0, 0, equal_nan=True).all(-1, keepdim=True)
        return {name: torch.where(again, moved._earlier.get(name, 0), value) for name, value in moved.state.items()}

    def _act(
        self,
        rows: Any,
        flags: bool,
        seed: int | None = None,
        noise: Any = None,
        mask: Any = None,
        task: Any = None,
        fallback: Tensor | None = None,
        **options: Any,
    ) -> tuple[Tensor, Tensor]:
        """The observations as they were read, and the actions. `flags` says whether unfamiliar steps are flagged."""
        policy = self.policy
        inputs.require_guidance(options.get("candidates"), options.get("guidance", 0.0))
        width, observation = (
            policy.noise_size_for(options.get("candidates")),
            policy.scaling.read_observations(rows, task, tolerant=fallback is not None),
        )
        if noise is None:
            noise = np.random.default_rng(seed).standard_normal((*observation.shape[:-1], width))
        elif seed is not None:
            raise UserError("Both seed and noise are given, and each would fix the noise. Pass one of them.")
        given = [observation, inputs.checked(noise, "noise", (width,))]
        if mask is not None:
            if not policy.spec.action.discrete:
                raise UserError("A mask says which choices are legal, but these actions are continuous. Leave it out.")
            given.append(inputs.checked(mask, "masks", (policy.action_size,)) != 0)
        observation, noise, *masks = inputs.same_rows(*(values.to(policy.device) for values in given))
        if fallback is not None:
            if fallback[..., 0].numel() not in (1, count := observation[..., 0].numel()):
                raise UserError(f"fallback must have a row for each of the {amount(count, 'system')}.")
            fallback = fallback.reshape(-1, fallback.shape[-1]).expand(count, -1).reshape(*observation.shape[:-1], -1)
        self._recall(rows, observation, flags, supervised=fallback is not None)
        earlier, self.options = self.state, options
        with torch.inference_mode(False):  # which forbids gradients, even of a function
            action = self.advance(observation.clone(), noise.clone(), masks[0] if masks else None, fallback)
        if self.state:
            self._earlier, self._notes["observation"] = earlier, observation
        return observation, action

    def _recall(self, rows: Any, observation: Tensor, flags: bool, supervised: bool) -> None:
        """Takes up the systems that those `rows` come from. With `flags`, a value that a gap left empty is allowed."""
        spec, shape = self.policy.spec.observation, tuple(observation.shape[:-1])
        self._follow(systems_of(rows))
        if (before := self._shape()) not in (None, shape):
            if self.state.keys() - {"held"}:
                raise UserError(
                    f"This policy remembers observations of shape {(*before, spec.raw_size)}, and "
                    f"these have {tuple(observation.shape)}. Call reset() whenever new episodes begin."
                )
            self.state, self._earlier, self._notes = {}, {}, {}  # they are other systems, with no value held yet
        if self._first_applied is not None:
            self._start_from(self._actions_for(systems_of(rows), self._first_applied, "applied"), shape)
        if flags or supervised or self.policy.state_sizes:
            self._restart_after_gaps(rows, shape)
        else:
            self._notes.pop("time", None)
        self._systems = systems_of(rows)
        if spec.holds and not supervised and not (flags and "held" in self.state):
            unknown = self.state["held"].chunk(2, -1)[1] == 0 if "held" in self.state else True
            if (empty := observation[..., : spec.size].isnan() & unknown).any():
                raise UserError(
                    f"The observation {spec.columns[empty.nonzero()[0, -1]]} is empty, and has had no value since "
                    "the last reset or gap that could be held. Pass a value in the first step."
                )

    def _remember_actions(self, applied: Any) -> None:
        """In place of the policy's own last ones. At an episode's start, only `dataset.max_change` needs them."""
        actions = self._actions_for(self._systems, applied, "applied")
        if not self.state.keys() & {"last_action", "applied"}:
            self._first_applied = applied if self.policy.spec.max_change else None
            return
        shape = self._shape() or ()
        if actions[..., 0].numel() != math.prod(shape):
            rows = amount(math.prod(shape), "system")
            raise UserError(f"applied must have a row for each system of the step before, which had {rows}.")
        self.state = with_last_action(self.state, actions.reshape(*shape, -1))

    def _start_from(self, actions: Tensor, shape: tuple[int, ...]) -> None:
        self._first_applied = None
        if actions[..., 0].numel() != math.prod(shape):
            raise UserError(f"applied must have a row for each of the {amount(math.prod(shape), 'system')}.")
        actions = actions.reshape(*shape, -1)
        self.state = {**self.state, "applied": torch.cat([actions, torch.ones_like(actions)], -1)}

    def _actions_for(self, systems: Any, given: Any, name: str) -> Tensor:
        """The `given` actions, in the order of the index `systems`."""
        actions = self.policy.scaling.read_actions(given, 1).to(self.policy.device)
        if (places := places_among(systems_of(given), systems)) is None:
            return actions
        if (places < 0).any():
            raise UserError(f"The index of {name} names other systems than the rows that it belongs to. Pass those.")
        return actions[places]

    def _shape(self) -> tuple[int, ...] | None:
        """That of the rows that it remembers."""
        return next((tuple(value.shape[:-1]) for value in self._notes.values()), None)

    def _follow(self, systems: Any) -> None:
        """Puts the rows into the order of the index `systems`. A system that is new among known ones starts afresh."""
        if self._notes and (places := places_among(self._systems, systems)) is not None:
            self._change(lambda value: torch.cat([value, torch.zeros_like(value[:1])])[places])
            self._systems = systems

    def _restart_after_gaps(self, rows: Any, shape: tuple[int, ...]) -> None:
        """Forgets the systems whose time has gone back, or has moved on by more than a step did in the log."""
        timing, earlier = self.policy.spec.timing, self._notes.get("time")
        self._notes = {name: value for name, value in self._notes.items() if name != "time"}
        if timing is None or (seconds := seconds_of(rows, timing, shape)) is None:
            return
        if earlier is not None:
            before, known = earlier.chunk(2, -1)
            passed = seconds - before
            # A policy that remembers nothing may be asked about one step again and again.
            went_back = passed < 0 if self.state else passed <= 0
            gap = (known > 0) & (went_back | (passed > timing.longest_step * (1 + 1e-6)))
            applied = {name: value for name, value in self.state.items() if name == "applied"}
            self._change(lambda value: torch.where(gap.to(value.device), 0, value))
            self.state |= applied  # an actuator stays where it was
        self._notes["time"] = torch.cat([seconds, torch.ones_like(seconds)], -1)

    def _change(self, function: Callable[[Tensor], Tensor]) -> None:
        self.state, self._earlier, self._notes = (
            {name: function(value) for name, value in tensors.items()}
            for tensors in (self.state, self._earlier, self._notes)
        )


def _without_infinity(rows: Any) -> Any:
    """Beside a fallback, such a reading is only an invalid sensor."""
    if isinstance(rows, Mapping):
        return {key: _without_infinity(values) for key, values in rows.items()}
    if hasattr(rows, "iloc"):
        return rows.replace([np.inf, -np.inf], cells.INVALID)
    is_floats = isinstance(rows, float | list | np.ndarray) and np.asarray(rows).dtype.kind == "f"
    return np.where(np.isinf(rows), cells.INVALID, rows) if is_floats else rows
