"""Compare `rank`'s estimates with the truth: on the fork task, and on a Pendulum sweep from random data.

python -m scripts.check_rank [dataset.path=PENDULUM_FILE]
"""

import argparse
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np

from fql_trainer import load_policy, train
from fql_trainer.api.rank import ranking as rank
from fql_trainer.cli.main import main as fql_trainer_main
from fql_trainer.runs.folder import runs_under
from fql_trainer.runs.saved import SavedRun
from fql_trainer.training.console import logging_to_console
from scripts import fork_task

MAX_FORK_ERROR, MAX_REGRET, CLEAR_GAP = 0.05, 50, 500


def fork_value(run: Path, discount: float) -> float:
    """The policy's true value, from 20,000 fresh states of each stage."""
    rng, policy = np.random.default_rng(12345), load_policy(run)
    states = [fork_task.states(rng, 20_000, stage) for stage in (0, 1)]
    first, second = (fork_task.reward(seen, policy.act(seen, seed=0)).mean() for seen in states)
    return float(first + discount * second)


def check_fork(folder: Path) -> tuple[bool, list[str]]:
    np.savez(data := folder / "fork.npz", allow_pickle=False, **fork_task.dataset(10_000, seed=0))
    common = ["experiment=fork", f"dataset.path={data}", "trainer.steps=2000", "logger=none"]
    ranking = rank(
        [train([*common, f"algo={name}", f"hydra.run.dir={folder / name}"]).path for name in ("fql", "flow_bc")]
    )
    rows, errors = ["| Fork task | Estimate | True value |", "|---|---|---|"], []
    for run, found in ranking.runs.items():
        truth = fork_value(run, ranking.discount)
        errors.append(abs(found.estimate - truth))
        rows.append(f"| `algo={run.name}` | {found.estimate:.3f} | {truth:.3f} |")
    return max(errors) <= MAX_FORK_ERROR, rows


def check_pendulum(folder: Path, overrides: list[str]) -> tuple[bool, list[str]]:
    common = ["env=pendulum", "logger=none", "eval.episodes=50", *overrides]
    fql_trainer_main(["-m", *common, "algo.alpha=0.03,0.1,0.3,1,3,10", f"hydra.sweep.dir={folder}"])
    train([*common, "trainer.steps=50", f"hydra.run.dir={folder / 'barely'}"])
    ranking = rank(runs_under(folder))
    truths = [SavedRun(run).for_the_user().summary["eval"]["return_mean"] for run in ranking.runs]
    rows = ["| Pendulum | Estimate | Interval | True return |", "|---|---|---|---|"]
    for (run, found), truth in zip(ranking.runs.items(), truths, strict=True):
        figures = f"{found.estimate:,.0f} | {found.low:,.0f} to {found.high:,.0f} | {truth:,.0f}"
        rows.append(f"| `{ranking.settings[run]}` | {figures} |")
    in_order = all(lower - higher <= CLEAR_GAP for higher, lower in combinations(truths, 2))
    return in_order and max(truths) - truths[0] <= MAX_REGRET, rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for the Pendulum runs")
    with tempfile.TemporaryDirectory() as scratch, logging_to_console():
        checks = [check_fork(Path(scratch)), check_pendulum(Path(scratch, "pendulum"), parser.parse_args().overrides)]
    for _, rows in checks:
        print("", *rows, sep="\n")
    return int(not all(passed for passed, _ in checks))


if __name__ == "__main__":
    raise SystemExit(main())
