"""The GPU's path through the real command, on a machine without a GPU."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from fql_trainer.cli.main import main
from fql_trainer.config.location import options
from fql_trainer.envs.spaces import read_spaces
from fql_trainer.training import stack
from scripts.gpu_report import MAIN_JOB
from tests.cameras import save_backbone, save_watched
from tests.gpu import stand_in
from tests.helpers import ROOT, TINY, job, python, random_arrays, save, simulator_for, summary

#: Every algorithm, and the team and recurrent networks beside them.
CONFIGS = [f"algo={name}" for name in options("algo")]
CONFIGS += ["algo=fql mixer=qmix algo.chunk=2 algo.alpha_warmup_steps=1"]
CONFIGS += ["algo=dqn mixer=qmix model/critic=recurrent algo.sequence_length=2"]
CONFIGS += ["algo=fql algo.flow_steps=1 model/encoder=impala model.encoder.channels=[4] model.history=2"]
CONFIGS += [
    "algo=iql model/encoder=small model.encoder.channels=[4] dataset.image_size=6",
    "algo=bc model/encoder=pretrained",
]
ON_A_GPU = {"cuda_graph": True, "precision": "bfloat16", "traced": True, "tuned_products": True}


def command(config):
    """With data and a simulator of the algorithm's kind."""
    if "model/encoder" in config:
        return [
            *TINY,
            *save_watched(),
            *(save_backbone() if "pretrained" in config else []),
            "env.max_episode_steps=2",
            "eval.episodes=1",
            "trainer.steps=2",
            *config.split(),
        ]
    agent = job(*config.split()).agent
    simulator = simulator_for(agent)
    content = random_arrays(read_spaces(simulator).spec, 60)
    np.savez("data.npz", **content | {"actions": abs(content["actions"])})
    env = [f"env.id={simulator.id}", "env.max_episode_steps=2", "eval.episodes=1", "dataset.path=data.npz"]
    env += [f"+env.kwargs.{name}={value}" for name, value in simulator.kwargs.items()]
    short = ["trainer.steps=2", *["algo.flow_steps=1"] * hasattr(agent.algorithm, "flow_steps")]
    return [*TINY, *env, *short, *config.split()]


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("stacked", [False, True])
def test_no_devices_mix_and_no_update_waits(config, stacked, monkeypatch, capsys):
    """Alone, a run goes online. A stack validates, and shares what it can."""
    arguments = command(config)
    if stacked:
        swept = "algo.alpha=1,2" if config.startswith("algo=fql") else "algo.lr=1e-3,1e-4"
        arguments = ["-m", *arguments, "seed=0,1", swept, "dataset.validation=0.2", "hydra.sweep.dir=out"]
    else:
        arguments += ["trainer.online_steps=2", "hydra.run.dir=out/0"]
    with stand_in.install(monkeypatch) as gpu:
        assert main(arguments) == 0
    assert (gpu.mixed, gpu.waits) == ({}, {})
    assert summary("out/0")["acceleration"].items() >= ON_A_GPU.items()
    assert summary("out/0")["acceleration"]["streams"] == (not stacked)
    assert (summary("out/0")["status"], summary("out/0")["stacked_runs"]) == ("finished", 4 if stacked else 1)
    assert gpu.replays >= summary("out/0")["step"]
    assert "failed" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("switches", "capability", "products"),
    [
        ([], (9, 0), {(torch.bfloat16, False), (torch.float32, False)}),
        (["trainer.streams=false"], (9, 0), {(torch.bfloat16, False), (torch.float32, False)}),
        (["trainer.precision=float32", "trainer.cuda_graph=true"], (9, 0), {(torch.float32, True)}),
        ([], (7, 5), {(torch.float32, True)}),
        (["trainer.cuda_graph=false"], (9, 0), set()),
        (["trainer.debug=true"], (9, 0), set()),
    ],
)
def test_each_switch_trains_and_resumes_on_a_gpu(switches, capability, products, monkeypatch):
    """`products` are those in the captured graph, by type and by whether they may use TF32."""
    with stand_in.install(monkeypatch, capability) as gpu:
        assert main([*TINY, save(action=2), "algo=bc", "trainer.steps=1", *switches, "hydra.run.dir=run"]) == 0
        assert main(["resume", "run", "trainer.steps=2"]) == 0
    assert (gpu.mixed, gpu.waits, gpu.products, summary("run")["step"]) == ({}, {}, products, 2)
    assert not torch.backends.cuda.matmul.allow_tf32  # the host program's setting is back


def test_a_resumed_run_keeps_what_auto_chose(monkeypatch):
    with stand_in.install(monkeypatch):
        assert main([*TINY, save(), "algo=bc", "trainer.steps=1", "hydra.run.dir=run"]) == 0
        monkeypatch.setattr("fql_trainer.learner.acceleration.STEPS_TO_COMPILE", 0)
        assert main(["resume", "run", "trainer.steps=2"]) == 0
    assert summary("run")["acceleration"]["compile"] is False


def test_the_rehearsal_notices_a_wait_and_a_tensor_on_the_host(monkeypatch):
    warm_up = stack.Stack.warm_up

    def with_faults(own):
        feed, take = own.learner.feed, own.learner.feed.take
        feed.take = lambda: (take(), feed.rates["size.0"].item(), torch.ones(2).sum())
        warm_up(own)

    monkeypatch.setattr(stack.Stack, "warm_up", with_faults)
    with stand_in.install(monkeypatch) as gpu:
        assert main([*TINY, save(), "algo=bc", "trainer.steps=1"]) == 0
    assert gpu.waits
    assert gpu.mixed


@pytest.mark.fallback
def test_a_failed_capture_leaves_the_updates_on_their_stream(monkeypatch, capsys):
    with stand_in.install(monkeypatch, can_capture=False) as gpu:
        assert main([*TINY, save(), "algo=bc", "trainer.steps=1", "hydra.run.dir=run"]) == 0
    assert "Capturing a CUDA graph failed" in capsys.readouterr().err
    assert gpu.stream is gpu.main


@pytest.mark.parametrize("history", ["model.history=1", "model.history=2 model.history_actions=true"])
def test_frames_on_the_host_cross_as_pinned_bytes_while_the_updates_before_run(history, monkeypatch):
    monkeypatch.setattr("fql_trainer.replay.replay.fits_on", lambda device, size: False)
    monkeypatch.setattr("fql_trainer.learner.feed.MOST_PREPARED", 0)
    monkeypatch.setattr("fql_trainer.replay.sampler.Sampler.steps_that_fit", lambda *given: 2)
    with stand_in.install(monkeypatch) as gpu:
        assert main([*command("algo=iql model/encoder=small"), *history.split(), "trainer.steps=8"]) == 0
    assert (gpu.mixed, gpu.waits) == ({}, {})
    assert all(queued for _, _, queued in gpu.sent)
    numbers = {kind: sum(size for dtype, size, _ in gpu.sent if dtype == kind) for kind in (torch.uint8, torch.float32)}
    assert numbers[torch.uint8] > 10 * numbers[torch.float32] > 0


def test_a_teams_data_may_stay_on_the_host(monkeypatch):
    """Its batches repeat the team's reward for each agent, and such a view cannot be pinned."""
    monkeypatch.setattr("fql_trainer.replay.replay.fits_on", lambda device, size: False)
    monkeypatch.setattr("fql_trainer.learner.feed.MOST_PREPARED", 0)
    with stand_in.install(monkeypatch) as gpu:
        assert main(command("algo=dqn mixer=vdn")) == 0
    assert (gpu.mixed, gpu.waits) == ({}, {})


def generated(*commands):
    """What `codegen.py` counts for each command."""
    pytest.importorskip("triton", reason="Triton exists for Linux only")
    if torch.cuda.is_available():
        pytest.skip("the tests marked gpu compile for the real one")
    report = Path("code.json").resolve()
    result = python("-m", "tests.gpu.codegen", report, *map(shlex.join, commands), cwd=ROOT)
    assert (result.returncode, "goes on without it" in result.stderr) == (0, False), result.stderr
    print(counts := json.loads(report.read_text()))
    assert all(each["compiled_kernels"] > 0 for each in counts)
    assert [(each["unaligned_operands"], each["slow_reductions"]) for each in counts] == [(0, 0)] * len(counts)
    return counts


# A full-length run would choose to compile by itself.
SHORT = ["trainer.steps=2", "trainer.compile=true", "eval.episodes=1", "logger=none"]


@pytest.mark.slow
def test_the_main_jobs_cuda_code_compiles_for_an_h100_and_has_few_launches_alone_and_in_a_stack():
    alone, stacked = Path("run").resolve(), Path("sweep").resolve()
    job = [*MAIN_JOB, *SHORT, "env.behaviour.episodes=1", "env.max_episode_steps=20"]
    counts = generated([*job, f"hydra.run.dir={alone}"], ["-m", *job, "seed=range(16)", f"hydra.sweep.dir={stacked}"])
    assert summary(alone)["acceleration"].items() >= (ON_A_GPU | {"compile": True, "streams": True}).items()
    assert summary(stacked / "0")["acceleration"].items() >= (ON_A_GPU | {"compile": True, "streams": False}).items()
    assert summary(stacked / "0")["stacked_runs"] == 16
    assert all(0 < each["products"] < each["launches"] <= 280 for each in counts)


@pytest.mark.slow
def test_an_encoders_bias_gradients_and_a_gradients_norm_are_summed_by_many_blocks():
    frames = np.zeros((40, 64, 64, 3), np.uint8)
    save(
        rows=40,
        observations=None,
        **{"observations/camera": frames + np.arange(40, dtype=np.uint8)[:, None, None, None]},
    )
    settings = [
        "algo=bc",
        "model/encoder=impala",
        "model.encoder.channels=[16]",
        "model.hidden=[16]",
        "algo.max_grad_norm=1",
    ]
    generated(
        [*settings, *SHORT, f"dataset.path={Path('data.npz').resolve()}", f"hydra.run.dir={Path('run').resolve()}"]
    )
