"""Playing a chunk of actions step by step, with no branch on a row's state, so that rows may be out of step."""

import torch
from torch import Tensor


def next_in_chunk(planned: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
    """The action to take, and the memory for the next step: the rest of the chunk, and how long that is.

    A row takes up its newly `planned` chunk [..., steps, size] only if nothing is left. Zeros start an episode.

    >>> action, memory = next_in_chunk(torch.tensor([[1.0], [2.0]]), None)
    >>> action, next_in_chunk(torch.tensor([[8.0], [9.0]]), memory)[0]
    (tensor([1.]), tensor([2.]))
    """
    steps, size = planned.shape[-2:]
    queue = torch.cat([planned.flatten(-2), torch.full_like(planned[..., 0, :1], steps)], -1)
    if memory is not None:
        queue = torch.where(memory[..., -1:] > 0, memory, queue)
    return queue[..., :size], torch.cat([queue[..., :-1].roll(-size, -1), queue[..., -1:] - 1], -1)
