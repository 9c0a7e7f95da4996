"""Run-updates per second, beside TorchRL's. The contenders take turns, so that a noisy machine slows all alike."""

import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from tensordict.nn import CudaGraphModule
from torchrl.data import ReplayBuffer, TensorStorage
from torchrl.objectives import SoftUpdate
from torchrl.trainers.algorithms import FQLTrainer

from fql_trainer.algorithms.outputs import is_loss
from fql_trainer.data.replay import Replay
from fql_trainer.training.job import Job
from scripts.benchmarks.workload import hardware, learner_for, replay_for
from scripts.torchrl_peer import torchrl_fql, torchrl_iql


@dataclass
class Contender:
    name: str
    #: Makes that many updates, sampling included, and reads the losses once, as logging would.
    advance: Callable[[int], Any]
    runs: int = 1
    rates: list[float] = field(default_factory=list)

    def time(self, steps: int) -> float:
        began = time.perf_counter()
        self.advance(steps)
        return steps / (time.perf_counter() - began)


def ours(job: Job, replay: Replay, runs: int) -> Contender:
    learner = learner_for(job, replay, runs)

    def advance(steps: int) -> Any:
        learner.advance(steps)
        return learner.metrics(), learner.finite()

    return Contender(f"fql_trainer ({learner.acceleration})", advance, runs)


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
    networks = job.agent.networks(replay.sizes, seed=0)
    if algorithm["name"] == "fql":
        loss = torchrl_fql(**networks, flow_steps=algorithm["flow_steps"], alpha=algorithm["alpha"])
    else:
        loss = torchrl_iql(**networks, expectile=algorithm["expectile"], temperature=algorithm["weight_temp"])
    loss.to(data.device).make_value_estimator(gamma=algorithm["discount"], device=data.device)
    capturable = fused and data.device.type == "cuda"
    storage = TensorStorage(data, device=data.device)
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

    captured = compiled and buffer[:1].device.type == "cuda"
    run_step = CudaGraphModule(step, warmup=3, in_keys=[], out_keys=[]) if captured else step
    return lambda: run_step(buffer.sample())


def _contender(name: str, update: Callable[[], Any]) -> Contender:
    def advance(steps: int) -> float:
        for _ in range(steps - 1):
            update()
        return float(update())

    return Contender(name, advance)


def run(job: Job, stacks: Sequence[int] | None, rounds: int, seconds: float) -> None:
    replay = replay_for(job)
    device = replay.device
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")  # the peers get TF32
    stacks = stacks or ([1, 4, 16, 64] if device.type == "cuda" else [1])
    contenders = peers(job, replay)
    contenders += [ours(job, replay, runs) for runs in stacks]
    compare(contenders, f"algo={job.agent.algorithm.name} on {hardware(device)}", rounds, seconds)


def compare(contenders: Sequence[Contender], title: str, rounds: int, seconds: float) -> None:
    for contender in contenders:
        contender.advance(5)
    steps = [max(2, round(contender.time(5) * seconds)) for contender in contenders]
    for _ in range(rounds):
        for contender, count in zip(contenders, steps, strict=True):
            contender.rates.append(contender.runs * contender.time(count))

    print(f"\n{title}; the median of {rounds} turns of {seconds:g} s\n")
    print("| | Runs | Run-updates/s | Slowest to fastest turn | Times the first row |\n|---|---|---|---|---|")
    for contender in contenders:
        rates = contender.rates
        ratio = statistics.median(rate / first for rate, first in zip(rates, contenders[0].rates, strict=True))
        spread = f"{min(rates):,.1f} to {max(rates):,.1f}"
        print(f"| {contender.name} | {contender.runs} | {statistics.median(rates):,.1f} | {spread} | {ratio:.2f} |")
