"""FQL with the `small` encoder beside a plain PyTorch loop, and data on disk beside data in memory."""

import argparse
import contextlib
import copy
import math
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from fql_trainer.runs.job import Job
from fql_trainer.support.device import pick_device
from scripts.benchmarks.turns import Command, Loop, compare
from scripts.benchmarks.workload import hardware, job_for

FRAME, POSITION, ACTION, EPISODE = (32, 32, 3), 2, 2, 20
#: The sizes of `experiment=camera_reach`, for a run that does not end while it is timed.
KEYS = ["experiment=camera_reach", "trainer.steps=1e6", "trainer.log_every=20", "logger=none"]
#: In bytes. The data on disk is three times as large.
CAP = 1_500_000_000
CAPPED = f"systemd-run --user --scope --quiet -p MemoryMax={CAP} -p MemorySwapMax=0"


def write_data(file: Path, size: int, frames: bool = True) -> str:
    """`size` bytes of random observations: frames and a position, or vectors that are as large as a frame."""
    rng, width = np.random.default_rng(0), int(np.prod(FRAME))
    rows = EPISODE * math.ceil(size / width / EPISODE)
    arrays: dict[str, Any] = {"observations/position": rng.standard_normal((rows, POSITION), np.float32)}
    if frames:
        arrays["observations/camera"] = rng.integers(256, size=(rows, *FRAME), dtype=np.uint8)
    else:
        arrays["observations/sensors"] = rng.random((rows, width // 4), np.float32)
    arrays |= {"actions": rng.uniform(-1, 1, (rows, ACTION)), "rewards": rng.standard_normal(rows)}
    np.savez(file, **arrays, timeouts=np.arange(rows) % EPISODE == EPISODE - 1)
    return f"dataset.path={file}"


def plain_loop(job: Job, file: Path, device: torch.device) -> Callable[[int], float]:
    """The same networks and arithmetic, as one would write them by hand. It too encodes a frame only once."""
    algorithm: Any = job.agent.algorithm
    networks: Any = job.agent.networks(job.load_task().dataset.spec, seed=0).to(device)
    flow, actor, critic = (networks[role].network for role in ("flow", "actor", "critic"))
    encoder, target = networks["critic"].encoder.cameras[0], copy.deepcopy(networks["critic"]).requires_grad_(False)
    adam = torch.optim.Adam(networks.parameters(), algorithm.lr)
    with np.load(file) as arrays:
        names = "observations/camera", "observations/position", "actions", "rewards"
        frames, positions, actions, rewards = (torch.from_numpy(arrays[name]).to(device) for name in names)
    actions, rewards = actions.float(), rewards.float()

    def update() -> torch.Tensor:
        rows = torch.randint(len(frames) - 1, (job.settings.trainer.batch_size,), device=device)
        now, after = (frames[numbers].movedim(-1, 1) / 255 for numbers in (rows, rows + 1))
        features, action = torch.cat([positions[rows], encoder(now)], -1), actions[rows]
        seen, (noise, z, next_z) = features.detach(), torch.randn(3, *action.shape, device=device)
        with torch.no_grad():
            next_action = actor(torch.cat([positions[rows + 1], encoder(after)], -1), next_z).clamp(-1, 1)
            later = torch.cat([positions[rows + 1], target.encoder.cameras[0](after)], -1)
            y = rewards[rows] + algorithm.discount * target.network(later, next_action).mean(0)
            teacher = flow(seen, z, algorithm.flow_steps)
        t, proposed = torch.rand(len(rows), 1, device=device), actor(seen, z)
        loss = (critic(features, action) - y).square().mean() + algorithm.alpha * F.mse_loss(proposed, teacher)
        loss += F.mse_loss(flow.velocity(seen, (1 - t) * noise + t * action, t), action - noise)
        critic.requires_grad_(False)
        loss -= critic(seen, proposed.clamp(-1, 1)).mean()
        critic.requires_grad_(True)
        adam.zero_grad()
        loss.backward()
        with torch.no_grad():
            for follower, weight in zip(target.parameters(), networks["critic"].parameters(), strict=True):
                follower.lerp_(weight, algorithm.tau)
        adam.step()
        return loss.detach()

    return lambda steps: float([update() for _ in range(steps)][-1])


def beside_a_plain_loop(scratch: Path, options: argparse.Namespace) -> None:
    keys = [*KEYS, write_data(file := scratch / "data.npz", 120_000_000), *options.overrides]
    job = job_for(keys)
    device = pick_device(job.settings.device)
    with contextlib.closing(Command(keys, 1, scratch / "run")) as command:
        contenders = [Loop("A plain PyTorch loop", plain_loop(job, file, device)), command]
        compare(contenders, f"FQL with the small encoder on {hardware(device)}", options.rounds, options.seconds)


def on_disk(scratch: Path, options: argparse.Namespace) -> None:
    """The cap counts the pages that the operating system caches for the process, so it must really read the disk."""
    for kind in ("frames", "vectors"):
        keys = [*KEYS, write_data(scratch / "data.npz", 3 * CAP, kind == "frames"), *options.overrides]
        cached: Sequence[str] = [*keys, f"dataset.cache={scratch / 'cache'}"]
        with contextlib.closing(Command(keys, 1, scratch / f"{kind}_in_memory")) as in_memory:
            in_memory.get_ready()
            with contextlib.closing(Command(cached, 1, scratch / kind, shlex.split(options.capped))) as capped:
                in_memory.name += ", in memory"
                capped.get_ready()
                capped.name += f", under a cap of {CAP / 1e9:g} GB"
                before = capped.bytes_read()
                title = f"{3 * CAP / 1e9:g} GB of {kind} on {hardware(pick_device('cpu'))}"
                compare([in_memory, capped], title, options.rounds, options.seconds)
                print(f"\nIn its turns, the capped run read {(capped.bytes_read() - before) / 1e6:,.0f} MB from disk.")
