"""How large a request may be. `docs/configuration.md` states these limits to users."""

import math
import os
from pathlib import Path

import psutil

MOST_JOBS = 10_000
MOST_EVALUATION_EPISODES = 100_000
#: How many `record` makes where no preset says otherwise.
RECORDED_EPISODES = 100
MOST_RECORDED_EPISODES = 10_000_000
MOST_CANDIDATES = 100_000
MOST_FITS = 1_000
MOST_HISTORY = 1_000
#: Of a resized frame, in pixels.
LARGEST_SIDE = 2_048
#: The networks get an input for each value of a category.
MOST_CATEGORIES = 10_000
#: The update is unrolled over the Euler steps.
MOST_FLOW_STEPS = 10_000
#: Squares of larger numbers overflow float32, and every loss squares something.
LARGEST = 1e18

CGROUPS = Path("/sys/fs/cgroup")


def free_host_memory() -> int:
    """In bytes. A `ulimit`, a container or a Slurm job may allow less than the machine has."""
    process, rooms = psutil.Process(), [psutil.virtual_memory().available]
    if psutil.LINUX:
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                rooms.append(limit - taken)
        rooms += [limit - used.rss + used.shared for limit in _cgroup_limits()]  # mapped files can be dropped
    return max(0, int(min(rooms)))


def usable_cores() -> int:
    """A container or a Slurm job may allow fewer than the machine has."""
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroups("cpu"):
        words = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():  # the time that it may use in each period
            cores.append(math.ceil(int(words[0]) / int(words[1])))
    return min(cores)


def _cgroup_limits() -> list[int]:
    files = (folder / name for folder in _cgroups("memory") for name in ("memory.max", "memory.limit_in_bytes"))
    return [int(word) for file in files for word in _read(file) if word.isdecimal()]


def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's group and of those above it, in version 2 or 1 of Linux's control groups."""
    folders = []
    for line in _read(Path("/proc/self/cgroup"), "\n"):
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            folder = CGROUPS / controllers / group.lstrip("/")
            folders += [folder, *folder.parents]
    return folders


def _read(file: Path, separator: str | None = None) -> list[str]:
    try:
        return file.read_text().strip().split(separator)
    except OSError:
        return []
