"""From stored rows to a batch in the networks' units, under TorchRL's keys.

A replay buffer stores these entries for each row, in the user's units:

- `current`: the `observation` before the action, and perhaps a team's `state`, an `action_mask`, and the number of
  the cameras' `frame`.
- `next`: the same after the action, as far as the following row does not tell.
- `action`, `reward` and `terminated`.
- `has_next_row`: whether the following row is what came after this one.
- `episode_end`: whether no transition continues this one. `window_end` is also set at every termination.
"""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from fql_trainer.data.cameras import FRAME
from fql_trainer.preprocessing.parts import VECTOR, next_history
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.replay.frames import Frames
from fql_trainer.replay.history import find_history, history_at
from fql_trainer.replay.rows import picked
from fql_trainer.replay.windows import BatchSpec, Windows, find_windows, within_the_episode
from fql_trainer.specs import TaskSpec

#: The FQL authors keep the data's actions this far inside the box.
ACTION_LIMIT = 1 - 1e-5


def gather(
    rows: TensorDict, index: Tensor, numbers: Tensor, spec: BatchSpec, task: TaskSpec, frames: Frames
) -> TensorDict:
    """The transitions of those `numbers`, still in the user's units. `index` gives the row of each transition.

    An action is [..., chunk, size]. Under `next` stand the window's rewards [..., window], which are not discounted
    here because stacked runs may differ in γ. The next action means nothing where `done` is set. An observation
    consists of `Parts`.
    """
    windows = find_windows(rows, index, numbers.to(index.device), spec)

    def following(key: str) -> Tensor:
        if key in rows["next"]:
            return picked(rows["next", key], windows.last)
        return picked(rows["current", key], windows.successor)

    others = [key for key in ("state", "action_mask") if key in rows["current"]]
    current: dict[str, Any] = {key: picked(rows["current", key], windows.first) for key in others}
    after: dict[str, Any] = {key: following(key) for key in others}
    current["observation"] = history = history_at(rows, windows.first, task, frames)
    after["observation"] = {VECTOR: following("observation"), **(frames.at(following(FRAME)) if frames.cameras else {})}
    if task.history:
        history = history if spec.window == 1 else history_at(rows, windows.last, task, frames)
        after["observation"] = next_history(history, picked(rows["action"], windows.last), after["observation"], task)
    for step, actions in ((current, windows.actions), (after, windows.next_actions)):
        if actions is not None:
            actions = within_the_episode(rows, actions) if task.relative else actions
            step["action"] = picked(rows["action"], actions).movedim(numbers.ndim, -2)
    batch = TensorDict(current | {"next": after | _outcomes(rows, windows, task)}, numbers.shape)
    return batch.set("steps_to_next_obs", windows.inside.sum(-1)) if spec.window > 1 else batch


def rows_read(
    rows: TensorDict, index: Tensor, numbers: Tensor, spec: BatchSpec, task: TaskSpec
) -> tuple[Tensor, Tensor]:
    """The rows whose `current` entries `gather` reads, and those whose `next` ones it reads."""
    windows = find_windows(rows, index, numbers.to(index.device), spec)
    read = [find_history(rows, ends, task.history.steps)[0].flatten() for ends in (windows.first, windows.last)]
    return torch.cat([*read, windows.successor.flatten()]), windows.last.flatten()


def _outcomes(rows: TensorDict, windows: Windows, task: TaskSpec) -> dict[str, Tensor]:
    shape = windows.first.shape

    def for_each_agent(values: Tensor) -> Tensor:
        """From [..., window], with or without an agent axis after it, to [..., agents, window]."""
        values = values.reshape(*shape, -1, *values.shape[len(shape) + 1 :] or [1])
        return values.mT.expand(*shape, task.agents, -1) if task.team else values[..., 0]

    inside = for_each_agent(windows.inside)
    return {
        "reward": for_each_agent(picked(rows["reward"], windows.steps)),
        "inside": inside,
        "terminated": (for_each_agent(picked(rows["terminated"], windows.steps)) & inside).any(-1, keepdim=True),
        "done": for_each_agent(windows.done[..., None]),
    }


def preprocess(raw: TensorDict, preprocessor: Preprocessor) -> TensorDict:
    """What a loss reads. A chunk's actions are joined, and the rewards beyond a window's end are zeros."""
    after = dict(raw["next"].items())
    after["reward"] = preprocessor.reward_in(after["reward"]) * after.pop("inside")
    current = _step(dict(raw.exclude("next", "steps_to_next_obs").items()), preprocessor)
    batch = TensorDict(current | {"next": _step(after, preprocessor)}, raw.shape)
    return batch.update(raw.select("steps_to_next_obs", strict=False))


def _step(values: dict[str, Any], preprocessor: Preprocessor) -> dict[str, Any]:
    """A team's entries go under `agents`, as TorchRL has them."""
    task, state = preprocessor.spec, values.pop("state", None)
    values["observation"] = preprocessor.observation_in(observation := values["observation"])
    if "action" in values:
        action = preprocessor.chunk_in(values["action"], observation).flatten(-2)
        values["action"] = action if task.action.discrete else action.clamp_(-ACTION_LIMIT, ACTION_LIMIT)
    if not task.team:
        return values
    return {"agents": values} | ({} if state is None else {"state": preprocessor.state_in(state)})
