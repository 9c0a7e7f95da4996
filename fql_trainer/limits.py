"""How large a request may be. `docs/configuration.md` states these limits to users."""

import contextlib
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


def _cgroup_limits() -> list[int]:
    """Of this process's group and those above it, in version 2 or version 1 of Linux's control groups."""
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            own, name = (
                CGROUPS / controller / group.lstrip("/"),
                "memory.limit_in_bytes" if controller else "memory.max",
            )
            for file in (folder / name for folder in (own, *own.parents) if controller in ("", "memory")):
                if file.exists() and (text := file.read_text().strip()).isdecimal():
                    limits.append(int(text))
    return limits
