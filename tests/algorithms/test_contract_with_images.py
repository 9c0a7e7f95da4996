"""What every algorithm must do with cameras among its observations."""

import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.config.location import options
from fql_trainer.learner.cpu import delegation
from fql_trainer.learner.learner import Learner
from fql_trainer.learner.objective import network_of
from fql_trainer.learner.tracing import aten
from fql_trainer.preprocessing.fitting import fit_preprocessor
from fql_trainer.replay.replay import Replay
from scripts.check_kills import broken, in_folder, outcome
from tests.cameras import observed, save_backbone, save_watched
from tests.helpers import TINY, assert_same_state, job, run_state, summary

NARROW = "model.encoder.channels=[4,4] model.encoder.features=6"
SMALL, IMPALA = f"model/encoder=small {NARROW}", f"model/encoder=impala {NARROW} model.history=2"
CONFIGS = [f"algo={name} {SMALL}" for name in options("algo")]
CONFIGS += [f"algo=fql {IMPALA} algo.chunk=2", f"algo=ifql {IMPALA} model.history_actions=true dataset.image_size=6"]
CONFIGS += [f"algo=dqn model/critic=recurrent algo.sequence_length=2 {SMALL} model.encoder.shift=1"]


def command(config):
    flow = any(name in config for name in ("fql", "flow_bc", "sqam"))
    return [*config.split(), *save_watched(discrete="dqn" in config), *["algo.flow_steps=2"] * flow]


def learner(*commands, device="cpu"):
    jobs = [job(*own) for own in commands]
    dataset, settings = jobs[0].load_task().dataset, jobs[0].settings
    data = Replay(
        dataset, fit_preprocessor(dataset, settings.dataset, settings.model.task_history), torch.device(device)
    )
    made = Learner([own.agent for own in jobs], [own.settings.seed for own in jobs], data, settings.trainer)
    made.accelerate()
    return made


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS)
def test_stacked_equals_alone_and_the_encoders_learn(config):
    first = [
        *command(config),
        *["algo.target_every=2"] * ("dqn" in config),
        *["algo.clone_steps=2"] * ("sqam" in config),
    ]
    second = [*first, "seed=1", "algo.lr=1e-3"]
    stack, alone = learner(*([*keys, "trainer.compile=false"] for keys in (first, second))), learner(second)
    start = run_state(stack, 1)
    stack.advance(6)
    alone.advance(6)
    assert_same_state(run_state(stack, 1), run_state(alone, 0), atol=5e-5)
    encoders = {name: value for name, value in run_state(stack, 1).items() if ".encoder." in name}
    assert len({network_of(name) for name in encoders}) == (3 if "impala" in config else 1)
    assert [name for name, value in encoders.items() if torch.equal(value, start[name])] == []


@pytest.mark.slow
@pytest.mark.parametrize("config", [f"algo=fql {SMALL}", f"algo=bc {IMPALA}"])
def test_compiled_equals_eager(config):
    eager, compiled = (
        learner(*([*command(config), f"trainer.compile={switch}", f"seed={seed}"] for seed in (0, 1)))
        for switch in (False, True)
    )
    assert compiled.acceleration.compile
    eager.advance(6)
    compiled.advance(6)
    assert_same_state(compiled.state, eager.state, atol=5e-5)


@pytest.mark.gpu
@pytest.mark.usefixtures("without_tf32")
def test_captured_equals_eager():
    keys = [*command(f"algo=fql {IMPALA}"), "trainer.precision=float32"]
    eager, captured = (
        learner([*keys, f"trainer.compile={on}", f"trainer.cuda_graph={on}"], device="cuda") for on in (False, True)
    )
    assert (captured.acceleration.compile, captured.acceleration.cuda_graph) == (True, True)
    eager.advance(12)
    captured.advance(12)
    assert_same_state(captured.state, eager.state, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "passes", "with_gradient"), [(SMALL, 3, 1), (IMPALA, 5, 3)])
def test_a_frame_is_encoded_once_by_each_set_of_weights(encoder, passes, with_gradient):
    """The shared encoder sees s and s', and its target s'. With one each, the flow and the actor see s as well."""
    (graph,) = learner([*command(f"algo=fql {encoder}"), "algo.flow_steps=5"]).graphs.values()
    in_one_pass = 2 * 2 * (3 if encoder == IMPALA else 1)
    forward, backward = (
        len(graph.graph.find_nodes(op="call_function", target=own))
        for own in (aten.convolution.default, aten.convolution_backward.default)
    )
    assert (forward, backward) == (passes * in_one_pass, with_gradient * in_one_pass)


def test_only_the_critics_loss_trains_a_shared_encoder():
    chosen = job(*command(f"algo=fql {SMALL}"))
    dataset = chosen.load_task().dataset
    data = Replay(dataset, fit_preprocessor(dataset, chosen.settings.dataset), torch.device("cpu"))
    loss = chosen.agent.algorithm.loss(chosen.agent.networks(data.spec, seed=0))
    with pytest.warns(UserWarning, match="No target network updater"):
        losses = loss(data.read(torch.arange(8)))
    weights = list(loss.networks["critic"].encoder.parameters())
    for name in ("loss_qvalue", "loss_actor", "loss_flow"):
        gradients = torch.autograd.grad(losses[name], weights, allow_unused=True, retain_graph=True)
        assert {gradient is not None for gradient in gradients} == {name == "loss_qvalue"}


@pytest.mark.slow
def test_convolutions_follow_bfloat16():
    made = learner([*command(f"algo=fql {IMPALA}"), "trainer.precision=bfloat16", "trainer.compile=false"])
    with torch.profiler.profile(record_shapes=True) as profile:
        made.advance(1)
    kinds = {(own.name, own.input_dtypes[0]) for own in profile.events() if own.name.startswith("aten::convolution")}
    assert {("aten::convolution", "c10::BFloat16"), ("aten::convolution_backward", "c10::BFloat16")} <= kinds
    assert "float" not in dict(kinds).values()


def test_compiled_convolutions_follow_bfloat16(monkeypatch):
    kinds = set()

    def watched(name):
        return lambda x, *others: kinds.add((name, x.dtype)) or getattr(aten, name)(x, *others)

    names = "convolution", "convolution_backward"
    monkeypatch.setattr(delegation, "aten", SimpleNamespace(**{name: watched(name) for name in names}))
    learner([*command(f"algo=bc {SMALL}"), "trainer.precision=bfloat16"])
    assert kinds == {(name, torch.bfloat16) for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("config", [*CONFIGS, "pretrained"])
def test_it_goes_online_and_its_exports_act_as_it_does(config):
    keys = command(" ".join([*save_backbone(), "algo=fql", "model.history=2"]) if config == "pretrained" else config)
    online = 103 if config in ("pretrained", *CONFIGS[-3:]) else 2
    assert main([*TINY, *keys, "trainer.steps=2", f"trainer.online_steps={online}", "hydra.run.dir=run"]) == 0
    assert summary("run")["eval"]["episodes"] == 2
    shutil.rmtree("backbone", ignore_errors=True)
    assert main(["export", "run", "--out", "policy.onnx"]) == 0
    policy, session = fql_trainer.load_policy("run"), onnxruntime.InferenceSession("policy.onnx")
    widths = {given.name: given.shape[-1] for given in session.get_inputs()}
    rows, hidden = observed(12), np.zeros((4, widths.get("hidden", 0)), np.float32)
    for part in (slice(4), slice(4, 8), slice(8, 12)):
        step, noise = {key: values[part] for key, values in rows.items()}, torch.randn(4, policy.noise_size).numpy()
        given = {"observation": step["position"], "image_0": step["top"], "image_1": step["wrist"][..., None]}
        given |= {"noise": noise, "hidden": hidden}
        action, *after = session.run(None, {name: given[name] for name in widths})
        np.testing.assert_allclose(action, policy.act(step, noise=noise), rtol=0, atol=2e-5)
        hidden = after[0] if after else hidden


@pytest.mark.slow
@pytest.mark.parametrize("config", [f"algo=fql {IMPALA}", "pretrained"])
def test_a_killed_run_ends_as_an_unbroken_one(config):
    keys = command(" ".join([*save_backbone(), "algo=iql"]) if config == "pretrained" else config)
    keys = [*TINY, *keys[: keys.index("env=gym")], "trainer.steps=45", "trainer.log_every=3", "checkpoint.every=3"]
    keys += ["algo.flow_steps=2"] * (config != "pretrained")
    assert main(in_folder(keys, Path("whole"))) == 0
    assert broken(keys, Path("broken"), lines=15, kills=1, rng=random.Random(config)) == 1
    assert outcome(Path("broken")) == outcome(Path("whole"))
