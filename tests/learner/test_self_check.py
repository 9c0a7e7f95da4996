"""A broken acceleration is named and turned off, and a sound one is left alone."""

import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from fql_trainer.algorithms.bc import BCLoss
from fql_trainer.cli.main import main
from fql_trainer.config.location import options
from fql_trainer.learner import products, streams
from fql_trainer.learner.cpu.operations import ELEMENTWISE
from fql_trainer.policy.archive import read_archive
from fql_trainer.support import torch_internals
from tests.helpers import TINY, as_on_a_gpu, assert_same_state, job, learner, run_state, save, summary

EVERYTHING = {"traced": True, "precision": "bfloat16", "tuned_products": True, "compile": True, "streams": True}


def wrong_kernels(patch):
    patch.setattr(torch_internals, "inductor", lambda graph, *_: lambda *x: [1.5 * y for y in graph(*x)])


def no_compiler(patch):
    patch.setattr(torch_internals, "inductor", lambda *_: 1 / 0)


def a_lost_subgraph(patch):
    patch.setattr(streams, "on_streams", lambda graph, subgraphs, device: streams.in_turn(graph, subgraphs[:-1]))


def wrong_copies(patch):
    patch.setattr("fql_trainer.learner.program.Program.refresh", lambda own: [c.zero_() for _, c in own.copies])


def wrong_padding(patch):
    pad = products.aten.constant_pad_nd.default
    wrong = SimpleNamespace(default=lambda *given: pad(*given, torch.nan))
    patch.setattr(products, "aten", SimpleNamespace(**vars(products.aten) | {"constant_pad_nd": wrong}))


@pytest.mark.fallback
@pytest.mark.parametrize(
    ("fault", "off", "message"),
    [
        (wrong_kernels, {"compile": False}, "Compiling failed the self-check.*differ from the plain update's by"),
        (no_compiler, {"compile": False}, "Compiling failed, so training goes on without it: division by zero"),
        (a_lost_subgraph, {"streams": False}, "Using several streams failed the self-check"),
        (wrong_copies, {"precision": "float32"}, "bfloat16 failed the self-check"),
        (wrong_padding, {"tuned_products": False}, "Tuning the matrix products failed the self-check"),
    ],
)
def test_only_the_acceleration_at_fault_is_turned_off(fault, off, message, monkeypatch, capsys):
    monkeypatch.setattr(torch_internals, "inductor", lambda graph, *_: graph.forward)  # compiling is tested elsewhere
    as_on_a_gpu(monkeypatch)
    fault(monkeypatch)
    common = [*TINY, save(), "algo=bc", "model.hidden=[16,16]"]
    switches = ["trainer.precision=bfloat16", "trainer.compile=true", "trainer.streams=true"]
    assert main([*common, *switches, "hydra.run.dir=run"]) == 0
    (warning,) = re.findall("WARNING: .* failed.*", capsys.readouterr().err)
    assert re.search(message, warning)
    assert summary("run")["acceleration"].items() >= (EVERYTHING | off).items()
    assert main([*common, "trainer.debug=true", "hydra.run.dir=plain"]) == 0
    assert_same_state(*(read_archive(Path(run, "policy.safetensors"))[0] for run in ("run", "plain")), atol=2e-3)


@pytest.mark.fallback
def test_a_wrong_kernel_on_the_cpu_is_noticed(monkeypatch, capsys):
    monkeypatch.setitem(ELEMENTWISE, "gelu_backward", lambda g, x, approximate: g)
    assert main([*TINY, save(), "algo=bc", "hydra.run.dir=run"]) == 0
    assert "Compiling failed the self-check" in capsys.readouterr().err
    assert summary("run")["acceleration"].items() >= {"traced": True, "compile": False}.items()


def wrapped_by_inductor():
    try:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    except torch.OutOfMemoryError:
        raise RuntimeError("The compiler failed") from None


@pytest.mark.fallback
@pytest.mark.parametrize("fault", [wrapped_by_inductor, lambda: torch.empty(2**60, dtype=torch.uint8)])
def test_running_out_of_memory_is_blamed_on_no_switch(fault, monkeypatch, capsys):
    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(torch_internals, "inductor", lambda *_: fault())
    assert main([*TINY, save(), "algo=bc", "trainer.compile=true", "hydra.run.dir=run"]) == 1
    said = capsys.readouterr().err
    assert re.search("Error: The device ran out of memory.*lower sweep.stack", said)
    assert "goes on without it" not in said
    monkeypatch.setattr(torch_internals, "inductor", lambda graph, *_: graph.forward)
    assert main(["resume", "run"]) == 0
    assert summary("run")["acceleration"]["compile"]


@pytest.mark.fallback
def test_a_loss_that_tracing_would_freeze_runs_untraced(monkeypatch, capsys):
    terms, calls = BCLoss.terms, itertools.count(1)
    monkeypatch.setattr(BCLoss, "terms", lambda *given: {"loss_actor": terms(*given)["loss_actor"] * next(calls)})
    assert main([*TINY, save(), "algo=bc", "hydra.run.dir=run"]) == 0
    assert "Tracing failed the self-check" in capsys.readouterr().err
    assert not summary("run")["acceleration"]["traced"]


@pytest.mark.slow
@pytest.mark.parametrize("name", options("algo"))
def test_bfloat16_raises_no_false_alarm_fresh_or_trained(name):
    for compiled in (True, False):
        settings = f"algo={name}", "trainer.precision=bfloat16", f"trainer.compile={compiled}", "algo.lr=1e-2"
        jobs = [job(*settings, f"seed={seed}") for seed in (0, 1)]
        fresh = learner(*jobs)
        fresh.advance(60)
        trained = learner(*jobs, starts={run: run_state(fresh, run) for run in (0, 1)})
        assert (fresh.acceleration.precision, trained.acceleration.precision) == ("bfloat16", "bfloat16")
