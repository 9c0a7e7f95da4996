"""A batch as an algorithm's maths sees it: fixed names, checked shapes, and masked rows made harmless."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fql_trainer.preprocessing.parts import Observation
from fql_trainer.support.errors import UserError


@dataclass(frozen=True)
class Noise:
    """One random input of a loss.

    Args:
        sample: A function with the signature of `torch.randn`.
        width: Numbers per row; by default, as many as an action has.
        copies: How many such draws lie side by side in a row.

    Example:
        >>> Noise(torch.rand, width=1).draw(action=torch.zeros(5, 2)).shape
        torch.Size([5, 1])
    """

    sample: Callable[..., Tensor] = torch.randn
    width: int | None = None
    copies: int = 1

    def draw(self, action: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Noise for each row of `action`."""
        shape = (*action.shape[:-1], self.copies * (self.width or action.shape[-1]))
        dtype = action.dtype if action.is_floating_point() else None
        return self.sample(shape, generator=generator, dtype=dtype, device=action.device)


class Batch:
    """What `Loss.terms` gets: the loss's `inputs` as attributes, and its `noise` by name.

    Vectors are [*rows, width], and flags are [*rows]. `reward` is a window [*rows, n] whose first
    `steps` entries count; `Loss.td_target` discounts it.

    Args:
        rows: The batch's shape.
        mask: Which rows count, or None for all.
        weight: A sample weight for each row, or None.

    Example:
        >>> batch = Batch([3], mask=torch.tensor([True, True, False]), weight=None)
        >>> batch.mean(torch.tensor([1.0, 3.0, torch.nan]))
        tensor(2.)
    """

    observation: Observation
    action: Tensor
    next_observation: Observation
    next_action: Tensor
    reward: Tensor
    terminated: Tensor
    done: Tensor
    steps: Tensor | None = None
    #: How many consecutive actions are joined in `action`. Only the first `steps` of them lie within the episode.
    chunk: int = 1
    action_mask: Tensor | None = None
    next_action_mask: Tensor | None = None
    #: A team's global state, which has no agent axis.
    state: Tensor | None = None
    next_state: Tensor | None = None

    def __init__(self, rows: Sequence[int], mask: Tensor | None, weight: Tensor | None) -> None:
        self.rows = tuple(rows)
        self.mask = mask
        self.weight = None if weight is None else self.masked(per_row(weight, rows, "sample weight"))
        self.noise: dict[str, Tensor] = {}

    def masked(self, value: Tensor) -> Tensor:
        """`value` with zeros in the masked rows.

        Inputs pass through this too: masking only the loss would leave 0 × NaN in the gradient.
        """
        if self.mask is None:
            return value
        return torch.where(_from_left(self.mask, value.ndim), value, torch.zeros_like(value))

    def if_whole(self, value: Tensor) -> Tensor:
        """One number per row, with zeros where the episode's end cuts the row's chunk short."""
        return value if self.chunk == 1 or self.steps is None else value * (self.steps == self.chunk)

    def require_per_row(self, value: Tensor, name: str, leading: int = 0) -> None:
        """A stray last axis would broadcast [B] against [B, 1] to [B, B], and give a wrong loss with no error."""
        if value.shape[leading:] != self.rows or value.ndim != leading + len(self.rows):
            wanted = ", ".join((["critics"] if leading else []) + [*map(str, self.rows)])
            raise UserError(
                f"{name} has shape {list(value.shape)}, but must be [{wanted}]. "
                "A critic returns [critics, *batch] and a value network [*batch], with no last axis of size 1."
            )

    def mean(self, value: Tensor) -> Tensor:
        """The weighted mean of one number per row, over the rows that count."""
        weight = self.masked(torch.ones_like(value)) if self.weight is None else self.weight
        return (self.masked(value) * weight).sum() / weight.sum().clamp_min(torch.finfo(value.dtype).tiny)

    def max(self, value: Tensor) -> Tensor:
        """The largest of one number per row, over the rows that count."""
        return (value if self.mask is None else torch.where(self.mask, value, value.amin())).amax()

    def min(self, value: Tensor) -> Tensor:
        return -self.max(-value)

    def reduce(self, loss: Tensor, reduction: str) -> Tensor:
        """TorchRL's reductions of a per-row loss."""
        if reduction == "mean":
            return self.mean(loss)
        loss = self.masked(loss if self.weight is None else loss * self.weight)
        return loss.sum() if reduction == "sum" else loss


def per_row(value: Tensor, rows: Sequence[int], name: str) -> Tensor:
    """One number for each row, from [*rows], TorchRL's [*rows, 1], or leading axes alone (one per trajectory)."""
    given = tuple(value.shape)
    while value.ndim > len(rows) and value.shape[-1] == 1:
        value = value.squeeze(-1)
    if value.ndim > len(rows) or any(size not in (1, row) for size, row in zip(value.shape, rows, strict=False)):
        raise ValueError(f"The {name} has shape {given}, but there must be one for each row of {tuple(rows)}.")
    return _from_left(value, len(rows)).expand(*rows)


def _from_left(value: Tensor, ndim: int) -> Tensor:
    return value.reshape(*value.shape, *[1] * (ndim - value.ndim))
