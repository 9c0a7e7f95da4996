"""Choosing the device, and asking what it is and how much memory it has."""

import contextlib
import logging
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import torch

from fql_trainer.support import gpus
from fql_trainer.support.errors import UserError
from fql_trainer.support.limits import free_host_memory

log = logging.getLogger(__name__)

FLOPS_FOR_ONE_THREAD = 2e8


def pick_device(name: str) -> torch.device:
    """`auto` and `cuda` stand for the first GPU that works."""
    return pick_devices(name)[0]


def pick_devices(name: str) -> list[torch.device]:
    """`auto` and `cuda` stand for every GPU that works."""
    if name != "auto" and torch.device(name).type == "cpu":
        return [torch.device(name)]
    count, index = gpus.count(), None if name == "auto" else torch.device(name).index
    wanted = [number for number in range(count) if index in (None, number)]
    faults = {number: gpus.why_unusable(number) for number in wanted}
    if usable := [torch.device("cuda", number) for number in wanted if not faults[number]]:
        return usable
    cause = next(iter(faults.values()), None) if count else gpus.why_none_is_seen()
    if name == "auto":
        if cause:
            log.warning(f"The GPU cannot be used, so this runs on the CPU: {cause}")
        return [torch.device("cpu")]
    if not cause:
        seen = (
            "this build of torch has no CUDA"
            if torch.version.cuda is None
            else f"torch sees {count} GPU(s), counted from cuda:0"
        )
        cause = f"{seen}. Use device=auto or device=cpu."
    raise UserError(f"device={name} is not available: {cause}")


def model_of(device: torch.device) -> str:
    """The model of the GPU or the CPU, and torch's version."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    cpu = re.search(r"model name\s*: (.*)", info.read_text()) if (info := Path("/proc/cpuinfo")).exists() else None
    name = f"{cpu[1] if cpu else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{name}, torch {torch.__version__}"


def free_memory(device: torch.device) -> int:
    """Of a device that this process will use. Asking a GPU takes half a gigabyte of it, until the process ends."""
    if device.type != "cuda":
        return free_host_memory()
    try:
        return torch.cuda.mem_get_info(device)[0]
    except RuntimeError:  # the device is too full even to be asked
        return 0


def free_memory_from_outside(device: torch.device) -> int:
    """Of a device that another process may use. It asks the driver, which takes nothing of a GPU."""
    free = gpus.free_memory(device.index) if device.type == "cuda" else None
    return free_memory(device) if free is None else free


def is_out_of_memory(error: BaseException | None) -> bool:
    """CUDA's libraries and torch's CPU allocator raise a plain `RuntimeError`, and Inductor wraps what it catches."""
    if error is None:
        return False
    said = re.search("out of memory|ALLOC_FAILED|can't allocate memory", str(error))
    kind = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return bool(said or kind) or is_out_of_memory(error.__cause__ or error.__context__)


@contextlib.contextmanager
def threads_for(flops: float) -> Iterator[None]:
    """One thread for torch beside a small update: sharing out its operations takes longer than they do."""
    before = torch.get_num_threads()
    if flops < FLOPS_FOR_ONE_THREAD:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
