"""For `trainer.init_from`: taking in actions beyond the earlier run's bounds, such as a person's corrections."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.learner.objective import Tensors, network_of
from fql_trainer.preprocessing.offsets import Offsets
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.specs import ActionSpec, TaskSpec

log = logging.getLogger(__name__)

#: The share of its new range that stands in for the old one, if an action used to be constant.
OF_A_CONSTANT = 0.1
Bounds = tuple[Tensor, Tensor]


def with_wider_bounds(weights: Tensors, old: Preprocessor, fitted: Preprocessor, agent: Agent) -> Preprocessor:
    """A preprocessor whose bounds hold the `fitted` ones too. `weights` gain what keeps their networks' actions."""
    action = old.spec.action
    if action.discrete:
        return old
    is_continuous = torch.tensor([at not in action.levels for at in range(action.size)])
    if ((fitted.action_low < old.action_low) | (fitted.action_high > old.action_high))[~is_continuous].any():
        log.warning("This data's actions have levels that the earlier run's lacked. They are clipped to its levels.")

    def joined(first: Bounds, second: Bounds) -> Bounds:
        low, high = torch.minimum(first[0], second[0]), torch.maximum(first[1], second[1])
        return torch.where(is_continuous, low, first[0]), torch.where(is_continuous, high, first[1])

    bounds, planned = joined(_bounds(old), _bounds(fitted)), joined(_planned(old), _planned(fitted))
    if all(map(torch.equal, (*bounds, *planned), (*_bounds(old), *_planned(old)))):
        return old
    log.info("The action bounds are widened. The networks start as they were, but the old bounds no longer clip.")
    wider = ActionSpec.continuous(bounds[0].numpy(), bounds[1].numpy(), action.keys, action.levels)
    spec = replace(old.spec, action=wider, widened=True)
    new = Preprocessor(spec, old.encoder, Offsets(spec, *planned) if old.offsets else None)
    kept = {name: value for name, value in old.named_buffers(recurse=False) if not name.startswith("action_")}
    new.load_state_dict(kept, strict=False)
    if new.past_actions is not None:
        (scale, shift), (factor, term) = _change(_bounds(old), bounds, spec), new.past_actions
        new.past_actions = torch.stack([factor / scale, term - factor * shift / scale])

    scale, shift = (each.expand(agent.algorithm.chunk, -1).flatten() for each in _change(_planned(old), planned, spec))
    taken_over = {network_of(name) for name in weights if ".encoder." not in name}
    for name, unchanged in agent.networks(new.network_spec, seed=0).state_dict().items():
        if ".widening." in name and network_of(name) in taken_over:
            weights[name] = scale * weights.get(name, unchanged) + (shift if name.endswith("shift") else 0)
    return new


def _bounds(preprocessor: Preprocessor) -> Bounds:
    return preprocessor.action_low, preprocessor.action_high


def _planned(preprocessor: Preprocessor) -> Bounds:
    """What the networks' −1 and 1 stand for."""
    offsets = preprocessor.offsets
    return _bounds(preprocessor) if offsets is None else (offsets.low, offsets.high)


def _change(old: Bounds, new: Bounds, spec: TaskSpec) -> tuple[Tensor, Tensor]:
    """The scale and the shift from a network's action within the `old` bounds to the same within the `new` ones."""
    before, after = old[1] - old[0], new[1] - new[0]
    scale = torch.where(before == after, 1, torch.where(before > 0, before / after, OF_A_CONSTANT))
    shift = torch.where(before == after, 0, (old[0] + old[1] - new[0] - new[1]) / after)
    levels = spec.action.levels  # the networks have a number for each value of those without an order
    widths = [
        len(levels[at].values) if at in levels and not levels[at].ordered else 1 for at in range(before.shape[-1])
    ]
    return scale.repeat_interleave(torch.tensor(widths), -1), shift.repeat_interleave(torch.tensor(widths), -1)
