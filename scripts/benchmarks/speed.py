"""Run-updates per second, beside TorchRL's. The contenders take turns, so that a noisy machine slows all alike."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from tensordict.nn import CudaGraphModule
from torchrl.data import ReplayBuffer, TensorStorage
from torchrl.objectives import SoftUpdate
from torchrl.trainers.algorithms import FQLTrainer

from fql_trainer.algorithms.outputs import is_loss
from fql_trainer.training.job import Job
from scripts.benchmarks.workload import ACTION, OBSERVATION, hardware, learner_for, replay_for
from scripts.torchrl_peer import torchrl_fql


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


def ours(job: Job, replay: ReplayBuffer, runs: int) -> Contender:
    learner = learner_for(job, replay, runs)

    def advance(steps: int) -> Any:
        learner.advance(steps)
        return learner.metrics(), learner.finite()

    return Contender(f"fql_trainer ({learner.acceleration})", advance, runs)


def peer(job: Job, replay: ReplayBuffer, compiled: bool) -> Contender:
    """TorchRL with the same networks and data: its trainer as it comes, or its loss as fast as its own tools go."""
    algorithm, data = job.agent.algorithm.model_dump(), replay[:]
    cuda = data.device.type == "cuda"
    data["next", "done"] = data["next", "terminated"]
    buffer = ReplayBuffer(storage=TensorStorage(data, device=data.device), batch_size=job.settings.trainer.batch_size)
    networks = job.agent.networks(OBSERVATION, ACTION, seed=0)
    loss = torchrl_fql(**networks, flow_steps=algorithm["flow_steps"], alpha=algorithm["alpha"])
    for module in (loss, loss.flow_policy, loss.actor_network):
        module.to(data.device)
    loss.make_value_estimator(gamma=algorithm["discount"], device=data.device)
    updater = SoftUpdate(loss, tau=algorithm["tau"])
    adam = torch.optim.Adam(loss.parameters(), algorithm["lr"], fused=compiled or None, capturable=compiled and cuda)
    if compiled:
        loss.compile(fullgraph=True)

        def step(batch: Any) -> Any:
            adam.zero_grad()
            total = torch.stack([value for name, value in loss(batch).items() if is_loss(name)]).sum()
            total.backward()
            updater.step()
            adam.step()
            return total.detach()

        fast = CudaGraphModule(step, warmup=3, in_keys=[], out_keys=[]) if cuda else step
        name, update = "TorchRL's FQLLoss, compiled" + " and captured" * cuda, lambda: fast(buffer.sample())
    else:
        parts = {"loss_module": loss, "optimizer": adam, "replay_buffer": buffer, "target_net_updater": updater}
        trainer = FQLTrainer(**parts, offline_steps=job.settings.trainer.steps, clip_grad_norm=False)
        name, update = "TorchRL's FQLTrainer", lambda: trainer.update()["loss_qvalue"]

    def advance(steps: int) -> float:
        for _ in range(steps - 1):
            update()
        return float(update())

    return Contender(name, advance)


def run(job: Job, stacks: Sequence[int] | None, rounds: int, seconds: float) -> None:
    replay = replay_for(job)
    device = replay[:1].device
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")  # the peers get TF32
    stacks = stacks or ([1, 4, 16, 64] if device.type == "cuda" else [1])
    contenders = [peer(job, replay, compiled) for compiled in (False, True)]
    contenders += [ours(job, replay, runs) for runs in stacks]
    for contender in contenders:
        contender.advance(5)
    steps = [max(2, round(contender.time(5) * seconds)) for contender in contenders]
    for _ in range(rounds):
        for contender, count in zip(contenders, steps, strict=True):
            contender.rates.append(contender.runs * contender.time(count))

    print(f"{hardware(device)}; the median of {rounds} turns of {seconds:g} s\n")
    print("| | Runs | Run-updates/s | Slowest to fastest turn | Times the first row |\n|---|---|---|---|---|")
    for contender in contenders:
        rates = contender.rates
        ratio = statistics.median(rate / first for rate, first in zip(rates, contenders[0].rates, strict=True))
        spread = f"{min(rates):,.1f} to {max(rates):,.1f}"
        print(f"| {contender.name} | {contender.runs} | {statistics.median(rates):,.1f} | {spread} | {ratio:.2f} |")
