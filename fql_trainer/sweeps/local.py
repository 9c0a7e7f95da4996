"""Running a sweep's stacks on this machine: one after another on a device, and the devices side by side."""

import dataclasses
import gc
import logging
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Sequence

import torch

from fql_trainer.support.device import is_out_of_memory
from fql_trainer.support.errors import Interrupted, NoMemoryError, UnfinishedError, UserError
from fql_trainer.support.signals import STOP_SIGNALS, Signals, die_with
from fql_trainer.sweeps.plan import Planned, describe
from fql_trainer.training.console import logging_to_console
from fql_trainer.training.launch import train_stack

log = logging.getLogger(__name__)


def run_here(stacks: Sequence[Planned]) -> None:
    log.info(describe([stack.jobs for stack in stacks], [stack.device for stack in stacks]))
    queues = defaultdict(list)
    for number, stack in enumerate(stacks, 1):
        queues[stack.device].append((number, stack))
    if len(queues) == 1 or not all(job.portable for stack in stacks for job in stack.jobs):
        _in_turn(list(enumerate(stacks, 1)))
    else:
        _side_by_side(list(queues.values()))


def _in_turn(queue: Sequence[tuple[int, Planned]], bar: bool = True) -> None:
    for number, stack in queue:
        log.info("\nStack %d", number)
        try:
            train_stack(stack.jobs, stack.device, stack.task, bar)
        except NoMemoryError as error:  # the other stacks may be smaller
            log.error("Stack %d failed. %s", number, error)
        except (UserError, UnfinishedError):
            raise
        except Exception as error:  # out of memory, say: the other stacks may still succeed
            if stack.jobs[0].given.callbacks and not is_out_of_memory(error):
                raise  # it may be a callback's own error, which its author wants to catch
            log.exception("Stack %d failed. If memory ran out, lower sweep.stack.", number)
        gc.collect()  # reference cycles would keep this stack's data on the device beside the next one's
        torch.cuda.empty_cache()  # or the memory that torch has cached would count as taken


def _side_by_side(queues: Sequence[Sequence[tuple[int, Planned]]]) -> None:
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    unloaded = [[(number, dataclasses.replace(stack, task=None)) for number, stack in queue] for queue in queues]
    refusals = context.SimpleQueue()
    workers = [context.Process(target=_work, args=(queue, refusals, os.getpid())) for queue in unloaded]
    with Signals() as signals, signals.deferred():
        try:
            for worker in workers:
                worker.start()
            while not signals.received and (alive := [worker for worker in workers if worker.is_alive()]):
                alive[0].join(0.2)
            for pid in [worker.pid for worker in workers if worker.pid and worker.is_alive()]:
                os.kill(pid, STOP_SIGNALS[-1])  # not SIGTERM, which a scheduler may have sent it once already
            for worker in workers:
                worker.join()
        finally:
            for worker in workers:
                if worker.is_alive():
                    worker.kill()
    for worker, queue in zip(workers, queues, strict=True):
        if worker.exitcode:
            log.error(f"The process for {queue[0][1].device} ended early, with the exit code {worker.exitcode}.")
    if not refusals.empty():
        raise UserError(refusals.get())


def _work(queue: Sequence[tuple[int, Planned]], refusals: "multiprocessing.SimpleQueue[str]", parent: int) -> None:
    die_with(parent)
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # Ctrl-C arrives once, through the parent: a second signal would cut the checkpoint short
    with logging_to_console():
        try:
            _in_turn(queue, bar=False)
        except UserError as error:
            refusals.put(str(error))
        except UnfinishedError as error:
            log.error(str(error))
        except Interrupted:
            pass
