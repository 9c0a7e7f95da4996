"""What each further run in a stack costs, and whether memory grows while it trains."""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import psutil
import torch

from fql_trainer.learner.memory import bytes_per_run
from fql_trainer.runs.job import Job
from fql_trainer.specs import TaskSpec
from fql_trainer.support.device import pick_device
from scripts.benchmarks.workload import ACTION, OBSERVATION, hardware, learner_for, replay_for

MB = 1e6


def _now(device: torch.device) -> float:
    return (torch.cuda.memory_reserved(device) if device.type == "cuda" else psutil.Process().memory_info().rss) / MB


def _peak(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / MB
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / MB


def _measure(job: Job, runs: int, steps: int) -> tuple[float, float, float, float]:
    device = pick_device(job.settings.device)
    replay = replay_for(job)
    learner = learner_for(job, replay, runs)
    levels = []
    for _ in range(5):
        learner.advance(steps // 5)
        learner.metrics()
        learner.finite()
        levels.append(_now(device))
    return replay.nbytes / MB, _peak(device), levels[0], levels[-1]


def run(job: Job, stacks: list[int] | None) -> None:
    device = pick_device(job.settings.device)
    cuda = device.type == "cuda"
    stacks = stacks or ([4, 16] if cuda else [2, 8])
    print(f"{hardware(device)}; {'reserved GPU' if cuda else 'resident'} memory in MB, a new process for each row\n")
    print("| Runs | Updates | Replay buffer | Peak | A fifth of the way | At the end |")
    print("|---|---|---|---|---|---|")
    peaks = []
    for runs in stacks:
        steps = 5_000 if cuda else 5 * max(1, 50 // runs)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            data, peak, early, late = process.submit(_measure, job, runs, steps).result()
        peaks.append(peak)
        print(f"| {runs} | {steps} | {data:,.0f} | {peak:,.0f} | {early:,.0f} | {late:,.0f} |", flush=True)
    if len(set(stacks)) > 1:
        estimate = bytes_per_run(job.agent, TaskSpec.flat(OBSERVATION, ACTION), job.settings.trainer.batch_size) / MB
        further = (peaks[-1] - peaks[0]) / (stacks[-1] - stacks[0])
        print(f"\nEach further run takes {further:.0f} MB. sweep.stack=auto reckons with {estimate:.0f} MB.")
