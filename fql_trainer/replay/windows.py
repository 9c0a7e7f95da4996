"""What a batch holds beyond single transitions, and in which stored rows that lies."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from tensordict import TensorDict
from torch import Tensor

from fql_trainer.replay.rows import picked


@dataclass(frozen=True)
class BatchSpec:
    """What an algorithm needs in each row of a batch.

    Args:
        window: The n of n-step targets. A row has the rewards of up to that many steps, and what the last one led to.
        chunk: How many consecutive actions are joined into the row's action.
        next_action: Whether a row has the action, or the chunk, that follows its window.
        sequence_shape: `(length,)` if each row is a sequence of consecutive transitions, for a recurrent network.
    """

    window: int = 1
    chunk: int = 1
    next_action: bool = False
    sequence_shape: tuple[int, ...] = ()


SINGLE_STEPS = BatchSpec()


class Windows(NamedTuple):
    """The numbers of the stored rows that make up each transition of a batch."""

    first: Tensor
    #: [..., window]. Only those that are `inside` count.
    steps: Tensor
    inside: Tensor
    #: The last one that is inside.
    last: Tensor
    #: The row whose `current` entries are what `last` led to, unless `last` has those under `next`.
    successor: Tensor
    #: [..., chunk].
    actions: Tensor
    next_actions: Tensor | None
    #: Whether nothing follows the window. With next actions, also whether their chunk is cut short.
    done: Tensor


def find_windows(rows: TensorDict, index: Tensor, numbers: Tensor, spec: BatchSpec) -> Windows:
    """For the transitions of those `numbers`. `index` gives the row of each transition.

    A window never reaches past an episode's end. A chunk of actions does, and the loss masks it. With chunks, a window
    runs on past a termination that does not end its episode, as the authors of Q-chunking have it.
    """

    def from_each(starts: Tensor, length: int, count: int) -> Tensor:
        return (starts[..., None] + torch.arange(length, device=starts.device)).clamp(max=count - 1)

    def is_end(key: str, row_numbers: Tensor) -> Tensor:
        # Online, the newest episode is still under way.
        return picked(rows[key], row_numbers) | (row_numbers == len(rows) - 1)

    first = picked(index, numbers)
    steps = from_each(first, spec.window, len(rows))
    ends = is_end("episode_end" if spec.chunk > 1 else "window_end", steps).long()
    inside = ends.cumsum(-1) == ends  # no end lies before this step
    last = first + inside.sum(-1) - 1
    done, next_actions = is_end("episode_end", last), None
    if spec.next_action:
        next_actions = from_each(torch.where(done, last, last + 1), spec.chunk, len(rows))
        done = done | is_end("episode_end", next_actions[..., :-1]).any(-1)
    successor = last + picked(rows["has_next_row"], last)
    actions = picked(index, from_each(numbers, spec.chunk, len(index)))
    return Windows(first, steps, inside, last, successor, actions, next_actions, done)


def within_the_episode(rows: TensorDict, chunks: Tensor) -> Tensor:
    """Chunks that repeat their episode's last row. An offset to the next episode's target would be out of all range."""
    ends = picked(rows["episode_end"], chunks).long()
    return chunks.gather(-1, (ends.cumsum(-1) == ends).cumsum(-1) - 1)
