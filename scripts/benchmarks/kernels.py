"""Where an update's time goes: by kernel on a GPU, and by operation on a CPU with `trainer.compile=false`."""

import torch
from torch.autograd import DeviceType

from fql_trainer.runs.job import Job
from scripts.benchmarks.workload import hardware, learner_for, replay_for

UPDATES, ROWS = 10, 25


def run(job: Job, stacks: list[int] | None) -> None:
    replay = replay_for(job)
    cuda = replay.device.type == "cuda"
    for runs in stacks or [1]:
        learner = learner_for(job, replay, runs)
        if learner.acceleration.compile and not cuda:
            raise SystemExit("Torch's profiler cannot see the CPU's kernels. Use `perf`, or add trainer.compile=false.")
        learner.advance(1)
        learner.metrics()
        with torch.profiler.profile() as profile:
            learner.advance(UPDATES)
            if cuda:
                torch.cuda.synchronize()
        events = [
            (event.self_device_time_total if cuda else event.self_cpu_time_total, event.count, event.key)
            for event in profile.key_averages()
            if event.device_type == (DeviceType.CUDA if cuda else DeviceType.CPU)
        ]
        total, calls = (sum(event[column] for event in events) / UPDATES for column in (0, 1))
        print(f"\n{runs} run(s), {learner.acceleration}, on {hardware(replay.device)}")
        print(f"An update makes {calls:,.0f} {'launches' if cuda else 'calls'}, which add up to {total:,.0f} µs.\n")
        print("| µs an update | Calls | Name |\n|---|---|---|")
        for time, count, name in sorted(events, reverse=True)[:ROWS]:
            print(f"| {time / UPDATES:,.1f} | {count / UPDATES:g} | `{name[:90]}` |")
