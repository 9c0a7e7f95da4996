"""Run-updates per second through the command, beside JAX and TorchRL."""

import argparse
import contextlib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from tensordict.nn import CudaGraphModule
from torchrl.data import ReplayBuffer, TensorStorage
from torchrl.objectives import SoftUpdate
from torchrl.trainers.algorithms import FQLTrainer

from fql_trainer.algorithms.base.outputs import is_loss
from fql_trainer.learner.acceleration import tf32
from fql_trainer.replay.replay import Replay
from fql_trainer.runs.job import Job
from fql_trainer.support.device import pick_device
from scripts.benchmarks.turns import Command, Contender, Jax, Loop, compare
from scripts.benchmarks.workload import hardware, job_for, replay_for
from scripts.torchrl_peer import torchrl_fql, torchrl_iql


def peers(job: Job, replay: Replay) -> list[Contender]:
    """TorchRL with the same networks and data: as it comes, and for FQL also as fast as its own tools go."""
    if job.agent.algorithm.name == "iql":
        return [_contender("TorchRL's IQLLoss in a plain loop", _loop(_parts(job, replay), compiled=False))]
    if job.agent.algorithm.name != "fql":
        return []
    with warnings.catch_warnings(action="ignore"):  # that its trainers are experimental
        trainer = FQLTrainer(**_parts(job, replay), offline_steps=job.settings.trainer.steps, clip_grad_norm=False)
    fast = "TorchRL's FQLLoss, compiled" + " and captured" * (replay.device.type == "cuda")
    return [
        _contender("TorchRL's FQLTrainer", lambda: trainer.update()["loss_qvalue"]),
        _contender(fast, _loop(_parts(job, replay, fused=True), compiled=True)),
    ]


def _parts(job: Job, replay: Replay, fused: bool = False) -> dict[str, Any]:
    algorithm, data = job.agent.algorithm.model_dump(), replay.read(torch.arange(len(replay), device=replay.device))
    networks = job.agent.networks(replay.spec, seed=0)
    if algorithm["name"] == "fql":
        loss = torchrl_fql(**networks, flow_steps=algorithm["flow_steps"], alpha=algorithm["alpha"])
    else:
        loss = torchrl_iql(**networks, expectile=algorithm["expectile"], temperature=algorithm["weight_temp"])
    loss.to(replay.device).make_value_estimator(gamma=algorithm["discount"], device=replay.device)
    capturable = fused and replay.device.type == "cuda"
    storage = TensorStorage(data, device=replay.device)
    return {
        "loss_module": loss,
        "optimizer": torch.optim.Adam(loss.parameters(), algorithm["lr"], fused=fused or None, capturable=capturable),
        "replay_buffer": ReplayBuffer(storage=storage, batch_size=job.settings.trainer.batch_size),
        "target_net_updater": SoftUpdate(loss, tau=algorithm["tau"]),
    }


def _loop(parts: dict[str, Any], compiled: bool) -> Callable[[], Any]:
    loss, adam, buffer, updater = parts.values()
    if compiled:
        loss.compile(fullgraph=True)

    def step(batch: Any) -> Any:
        adam.zero_grad()
        total = torch.stack([value for name, value in loss(batch).items() if is_loss(name)]).sum()
        total.backward()
        adam.step()
        updater.step()
        return total.detach()

    captured = compiled and next(loss.parameters()).is_cuda
    run_step = CudaGraphModule(step, warmup=3, in_keys=[], out_keys=[]) if captured else step
    return lambda: run_step(buffer.sample())


def _contender(name: str, update: Callable[[], Any]) -> Contender:
    def advance(steps: int) -> float:
        for _ in range(steps - 1):
            update()
        return float(update())

    return Loop(name, advance)


def run(overrides: Sequence[str], scratch: Path, options: argparse.Namespace) -> None:
    job = job_for(overrides)
    device, name = pick_device(job.settings.device), job.agent.algorithm.name
    cuda, has_a_peer = device.type == "cuda", name in ("fql", "sqam")
    # A turn must hold a few lines of metrics.
    common = ["logger=none", f"trainer.log_every={1000 if cuda else 10 if has_a_peer else 100}", *overrides]
    common += ["algo.clone_steps=0"] if name == "sqam" else []
    contenders: list[Contender] = []
    with contextlib.ExitStack() as started:
        for runs in options.runs or ([1, 4, 16, 64] if cuda else [1]):  # their processes compile side by side
            if has_a_peer:
                contenders.append(started.enter_context(contextlib.closing(Jax(job, runs, device.type))))
            for number, more in enumerate([[], *map(str.split, options.also)]):
                command = Command([*common, *more], runs, scratch / f"{name}_{runs}_{number}")
                contenders.append(started.enter_context(contextlib.closing(command)))
        others = peers(job, replay_for(job)) if options.torchrl else []
        contenders = [*contenders, *others] if has_a_peer else [*others, *contenders]
        with tf32(cuda):  # for TorchRL, as JAX and the trainer have it
            compare(contenders, f"algo={name} on {hardware(device)}", options.rounds, options.seconds)
