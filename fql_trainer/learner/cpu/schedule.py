"""Which instructions can run side by side, and in what pieces.

Most of an update treats each row of the batch by itself: the forward pass, and the backward pass through the inputs.
Such instructions form a *chain*. A thread takes a piece of the rows through the whole chain, while they stay in its
cache. An instruction that needs all rows, such as a weight's gradient, begins the next *stage*, and is divided along
another axis. So threads wait for one another only a few times in an update.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fql_trainer.learner.cpu.instructions import Instruction
from fql_trainer.learner.cpu.views import Buffer, View

#: A shorter axis is not divided, and a piece of a product has at least this many rows.
FEWEST_ROWS = 16
#: In CPU cycles. A cheaper piece is not worth handing to another thread.
CHEAPEST_PIECE = 20_000
#: In bytes. A larger piece leaves the cache between two instructions, and smaller ones read the weights too often.
LARGEST_RESULT = 512 * 1024
#: Each piece reads all the weights. With fewer rows, as ten critics would get, that costs more than the cache saves.
ROWS_TO_REPAY_WEIGHTS = 64


@dataclass(eq=False)
class Chain:
    """Instructions that run in their order, each with the axis along which it is divided, if it is."""

    stage: int
    #: Whether it runs once for a group of runs, and not for each of its members.
    shared: bool
    axes: dict[Instruction, int | None] = field(default_factory=dict)

    @property
    def units(self) -> int:
        """Into how many equal parts every instruction can be divided."""
        return math.gcd(*(1 if axis is None else each.operands[0].shape[axis] for each, axis in self.axes.items()))

    @property
    def cost(self) -> float:
        return sum(instruction.cost for instruction in self.axes)


def chains_of(instructions: Sequence[Instruction], shared_inputs: Collection[int]) -> list[Chain]:
    """Each instruction goes into the earliest stage that it can."""
    shared = _shared(instructions, shared_inputs)
    chain_of: dict[Instruction, Chain] = {}
    #: For each buffer, the instructions that have used it, whether they wrote to it, and how they divide it.
    uses: dict[Buffer, list[tuple[Instruction, bool, int | None]]] = defaultdict(list)
    for instruction in instructions:
        conflicts = [
            (view, chain_of[other], period)
            for place, view in enumerate(instruction.operands)
            for other, wrote, period in uses.get(view.buffer, ())
            if wrote or place < instruction.results
        ]
        stage = max((chain.stage for _, chain, _ in conflicts), default=0)
        latest = [conflict for conflict in conflicts if conflict[1].stage == stage]
        axes, is_shared = _axes_to_divide(instruction), instruction in shared
        aligned = [
            axis
            for axis in axes
            if all(
                c.shared == is_shared and period is not None and period == _period(view, axis)
                for view, c, period in latest
            )
        ]
        axis = (aligned or axes)[0]
        joined = {chain: None for _, chain, _ in latest} if aligned else {}
        chain = max(joined, key=lambda chain: len(chain.axes), default=Chain(stage + (not aligned), is_shared))
        for other in joined.keys() - {chain}:
            chain.axes |= other.axes
            chain_of |= dict.fromkeys(other.axes, chain)
        chain.axes[instruction], chain_of[instruction] = axis, chain
        for place, view in enumerate(instruction.operands):
            uses[view.buffer].append((instruction, place < instruction.results, _period(view, axis)))
    order = {instruction: number for number, instruction in enumerate(instructions)}
    chains = list(dict.fromkeys(chain_of.values()))
    for chain in chains:
        chain.axes = {instruction: chain.axes[instruction] for instruction in sorted(chain.axes, key=order.__getitem__)}
    return chains


def _shared(instructions: Sequence[Instruction], shared_inputs: Collection[int]) -> set[Instruction]:
    """Those whose results are the same for all members of a group.

    The step of a shared network counts among them even where it reads a member's setting, which then is the first's.
    """
    private = {view.buffer for each in instructions for view in each.operands if view.buffer.input is not None}
    private = {buffer for buffer in private if buffer.input not in shared_inputs}
    known = -1
    while known < len(private):  # a write in place may reach a buffer that an earlier instruction has read
        known = len(private)
        for each in instructions:
            if any(view.buffer in private for view in each.operands):
                private.update(view.buffer for view in each.operands[: each.results] if view.buffer.input is None)
    return {each for each in instructions if not any(view.buffer in private for view in each.operands[: each.results])}


def _axes_to_divide(instruction: Instruction) -> list[int | None]:
    """The best first. That is the longest, but not the one along which a kernel's vectors lie."""
    shape = instruction.operands[0].shape
    fewest = FEWEST_ROWS if instruction.axes else 2
    axes = [axis for axis in range(instruction.free) if shape[axis] >= fewest]
    return [*sorted(axes, key=lambda axis: (axis == len(shape) - 1, -shape[axis]))] or [None]


def _period(view: View, axis: int | None) -> int | None:
    """In bytes: a p such that the first tenth of `axis` touches only the first tenth of each p bytes, and so on.

    So two instructions whose views of a buffer have the same period divide it alike. It is 0 for an instruction that
    is not divided, and None if there is no such p.
    """
    if axis is None:
        return 0
    if not (period := view.shape[axis] * view.strides[axis]):
        return None
    others = (each for each in range(len(view.shape)) if each != axis and view.strides[each] % period)
    reach = view.offset % period + sum((view.shape[each] - 1) * view.strides[each] for each in others)
    return period * view.dtype.itemsize if reach < view.strides[axis] else None


def piece_count(chain: Chain, stage_cost: float, threads: int) -> int:
    """Enough for the cache, and for that many threads to end the stage at about the same time."""
    divided = [(each, axis) for each, axis in chain.axes.items() if axis is not None]
    largest = max((_bytes_of_result(each) for each, _ in divided), default=0)
    rows = [each.operands[0].shape[axis] for each, axis in divided if each.is_product]
    for_the_cache = largest / LARGEST_RESULT
    if rows and all(isinstance(each.kernel, str) for each in chain.axes):  # it has no convolution's large results
        for_the_cache = min(for_the_cache, min(rows) / ROWS_TO_REPAY_WEIGHTS)
    for_threads = min(chain.cost / CHEAPEST_PIECE, 2 * threads * chain.cost / stage_cost) if threads > 1 else 1
    wanted = max(1, round(for_the_cache), round(for_threads))
    return min(2 ** math.ceil(math.log2(wanted)), chain.units, *(count // FEWEST_ROWS for count in rows))


def _bytes_of_result(instruction: Instruction) -> int:
    view = instruction.operands[0]
    return view.dtype.itemsize * math.prod(
        size for size, stride in zip(view.shape, view.strides, strict=True) if stride
    )
