"""Every value of every switch, through the command. The fixture in conftest.py makes any fallback a failure."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters

from fql_trainer.algorithms.fql import FQLLoss
from fql_trainer.cli.main import main
from fql_trainer.config.compose import compose
from fql_trainer.config.jobs import make_job
from fql_trainer.learner import acceleration, products
from fql_trainer.learner.acceleration import Acceleration
from fql_trainer.policy.archive import read_archive
from fql_trainer.support import torch_internals
from tests.helpers import ROOT, TINY, as_on_a_gpu, assert_same_state, job, metrics, save, summary, unaccelerated

SMALL = [*TINY, "model.hidden=[12,12]", "algo.flow_steps=1", "trainer.steps=4"]
PAPER = "model.hidden=[512,512,512,512]", "trainer.batch_size=256"


def train(folder, *settings):
    assert main([*SMALL, save(), *settings, f"hydra.run.dir={folder}"]) == 0
    return read_archive(max(Path(folder).glob("checkpoints/*")))[0]


def used(folder):
    return summary(folder)["acceleration"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "switches",
    [
        {"compile": False, "cuda_graph": False, "streams": False, "precision": "float32"},
        {"compile": False, "precision": "bfloat16"},
        {"compile": True, "precision": "float32"},
        {"compile": True, "precision": "bfloat16"},
    ],
    ids=str,
)
def test_each_switch_trains_as_the_plain_update_does(switches):
    state = train("run", "trainer.streams=true", *(f"trainer.{name}={value}" for name, value in switches.items()))
    plain = train("plain", "trainer.debug=true")
    assert used("run").items() >= switches.items()
    assert used("plain") == dataclasses.asdict(Acceleration())
    assert_same_state(state, plain, atol=1e-5 if switches["precision"] == "float32" else 2e-2)
    assert metrics("run")[0]["train/loss_flow"] == pytest.approx(metrics("plain")[0]["train/loss_flow"], rel=1e-2)


@pytest.mark.slow
def test_a_gpus_choices_train_and_resume_exactly_on_the_cpu(monkeypatch):
    """Real numbers through what a GPU gets: compiled, padded products on bfloat16 copies of the weights."""
    as_on_a_gpu(monkeypatch)
    uncached = counters["aot_autograd"]["autograd_cache_bypass"]
    switches = "trainer.compile=true", "trainer.precision=bfloat16", "algo.lr=1e-2"
    train("whole", *switches)
    assert counters["aot_autograd"]["autograd_cache_bypass"] == uncached  # or a second launch would be slow too
    train("parts", *switches, "trainer.steps=2")
    assert main(["resume", "parts", "trainer.steps=4"]) == 0
    assert used("parts").items() >= {"compile": True, "precision": "bfloat16"}.items()
    assert Path("whole/policy.safetensors").read_bytes() == Path("parts/policy.safetensors").read_bytes()


@pytest.mark.slow
def test_auto_picks_bfloat16_for_large_networks_on_a_cpu_that_has_it(monkeypatch):
    def precision(*settings, runs=1):
        return unaccelerated(*(job("algo=bc", *settings, f"seed={n}") for n in range(runs))).acceleration.precision

    monkeypatch.setattr(torch_internals, "cpu_has_bfloat16", lambda: True)
    medium = "model.hidden=[128,128]", "trainer.batch_size=256"
    assert [precision(*PAPER), precision(*medium), precision(*medium, runs=8)] == ["bfloat16", "float32", "float32"]
    monkeypatch.setattr(torch_internals, "cpu_has_bfloat16", lambda: False)
    assert precision(*PAPER) == "float32"


def test_the_preset_for_recorded_halfcheetah_takes_the_fast_path(monkeypatch):
    monkeypatch.setattr(torch_internals, "cpu_has_bfloat16", lambda: True)
    settings = ["algo=fql", "env=halfcheetah", "dataset.recorded=true", "trainer.steps=100", "device=cpu"]
    chosen = unaccelerated(make_job(*compose(settings), Path.cwd())).acceleration
    assert (chosen.compile, chosen.precision) == (True, "bfloat16")


@pytest.mark.slow
@pytest.mark.parametrize("at_first", [False, True])
def test_a_resumed_run_keeps_its_precision_on_another_cpu(at_first, monkeypatch):
    monkeypatch.setattr(products, "LARGE_PRODUCT", 0)
    monkeypatch.setattr(torch_internals, "cpu_has_bfloat16", lambda: at_first)
    train("run")
    monkeypatch.setattr(torch_internals, "cpu_has_bfloat16", lambda: not at_first)
    assert main(["resume", "run", "trainer.steps=6"]) == 0
    assert used("run")["precision"] == ("bfloat16" if at_first else "float32")


def test_a_cpu_always_compiles_and_a_gpu_only_for_a_long_run(monkeypatch):
    (graph,) = unaccelerated(job("algo=bc")).graphs.values()

    def chosen(device, steps, runs=1, capability=(9, 0)):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        switches = acceleration.choose(
            job(f"trainer.steps={steps}").settings.trainer, graph, [], torch.device(device), runs
        )
        return switches.compile, switches.streams

    assert chosen("cpu", 1) == (True, False)
    assert [chosen("cuda", 1_000), chosen("cuda", 1_000_000)] == [(False, True), (True, True)]
    assert chosen("cuda", 1_000_000, runs=16) == (True, False)
    assert chosen("cuda", 1_000_000, capability=(6, 1)) == (False, True)  # Triton has no code for it


@pytest.mark.slow
def test_debug_shows_a_loss_real_tensors_at_every_update(monkeypatch, capsys):
    terms, stops = FQLLoss.terms, []

    def talkative(loss, batch):
        print("alpha", loss.alpha.item(), type(batch.reward).__name__, np.isfinite(batch.reward.numpy()).all())
        breakpoint()
        return terms(loss, batch)

    monkeypatch.setattr(FQLLoss, "terms", talkative)
    monkeypatch.setattr("sys.breakpointhook", lambda: stops.append(1))
    assert main(["-m", *SMALL, save(), "algo.alpha=1,2", "trainer.debug=true", "trainer.compile=true"]) == 0
    assert re.findall(r"alpha (\S+) Tensor True", capsys.readouterr().out) == ["1.0", "2.0"] * 4
    assert len(stops) == 8


def test_a_loss_that_reads_a_value_is_pointed_to_debug(monkeypatch, capsys):
    terms = FQLLoss.terms
    monkeypatch.setattr(FQLLoss, "terms", lambda loss, batch: terms(loss, batch) if batch.reward.sum() > 0 else {})
    assert main([*SMALL, save()]) == 2
    assert "trainer.debug=true" in capsys.readouterr().err


def test_a_run_that_was_debugged_goes_back_to_the_fast_path():
    train("run", "trainer.debug=true")
    assert main(["resume", "run", "trainer.steps=6", "trainer.debug=false"]) == 0
    assert used("run")["traced"]


def test_only_one_module_uses_torchs_private_parts():
    private = re.compile(r"\btorch(\.\w+)*\.(_[a-z]|experimental)|\baten\._")
    users = [file.name for file in (ROOT / "fql_trainer").rglob("*.py") if private.search(file.read_text())]
    assert users == ["torch_internals.py"]
