"""What a policy would have done at a log's steps. It sees the actions that were really taken before each."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fql_trainer.data.dataset import Dataset
from fql_trainer.policy.acting import State
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.supervisor import within_max_change
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.windows import SINGLE_STEPS

#: A policy is called on at most this many rows, and this many numbers.
ROWS_AT_ONCE, NUMBERS_AT_ONCE = 4096, 2**22


@torch.no_grad()
def proposals(policy: Policy, dataset: Dataset, numbers: np.ndarray) -> np.ndarray:
    """For those transitions, shaped as the logged actions are. Of a chunk, it is the first action."""
    replay, generator = Replay(dataset, policy.scaling, policy.device), torch.Generator(policy.device).manual_seed(0)
    follows, logged = continues(dataset, numbers), dataset[numbers].actions
    chosen, last = (torch.from_numpy(values).to(policy.device) for values in (numbers, ~np.roll(follows, -1)))
    actions, hidden = torch.zeros(logged.shape, device=policy.device), None
    for places, continued in groups(last, rows_at_once(policy), by_time_step=policy.hidden_size > 0):
        batch, rows = (
            replay.read_raw(chosen[places], SINGLE_STEPS, policy.spec.history),
            (len(places), *policy.spec.team),
        )
        noise = torch.randn((*rows, policy.noise_size), generator=generator, device=policy.device)
        state: State = {} if hidden is None or continued is None else {"hidden": hidden[continued]}
        planned, state = policy.plan(batch["observation"], noise, state, batch.get("action_mask", None))
        actions[places], hidden = planned.reshape(*rows, policy.chunk, -1)[..., 0, :].float(), state.get("hidden")
    known = (np.ones_like(logged).T * follows).T
    applied = torch.tensor(np.concatenate([np.roll(logged, 1, 0), known], -1), dtype=torch.float32)
    return within_max_change(actions.cpu(), applied, policy.spec).numpy()


def continues(dataset: Dataset, numbers: np.ndarray) -> np.ndarray:
    """For each of those transitions, whether it is the step after the one that is listed before it."""
    return np.append(False, (np.diff(numbers) == 1) & ~dataset.last[dataset.index[numbers[:-1]]])


def rows_at_once(policy: Policy) -> int:
    return max(1, min(ROWS_AT_ONCE, NUMBERS_AT_ONCE // max(1, policy.observation_size)))


def groups(last: Tensor, at_once: int, by_time_step: bool) -> Iterator[tuple[Tensor, Tensor | None]]:
    """The numbers of all transitions, in groups that a policy is called on.

    A recurrent policy gets them `by_time_step`: every episode's first transition, then every second one, and so on.
    Each such group comes with a mask that says which episodes of the group before it go on.
    """
    if not by_time_step:
        yield from ((part, None) for part in torch.arange(len(last), device=last.device).split(at_once))
        return
    numbers, continued = last.roll(1).nonzero()[:, 0], None
    while len(numbers):
        yield numbers, continued
        continued = ~last[numbers]
        numbers = numbers[continued] + 1
