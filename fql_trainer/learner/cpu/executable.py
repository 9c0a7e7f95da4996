"""Traced graphs, ready to run on the CPU's cores for every run of a stack."""

import math
import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent import futures

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from fql_trainer.learner.cpu.callbacks import Callbacks
from fql_trainer.learner.cpu.instructions import Instruction
from fql_trainer.learner.cpu.library import library
from fql_trainer.learner.cpu.lowering import Lowering
from fql_trainer.learner.cpu.schedule import chains_of
from fql_trainer.learner.cpu.tables import GROUP, LINE, MEMBER, THREAD, Plan

#: In CPU cycles: the least work for each thread that shares a group's step, and for each that is woken.
WORTH_SHARING, WORTH_WAKING = 300_000, 600_000
#: A `Queue` of `threads.c`, in integers.
QUEUE = 24
_SETTING_THREADS = threading.Lock()


class Executable:
    """Runs graphs that return nothing, and change their inputs in place. All graphs take the same inputs.

    A graph is that of one run. Every run goes through the same instructions, so its results depend neither on the
    other runs nor on the number of threads.

    Args:
        graphs: As `tracing.trace` gives them.
        inputs: For each run, tensors with the layouts that were traced. They must never move.
        threads: The most that may work at once.
        members: This many neighbouring runs form a group.
        shared: The positions of the inputs that are the same within a group. What derives from them alone is computed
            once.
        per_step: By position, the bytes by which an input moves on at each step.
        bfloat16: The products and convolutions that round their operands.

    Attributes:
        unknown: The names of the operations that have no kernel, and so are left to torch.
    """

    def __init__(
        self,
        graphs: Sequence[GraphModule],
        inputs: Sequence[Sequence[Tensor]],
        threads: int = 1,
        members: int = 1,
        shared: Collection[int] = (),
        per_step: Mapping[int, int] | None = None,
        bfloat16: Collection[Node] = (),
    ) -> None:
        self._library, self._callbacks, self._groups = library(), Callbacks(), len(inputs) // members
        lowered = [Lowering(graph, self._library, bfloat16) for graph in graphs]
        self.unknown = sorted({name for each in lowered for name in each.unknown})
        # Threads share a group only once every group has been taken.
        sharers = math.ceil(threads / (self._groups % threads or threads))
        self._plans = [
            Plan(chains_of(each.writer.instructions, shared), members, sharers, per_step or {}, self._address_of)
            for each in lowered
        ]
        self._cost = max(plan.cost for plan in self._plans)
        most_workers = max(1, int(self._cost // WORTH_SHARING))
        self._threads = min(threads, self._groups * most_workers)
        one_thread = _keep_torch_on_this_thread if self._callbacks else None
        self._helpers = futures.ThreadPoolExecutor(self._threads, initializer=one_thread)

        private, group, member = (max(plan.bytes[base] for plan in self._plans) for base in (THREAD, GROUP, MEMBER))
        self._memory = [
            _aligned(size)
            for thread in range(self._threads)
            for size in (private, *((group, members * member) if thread < self._groups else (0, 0)))
        ]
        self._inputs, self._queues = inputs, _aligned(8 * QUEUE * self._groups)
        self._addresses = [
            np.array([[tensor.data_ptr() for tensor in run] for run in inputs], np.int64),
            np.array([memory.ctypes.data for memory in self._memory], np.int64),
        ]
        tables = [table.ctypes.data for table in self._addresses]
        sizes = [self._groups, members, len(inputs[0]), most_workers]
        self._job = np.array([0, 0, 0, *sizes, *tables, member, self._queues.ctypes.data], np.int64)

    def run(self, graphs: Sequence[int] = (0,), first_step: int = 0) -> None:
        """Makes a step with each of those graphs, by number."""
        plans = np.array([self._plans[number].address for number in graphs], np.int64)
        self._job[:3], self._queues[:] = (plans.ctypes.data, len(plans), first_step), 0
        job, work = self._job.ctypes.data, self._library.work
        threads = min(self._threads, max(1, int(len(plans) * self._groups * self._cost // WORTH_WAKING)))
        # This thread makes no call back into Python, in which Ctrl-C could be lost.
        first_helper = 0 if self._callbacks else 1
        helping = []
        try:
            for thread in range(first_helper, threads):
                helping.append(self._helpers.submit(work, job, thread))
            if first_helper:
                work(job, 0)
            for helper in helping:
                helper.result()
        except BaseException:
            if first_helper:
                work(job, 0)  # or the helpers might wait for it forever; it returns at once if the job is done
            self._helpers.shutdown()  # they still use the memory
            raise
        self._callbacks.raise_any()

    def _address_of(self, instruction: Instruction) -> int:
        if isinstance(instruction.kernel, str):
            return self._library.address(instruction.kernel)
        return self._callbacks.address(instruction.kernel, instruction.operands)


def _keep_torch_on_this_thread() -> None:
    """Torch's results depend on its number of threads, and the helpers already fill the cores."""
    with _SETTING_THREADS, futures.ThreadPoolExecutor(1) as other:
        default = torch.get_num_threads()
        torch.set_num_threads(1)
        other.submit(torch.set_num_threads, default)  # or every thread that the program starts later would get 1 too


def _aligned(size: int) -> np.ndarray:
    memory = np.zeros(size + LINE, np.uint8)
    return memory[-memory.ctypes.data % LINE :][:size]
