"""Machines whose GPU does not fit the build of torch, and asking a GPU without taking its memory."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import torch

from fql_trainer.cli.main import main
from fql_trainer.support.device import pick_devices
from fql_trainer.sweeps import sweep
from tests.helpers import ROOT, TINY, save, summary

#: The kernels in torch's builds for CUDA 13 and for CUDA 12.6.
KERNELS = {"13.0": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120", "12.6": "sm_50 sm_60 sm_70 sm_75 sm_80 sm_90"}
CAPABILITIES = {"GTX 1080": (6, 1), "V100": (7, 0), "A100": (8, 0), "RTX 4090": (8, 9), "RTX 5090": (12, 0)}


def machine(patch, build, driver, *gpus):
    """What torch and NVML say there."""
    starts = build is not None and int(driver) >= (580 if build == "13.0" else 525)
    answers = {"is_available": lambda: starts, "device_count": lambda: len(gpus)}
    answers |= {"get_arch_list": lambda: KERNELS[build].split(), "get_device_name": gpus.__getitem__}
    answers |= {"get_device_capability": lambda index: CAPABILITIES[gpus[index]]}
    answers |= {"get_device_properties": lambda index: SimpleNamespace(name=gpus[index], uuid=index)}
    seen = SimpleNamespace(cuda=SimpleNamespace(**answers), version=SimpleNamespace(cuda=build))
    patch.setattr("fql_trainer.support.gpus.torch", seen)
    patch.setattr(pynvml, "nvmlInit", lambda: None)
    patch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: f"{driver}.104.05")
    patch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(gpus))
    patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("build", "driver", "gpu", "words"),
    [
        ("13.0", 535, "A100", ["needs NVIDIA's driver 580 or newer, and the machine has 535.104.05", "cu126"]),
        ("12.6", 470, "V100", ["driver 525 or newer", "Update the driver"]),
        ("13.0", 580, "V100", ["no kernels for the V100, whose compute capability is 7.0", "scripts/setup", "cu126"]),
        ("13.0", 580, "GTX 1080", ["no kernels for the GTX 1080", "cu126"]),
        ("12.6", 580, "RTX 5090", ["no kernels for the RTX 5090", "scripts/setup"]),
        (None, 580, "A100", ["this build of torch has no CUDA", "scripts/setup"]),
    ],
)
def test_a_gpu_that_cannot_be_used_is_named_with_the_remedy(build, driver, gpu, words, monkeypatch, capsys):
    machine(monkeypatch, build, driver, gpu)
    common = [*TINY, save(), "algo=bc", "trainer.steps=1"]
    for device, code, start in (("auto", 0, "WARNING: The GPU cannot be used"), ("cuda", 2, "Error: device=cuda")):
        assert main([*common, f"device={device}", f"hydra.run.dir={device}"]) == code
        (line,) = (line for line in capsys.readouterr().err.splitlines() if line.startswith(start))
        assert [word for word in words if word not in line] == []
    assert summary("auto")["device"] == "cpu"


def test_only_gpus_that_work_are_used_and_hidden_ones_are_no_fault(monkeypatch, caplog):
    machine(monkeypatch, "13.0", 580, "GTX 1080", "RTX 4090", "RTX 5090")
    assert list(map(str, pick_devices("auto"))) == ["cuda:1", "cuda:2"]
    machine(monkeypatch, "12.6", 535, "GTX 1080")
    assert list(map(str, pick_devices("auto"))) == ["cuda:0"]
    machine(monkeypatch, "13.0", 535, "A100")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (list(map(str, pick_devices("auto"))), caplog.text) == (["cpu"], "")


def test_planning_a_sweep_takes_nothing_of_any_gpu(monkeypatch):
    machine(monkeypatch, "13.0", 580, "A100", "A100")
    free, planned = {"GPU-0": 0, "GPU-1": 80 * 10**9}, []
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: uuid)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda handle: SimpleNamespace(free=free[handle]))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: pytest.fail("this makes a CUDA context"))
    monkeypatch.setattr(sweep, "run_here", planned.extend)
    main(["-m", *TINY, save(), "device=auto", "seed=0,1"])
    assert [(len(stack.jobs), str(stack.device)) for stack in planned] == [(2, "cuda:1")]


@pytest.mark.parametrize(
    ("gpus", "wanted"),
    [
        ("580.65.06, 9.0", "torch==={version} jax[cuda13]"),
        ("535.104.05, 8.0", "torch==={version}+cu126 jax[cuda12]"),
        ("580.65.06, 7.0", "torch==={version}+cu126 jax[cuda12]"),
        ("580.65.06, 8.6\n580.65.06, 6.1", "torch==={version}+cu126 jax[cuda12]"),
        ("580.65.06, 6.1\n580.65.06, 12.0", "torch==={version} jax[cuda13]"),
        ("570.86.10, 12.0", ""),
        ("470.57.02, 7.0", ""),
    ],
)
def test_setup_picks_a_build_that_fits_the_driver_and_the_gpu(gpus, wanted, tmp_path):
    for name in ("scripts/setup", "constraints.txt", "pyproject.toml"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, name)
    Path(".venv/bin").mkdir(parents=True)
    for name, script in {
        "pip": "",
        "python": 'echo "$@"',
        "uname": "echo Linux",
        "nvidia-smi": f"echo '{gpus}'",
    }.items():
        Path(".venv/bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path(".venv/bin", name).chmod(0o755)
    path = {"PATH": f"{tmp_path}/.venv/bin:/usr/bin:/bin"}
    result = subprocess.run(["scripts/setup", "benchmark"], env=path, capture_output=True, text=True, check=True)
    version = next(line for line in Path("constraints.txt").read_text().split() if line.startswith("torch=="))[7:]
    assert [word for word in result.stdout.split() if word.startswith(("torch", "jax"))] == wanted.format(
        version=version
    ).split()
    assert ("Update NVIDIA's driver" in result.stderr) == (not wanted)
