"""What NVIDIA's driver says of the GPUs, and whether this build of torch can use them. Asking takes no GPU memory."""

import os
import re
import warnings

import pynvml
import torch

#: By CUDA's major version, the oldest driver that runs it.
OLDEST_DRIVER = {12: 525, 13: 580}
REMEDY = "In a checkout, scripts/setup installs a build of torch that fits."
OTHER_BUILD = f"{REMEDY} Otherwise install the build for CUDA 12.6 (cu126) of torch 2.14 or older."


def count() -> int:
    with warnings.catch_warnings(action="ignore"):  # `why_none_is_seen` says it better
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def why_none_is_seen() -> str | None:
    """The cause and the remedy. It is None if the machine has no GPU, or the user has hidden them."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    try:
        pynvml.nvmlInit()
        driver, present = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlDeviceGetCount()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return None
    except pynvml.NVMLError as error:
        return f"NVIDIA's driver does not answer ({error}). After an update of the driver, restart the machine."
    if not present:
        return None
    if torch.version.cuda is None:
        return f"this build of torch has no CUDA. {REMEDY}"
    version, needed = int(driver.split(".")[0]), OLDEST_DRIVER.get(int(torch.version.cuda.split(".")[0]), 0)
    if version >= needed:
        return (
            f"torch cannot start CUDA with the driver {driver}. Check CUDA_VISIBLE_DEVICES, and what nvidia-smi says."
        )
    cause = f"this build of torch needs NVIDIA's driver {needed} or newer, and the machine has {driver}."
    return f"{cause} Update the driver." + (f" Or keep it. {OTHER_BUILD}" if version >= OLDEST_DRIVER[12] else "")


def why_unusable(index: int) -> str | None:
    """The cause and the remedy, if this build of torch has no kernels for that GPU."""
    with warnings.catch_warnings(action="ignore"):
        major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code runs on later GPUs of its own generation, and the driver can compile PTX for any later one.
    for kind, built_major, built_minor in built:
        if (int(built_major), int(built_minor)) <= (major, minor) and (kind == "compute" or int(built_major) == major):
            return None
    if not built:  # as on AMD's GPUs
        return None
    gpu = f"the {torch.cuda.get_device_name(index)}, whose compute capability is {major}.{minor}"
    return f"this build of torch has no kernels for {gpu}. {OTHER_BUILD if major < 8 else REMEDY}"


def free_memory(index: int) -> int | None:
    """In bytes. It is None where the driver cannot tell, as for one part of a GPU that MIG divides."""
    properties = torch.cuda.get_device_properties(index)
    if "MIG" in properties.name:
        return None
    try:
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{properties.uuid}")).free)
    except pynvml.NVMLError:
        return None
