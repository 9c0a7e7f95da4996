"""The session behind `act` and `decide`, which checks the user's rows and tells which system each belongs to."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fql_trainer.policy.acting import State, hold, with_last_action
from fql_trainer.policy.session import Session
from fql_trainer.policy.systems import places_among, seconds_of, systems_of
from fql_trainer.preprocessing import cells, inputs
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount

if TYPE_CHECKING:
    import pandas as pd

    from fql_trainer.policy.policy import Policy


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

    def act(
        self, rows: Any, seed: int | None = None, noise: Any = None, mask: ArrayLike | None = None, **options: Any
    ) -> Tensor:
        return self._act(rows, False, seed, noise, mask, **options)[1]

    def decide(self, rows: Any, applied: Any, **options: Any) -> "pd.DataFrame":
        import pandas as pd

        policy, spec = self.policy, self.policy.spec
        if spec.team:
            raise UserError("decide takes a row for each system, but this policy steers a team. Use act.")

        def as_frame(given: Any) -> Any:
            is_records = isinstance(given, list) and all(isinstance(row, dict) for row in given)
            return pd.DataFrame(given) if is_records else given

        if applied is not None:
            self._remember_actions(as_frame(applied))
        rows, measured = as_frame(rows), policy.scaling.coverage is not None
        observation, action = self._act(rows, measured, **options)
        actions = action.cpu().numpy().reshape(-1, *[] if spec.action.discrete else [spec.action.size])
        decisions = pd.DataFrame(cells.action_cells(actions, spec.action), systems_of(rows))
        flags: Any = pd.array([None] * len(actions), "boolean")
        if measured:
            # Without a memory or a time, nothing says that two calls are consecutive steps.
            if not spec.observation.holds and (self.state or "time" in self._notes):
                self._notes["held"] = hold(observation, self._notes.get("held"), policy.scaling.ranges)[1]
            flags = policy.unfamiliar(observation, action, self.state | self._notes).cpu().numpy().reshape(-1)
        decisions.insert(decisions.shape[1], "unfamiliar", flags, allow_duplicates=True)
        return decisions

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
        **options: Any,
    ) -> tuple[Tensor, Tensor]:
        """The observations as they were read, and the actions. `flags` says whether unfamiliar steps are flagged."""
        policy = self.policy
        inputs.require_guidance(options.get("candidates"), options.get("guidance", 0.0))
        width, observation = (
            policy.noise_size_for(options.get("candidates")),
            policy.scaling.read_observations(rows, task),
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
        self._recall(rows, observation, flags)
        earlier, self.options = self.state, options
        with torch.inference_mode(False):  # which forbids gradients, even of a function
            action = self.advance(observation.clone(), noise.clone(), masks[0] if masks else None)
        if self.state:
            self._earlier, self._notes["observation"] = earlier, observation
        return observation, action

    def _recall(self, rows: Any, observation: Tensor, flags: bool) -> None:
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
        if flags or self.policy.state_sizes:
            self._restart_after_gaps(rows, shape)
        else:
            self._notes.pop("time", None)
        self._systems = systems_of(rows)
        if spec.holds and not (flags and self.state):
            unknown = self.state["held"].chunk(2, -1)[1] == 0 if self.state else True
            if (empty := observation[..., : spec.size].isnan() & unknown).any():
                raise UserError(
                    f"The observation {spec.columns[empty.nonzero()[0, -1]]} is empty, and has had no value since "
                    "the last reset or gap that could be held. Pass a value in the first step."
                )

    def _remember_actions(self, applied: Any) -> None:
        """In place of the policy's own last ones. At an episode's start there are none."""
        actions = self.policy.scaling.read_actions(applied, 1)
        if (last := self.state.get("last_action")) is None:
            return
        if actions.numel() != last.numel():
            rows = amount(last[..., 0].numel(), "system")
            raise UserError(f"applied must have a row for each system of the step before, which had {rows}.")
        if (places := places_among(systems_of(applied), self._systems)) is not None:
            if (places < 0).any():
                raise UserError("The index of applied names other systems than the step before had. Pass those.")
            actions = actions[places]
        self.state = with_last_action(self.state, actions.reshape(last.shape).to(last))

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
            self._change(lambda value: torch.where(gap.to(value.device), 0, value))
        self._notes["time"] = torch.cat([seconds, torch.ones_like(seconds)], -1)

    def _change(self, function: Callable[[Tensor], Tensor]) -> None:
        self.state, self._earlier, self._notes = (
            {name: function(value) for name, value in tensors.items()}
            for tensors in (self.state, self._earlier, self._notes)
        )
