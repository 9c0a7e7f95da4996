"""The CPU's back end through the command: its threads, its compiler and its cache."""

import ctypes
import os
import platform
import re
import shutil
import threading
from pathlib import Path

import pytest
import torch

from fql_trainer.algorithms.bc import BCLoss
from fql_trainer.cli.main import main
from fql_trainer.learner.cpu import library
from fql_trainer.policy.archive import read_archive
from fql_trainer.support import limits
from tests.cameras import save_watched
from tests.helpers import PENDULUM, TINY, assert_same_state, job, learner, save, summary

WIDE = ["model.hidden=[48,48]", "trainer.batch_size=100", "algo.flow_steps=2", "trainer.steps=5"]


@pytest.fixture
def cores(monkeypatch):
    """Sets the number of cores, and has them share even a small update."""
    for name in ("executable.WORTH_SHARING", "executable.WORTH_WAKING", "schedule.CHEAPEST_PIECE"):
        monkeypatch.setattr(f"fql_trainer.learner.cpu.{name}", 1)

    def use(count):
        monkeypatch.setattr("fql_trainer.learner.program.usable_cores", lambda: count)
        torch.set_num_threads(count)

    return use


def checkpoint(run):
    return read_archive(max(Path(run).glob("checkpoints/*")))[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("swept", "last", "more"),
    [
        ("seed=0,1,2", "seed=2", "algo.max_grad_norm=0.5 trainer.precision=bfloat16"),
        ("seed=0,1 algo.alpha=1,2", "seed=1 algo.alpha=2", "algo.normalize_q_loss=true"),
        ("seed=0,1", "seed=1", "model/encoder=impala model.encoder.channels=[4] model.encoder.features=8 env=none"),
    ],
)
def test_a_run_is_the_same_to_the_bit_alone_and_stacked_on_any_number_of_threads(swept, last, more, cores):
    common = [*TINY, *(save_watched() if "encoder" in more else [save()]), *WIDE, *more.split()]
    common = [word for word in common if not word.startswith("env.")]
    assert main([*common, *last.split(), "hydra.run.dir=alone"]) == 0
    for count in (2, 7):
        cores(count)
        assert main(["-m", *common, *swept.split(), f"hydra.sweep.dir=on_{count}"]) == 0
        torch.testing.assert_close(
            checkpoint(max(Path(f"on_{count}").glob("[0-9]"))), checkpoint("alone"), atol=0, rtol=0
        )


@pytest.mark.parametrize("runs", [1, 9])
def test_every_core_gets_work(runs, cores, monkeypatch):
    loaded, threads = library.library(), set()
    work, together = loaded.work, threading.Barrier(4, timeout=60)

    def watched(job, thread):
        threads.add(threading.get_ident())
        together.wait()
        work(job, thread)

    monkeypatch.setattr(loaded, "work", watched)
    cores(4)
    assert learner(*(job("algo=bc", f"seed={seed}") for seed in range(runs))).finite() == [True] * runs
    assert len(threads) == 4


@pytest.mark.parametrize("files", [{"cpu.max": "150000 100000"}, {"cpu.cfs_quota_us": "2", "cpu.cfs_period_us": "1"}])
def test_a_containers_share_of_the_cores_is_kept(files, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.setattr(limits, "_cgroups", lambda controller: [tmp_path])
    Path("cpu.max").write_text("max 100000\n")
    assert limits.usable_cores() == 64
    Path("cpu.max").unlink()
    for name, text in files.items():
        Path(name).write_text(f"{text}\n")
    assert limits.usable_cores() == 2


def test_an_operation_without_a_kernel_is_named_and_trains_as_in_torch(monkeypatch, capsys):
    terms = BCLoss.terms
    monkeypatch.setattr(
        BCLoss, "terms", lambda *given: {"loss_actor": terms(*given)["loss_actor"].sort().values.cummax(0).values}
    )
    for folder, debug in (("run", False), ("plain", True)):
        assert main([*TINY, save(), "algo=bc", f"trainer.debug={debug}", f"hydra.run.dir={folder}"]) == 0
    assert len(re.findall(r"has no kernel for .*cummax.*sort, and calls torch", capsys.readouterr().err)) == 1
    assert summary("run")["acceleration"]["compile"]
    assert_same_state(checkpoint("run"), checkpoint("plain"))


@pytest.mark.fallback
@pytest.mark.parametrize(
    ("compiler", "cause"), [("no-such-cc", "cannot be run"), ("cc --no-such-flag", "failed .*such-flag")]
)
def test_without_a_compiler_it_says_why_and_trains_and_a_resume_tries_again(compiler, cause, monkeypatch, capsys):
    common = [*TINY, *PENDULUM, save(), "algo=bc", "trainer.online_steps=2"]
    with monkeypatch.context() as patch:
        patch.setenv("CC", compiler)
        assert main([*common, "hydra.run.dir=run"]) == 0
    (warning,) = re.findall("WARNING: Compiling failed.*", capsys.readouterr().err)
    assert re.search(f"the C compiler .* {cause}.*Install gcc or clang", warning)
    assert main([*common, "trainer.compile=false", "hydra.run.dir=plain"]) == 0
    assert Path("run/policy.safetensors").read_bytes() == Path("plain/policy.safetensors").read_bytes()
    assert not summary("run")["acceleration"]["compile"]
    assert main(["resume", "run", "trainer.online_steps=4"]) == 0
    assert summary("run")["acceleration"]["compile"]


@pytest.mark.slow
def test_the_kernels_are_compiled_once_and_again_if_the_cache_is_damaged_or_unusable(monkeypatch, tmp_path):
    compiled, real = [], library.compile_kernels(library.command(library.compiler()), tmp_path)
    monkeypatch.setattr(
        library, "compile_kernels", lambda _, folder: compiled.append(1) or Path(shutil.copy(real, folder))
    )

    def times_compiled(cache):
        compiled.clear()
        assert library.load(library.compiler(), str(tmp_path / cache)).lanes >= 4
        return len(compiled)

    assert [times_compiled("cache"), times_compiled("cache")] == [1, 0]
    (file,) = Path("cache/fql_trainer").iterdir()
    Path("damaged/fql_trainer").mkdir(parents=True)
    Path("damaged/fql_trainer", file.name).write_bytes(b"not a library")
    assert [times_compiled("damaged"), times_compiled("damaged")] == [1, 0]
    Path("a_file").touch()
    assert times_compiled("a_file") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "flags", "machine"),
    [
        ("cc", "-march=cooperlake", "x86_64"),
        ("cc", "-march=x86-64", "x86_64"),
        ("aarch64-linux-gnu-gcc", "-march=armv8.6-a", None),
    ],
)
def test_the_kernels_compile_for_other_cpus_without_a_warning(compiler, flags, machine, tmp_path):
    if not shutil.which(compiler) or machine not in (None, platform.machine()):
        pytest.skip(f"needs {compiler}" + f" for {machine}" * bool(machine))
    file = library.compile_kernels([compiler, flags, *library.FLAGS, "-Wall", "-Werror"], tmp_path)
    if flags == "-march=cooperlake":  # loading runs none of its instructions
        assert ctypes.c_int64.in_dll(ctypes.CDLL(str(file)), "lanes").value == 16
    assert b"product_of_pairs" in file.read_bytes()
