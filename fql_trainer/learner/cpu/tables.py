"""A schedule as the tables of numbers that `kernels/threads.c` runs, with a place in memory for every buffer."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from fql_trainer.learner.cpu.instructions import MOST_AXES, TYPES, Instruction
from fql_trainer.learner.cpu.schedule import Chain, piece_count
from fql_trainer.learner.cpu.views import Buffer

#: What an offset counts from: nothing, or the memory of a thread, of a group of runs, or of one of its members.
ABSOLUTE, THREAD, GROUP, MEMBER, INPUTS = range(5)
#: In bytes. Buffers start at a cache line, and a few lines apart, so that they do not compete for the same ones.
LINE, GAP = 64, 5 * 64


class Plan:
    """One graph's tables.

    Args:
        chains: The schedule.
        members: The runs in a group.
        threads: How many may work on one group.
        per_step: By position, the bytes by which an input moves on at each step.
        address_of: Gives the address of an instruction's kernel.

    Attributes:
        address: That of the C struct.
        bytes: The memory that it needs, by what that belongs to.
        cost: In CPU cycles, for one step of one group.
    """

    def __init__(
        self,
        chains: Sequence[Chain],
        members: int,
        threads: int,
        per_step: Mapping[int, int],
        address_of: Callable[[Instruction], int],
    ) -> None:
        self._per_step, self._address_of = per_step, address_of
        # This also keeps the constants alive.
        self._places, self.bytes = _allocate(chains)
        self._instructions: list[list[int]] = []
        self._operands: list[list[int]] = []
        tasks: list[list[int]] = []
        self.cost = 0.0
        for stage in sorted({chain.stage for chain in chains}):
            copies = {chain: 1 if chain.shared else members for chain in chains if chain.stage == stage}
            cost, earlier = sum(chain.cost * count for chain, count in copies.items()), len(tasks)
            pieces = {chain: piece_count(chain, cost, threads) for chain in copies}
            self.cost += cost
            for chain in sorted(copies, key=lambda chain: -chain.cost / pieces[chain]):  # small ones fill the gaps
                first, units = len(self._instructions), chain.units if pieces[chain] > 1 else 1
                for instruction, axis in chain.axes.items():
                    self._add(instruction, axis if units > 1 else None, units)
                bounds = list(pairwise(units * piece // pieces[chain] for piece in range(pieces[chain] + 1)))
                for member in range(copies[chain]):
                    tasks += [[first, len(chain.axes), start, end - start, member, earlier] for start, end in bounds]
        self._tables = [np.array(rows, np.int64) for rows in (tasks, self._instructions, self._operands)]
        task_table, *others = (table.ctypes.data for table in self._tables)
        self._struct = np.array([task_table, len(tasks), *others], np.int64)
        self.address = self._struct.ctypes.data

    def _add(self, instruction: Instruction, axis: int | None, units: int) -> None:
        sizes, strides, split = _loops(instruction, axis)
        sizes[split] //= units
        padding = [0] * (MOST_AXES - len(sizes))
        head = [self._address_of(instruction), len(self._operands), len(instruction.operands)]
        self._instructions.append([*head, len(sizes) - instruction.axes, split, *sizes, *padding])
        for view, steps in zip(instruction.operands, zip(*strides, strict=True), strict=True):
            (base, offset), item = self._places[view.buffer], view.dtype.itemsize
            # A thread's own buffer holds only the piece at hand, so every piece uses the same part of it.
            per_unit = 0 if base == THREAD else sizes[split] * steps[split] * item
            place = [base, offset + view.offset * item, self._per_step.get(base - INPUTS, 0), per_unit]
            self._operands.append([*place, TYPES.index(view.dtype) if instruction.axes else 0, item, *steps, *padding])


def _loops(instruction: Instruction, divided: int | None) -> tuple[list[int], list[list[int]], int]:
    """As few axes as can be: their sizes, the operands' strides along each, and where the `divided` one is."""
    shape, free = instruction.operands[0].shape, instruction.free
    sizes: list[int] = []
    strides: list[list[int]] = []
    split = None
    for axis in range(len(shape) if instruction.axes else free):
        size, along = shape[axis], [view.strides[axis] for view in instruction.operands]
        # A product keeps even a single row, or the axis before it, whose matrices differ, would pass for the rows.
        if axis < free and size == 1 and not (instruction.is_product and axis == free - 1):
            continue
        if axis == divided:
            split = len(sizes)
        elif axis < free and sizes and strides[-1] == [stride * size for stride in along]:
            sizes[-1], strides[-1] = sizes[-1] * size, along
            continue
        sizes.append(size)
        strides.append(along)
    missing = max(0, max(1, instruction.axes) - len(sizes))
    nowhere = [0] * len(instruction.operands)
    return [1] * missing + sizes, [nowhere] * missing + strides, 0 if split is None else split + missing


def _allocate(chains: Sequence[Chain]) -> tuple[dict[Buffer, tuple[int, int]], Counter[int]]:
    """Each buffer's base and offset, and the bytes that each base needs."""
    users: dict[Buffer, set[Chain]] = defaultdict(set)
    last_use: dict[Buffer, Instruction] = {}
    for chain in chains:
        for instruction in chain.axes:
            for view in instruction.operands:
                users[view.buffer].add(chain)
                last_use[view.buffer] = instruction
    places: dict[Buffer, tuple[int, int]] = {}
    sizes: Counter[int] = Counter()
    for chain in sorted(chains, key=lambda chain: chain.stage):
        # What only this chain uses lies in the thread's memory, where the last place to be freed is still in the cache.
        freed: dict[int, list[int]] = defaultdict(list)
        top = 0
        for instruction in chain.axes:
            buffers = dict.fromkeys(view.buffer for view in instruction.operands)
            for buffer in buffers:
                if buffer not in places:
                    room = buffer.bytes + -buffer.bytes % LINE + GAP
                    if buffer.input is not None:
                        places[buffer] = INPUTS + buffer.input, 0
                    elif buffer.address is not None:
                        places[buffer] = ABSOLUTE, buffer.address
                    elif len(users[buffer]) > 1:
                        base = GROUP if chain.shared else MEMBER
                        places[buffer] = base, sizes[base]
                        sizes[base] += room
                    elif freed[buffer.bytes]:
                        places[buffer] = THREAD, freed[buffer.bytes].pop()
                    else:
                        places[buffer], top = (THREAD, top), top + room
            for buffer in buffers:
                if places[buffer][0] == THREAD and last_use[buffer] is instruction:
                    freed[buffer.bytes].append(places[buffer][1])
        sizes[THREAD] = max(sizes[THREAD], top)
    return places, sizes
