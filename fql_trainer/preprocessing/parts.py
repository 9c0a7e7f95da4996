"""An observation as named tensors, and the history of the last few."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from fql_trainer.specs import TaskSpec

#: `VECTOR`, and each camera's frame under its key in `ObservationSpec.cameras`. Every part is [*rows, width].
#: In a history it is [*rows, steps, width], oldest first, and there may be `ACTION` and `HAS_ACTION` too.
Parts = Mapping[str, Tensor]
#: All that is no image; the action that led to an observation; and a 1 if there was such an action.
VECTOR, ACTION, HAS_ACTION = "vector", "action", "has_action"
#: What a network is called with. It is one tensor, unless the network has an image encoder, which takes `Parts`.
Observation: TypeAlias = Any


def for_each_part(function: Callable[[Tensor], Tensor], observation: Observation) -> Observation:
    if isinstance(observation, Tensor):
        return function(observation)
    if hasattr(observation, "apply"):  # a batch's observation is a TensorDict, and stays one
        return observation.apply(function)
    return {name: function(part) for name, part in observation.items()}


def any_part(observation: Observation) -> Tensor:
    """For the rows and the device, which all parts share."""
    return observation if isinstance(observation, Tensor) else next(iter(observation.values()))


def first_history(observation: Parts, task: TaskSpec) -> Parts:
    """At an episode's start, the observation fills every place. A task without a history has just the observation."""
    if not task.history:
        return observation
    if task.history.actions:
        vector = observation[VECTOR]
        widths = {ACTION: task.action.stored_size, HAS_ACTION: 1}
        observation = {**observation, **{name: vector.new_zeros(*vector.shape[:-1], n) for name, n in widths.items()}}
    return {name: torch.stack([part] * task.history.steps, -2) for name, part in observation.items()}


def next_history(history: Parts, action: Tensor | None, observation: Parts, task: TaskSpec) -> Parts:
    """The history once that `action` has led to that `observation`.

    >>> from fql_trainer.specs import History
    >>> task = TaskSpec.flat(1, 1).with_history(History(3))
    >>> history = first_history({"vector": torch.tensor([1.0])}, task)
    >>> next_history(history, None, {"vector": torch.tensor([2.0])}, task)["vector"].tolist()
    [[1.0], [1.0], [2.0]]
    """
    if not task.history:
        return observation
    if task.history.actions:
        assert action is not None
        action = action.to(history[ACTION].dtype)
        observation = {**observation, ACTION: action, HAS_ACTION: torch.ones_like(action[..., :1])}
    return {name: torch.cat([history[name][..., 1:, :], part[..., None, :]], -2) for name, part in observation.items()}
