"""Measure what critic-guided acting does: on the fork task, and for a trained run in its simulator.

python -m scripts.check_guidance [RUN]
"""

import argparse
import statistics
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np

from fql_trainer import load_policy, train
from fql_trainer.envs.simulator import RealSimulator
from fql_trainer.evaluation.rollouts import evaluate
from fql_trainer.policy.storage import read_policy
from scripts import fork_task

WAYS: list[dict[str, Any]] = [
    {"candidates": None, "guidance": 0.0},
    {"candidates": 32, "guidance": 0.0},
    {"candidates": 32, "guidance": 0.1},
    {"candidates": 32, "guidance": 0.3},
]
#: Enough for the critic to know the reward. At this α the actor still clones both of the behaviour's modes.
UNDERTRAINED = ["experiment=fork", "trainer.steps=300", "algo.alpha=10", "logger=none"]


def label(way: dict[str, Any]) -> str:
    return f"| {way['candidates'] or 'off'} | {way['guidance']:g} |"


def on_the_fork_task(folder: Path, seed: int) -> list[float]:
    run = train([*UNDERTRAINED, f"seed={seed}", f"hydra.run.dir={folder}"], data=fork_task.dataset(10_000, seed=0))
    rng, policy = np.random.default_rng(12345), load_policy(run.path)
    states = np.concatenate([fork_task.states(rng, 2_000, stage) for stage in (0, 1)])
    return [float(np.square(policy.act(states, seed=0, **way) - fork_task.best_action(states)).mean()) for way in WAYS]


def in_its_simulator(run: str) -> None:
    policy, origin = read_policy(run)
    assert origin.simulator is not None, f"{run} has no simulator."
    print("\n| Candidates | η | Return | ms for one observation |\n|---|---|---|---|")
    for way in WAYS:
        (result,) = evaluate([policy], [origin.seed], RealSimulator(origin.simulator), 20, **way)
        timer = timeit.Timer(lambda way=way: policy.act(np.zeros(policy.observation_size), **way))  # type: ignore[misc]
        milliseconds = 1000 * statistics.median(timer.repeat(200, 1))
        print(f"{label(way)} {result.return_mean:,.0f} ± {result.return_std:,.0f} | {milliseconds:.2f} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", metavar="RUN")
    run = parser.parse_args().run
    with tempfile.TemporaryDirectory() as scratch:
        errors = np.array([on_the_fork_task(Path(scratch, str(seed)), seed) for seed in range(3)])
    print("| Candidates | η | Action MSE of seeds 0, 1 and 2 |\n|---|---|---|")
    for way, misses in zip(WAYS, errors.T, strict=True):
        print(f"{label(way)} {', '.join(f'{error:.3f}' for error in misses)} |")
    if run:
        in_its_simulator(run)
    return int((errors[:, 1:] > errors[:, :1] / 2).any())


if __name__ == "__main__":
    raise SystemExit(main())
