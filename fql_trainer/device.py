"""Choosing the device, and asking what it is and how much memory it has."""

import logging
import platform
import re
import shutil
from pathlib import Path

import torch

from fql_trainer.errors import UserError
from fql_trainer.limits import free_host_memory

log = logging.getLogger(__name__)


def pick_device(name: str) -> torch.device:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cpu_build = torch.version.cuda is None
    if name == "auto" and cpu_build and shutil.which("nvidia-smi"):
        log.warning("This machine has NVIDIA's driver, but torch is a CPU build. scripts/setup installs a CUDA one.")
    device = torch.device(name if name != "auto" else "cuda" if count else "cpu")
    if device.type == "cpu":
        return device
    if (device.index or 0) >= count:
        cause = "this build of torch has no CUDA" if cpu_build else f"torch sees {count} GPU(s), counted from cuda:0"
        raise UserError(f"device={name} is not available: {cause}. Use device=auto or device=cpu.")
    return torch.device("cuda", device.index or 0)


def model_of(device: torch.device) -> str:
    """The model of the GPU or the CPU, and torch's version."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    cpu = re.search(r"model name\s*: (.*)", info.read_text()) if (info := Path("/proc/cpuinfo")).exists() else None
    name = f"{cpu[1] if cpu else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{name}, torch {torch.__version__}"


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return free_host_memory()
    try:
        return torch.cuda.mem_get_info(device)[0]
    except RuntimeError:  # the device is too full even to be asked
        return 0
