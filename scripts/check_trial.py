"""Take the plants' logs from `tune` through `shadow` and `trial`, and print the figures of docs/trials.md.

python -m scripts.check_trial [--seeds 3 4 5] [--only PART ...]
"""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import fql_trainer
from fql_trainer.runs.choice import read_choice
from fql_trainer.runs.trial import Arm
from fql_trainer.tuning.trials.episodes import Outcomes
from fql_trainer.tuning.trials.schedule import draw
from fql_trainer.tuning.trials.verdict import compare
from scripts import choices, plants
from scripts.check_tune import SMALL

DITHERED = {"reactor": "Coolant", "reactor_upsets": "Coolant", "dosing": "Basal"}
PARTS = (*DITHERED, "equal_arms", "doubly_robust")
#: Each plant's trials, and the pairs of episodes in one.
TRIALS, PAIRS = 100, 100
LOGS_TO_SHADOW, LOGS_TO_ESTIMATE_FROM = 20, 100


def tuned(name: str, seed: int, runs: Path) -> Path:
    """It is not made again if the folder has a verdict."""
    if read_choice(folder := runs / f"{name}{seed}") is None:
        runs.mkdir(parents=True, exist_ok=True)
        plants.play(plants.LOGS[name](120, seed)).to_csv(file := runs / f"{name}{seed}.csv", index=False)
        keys = [
            *SMALL.split(),
            *plants.keys(plants.LOGS[name](1, 0)),
            "algo.alpha=0.03,0.3,3",
            "env=none",
            "logger=none",
        ]
        keys += [f"dataset.columns.dither={{{DITHERED[name]}:Dither}}", f"dataset.path={file}", f"seed={seed}"]
        with contextlib.redirect_stdout(sys.stderr):
            fql_trainer.tune([*keys, f"hydra.sweep.dir={folder}"])
    return folder


def trial_log(plant: plants.Plant, run: Path, arms: Sequence[Arm]) -> pd.DataFrame:
    """The policy acts with its supervisor, whose fallback is the incumbent."""
    policy, rng, is_its = fql_trainer.load_policy(run), np.random.default_rng(0), np.equal(arms, "policy")

    def controller(rows: pd.DataFrame, proposed: pd.DataFrame) -> pd.DataFrame:
        decided = policy.decide(rows, fallback=proposed, seed=rng.integers(2**32))
        return pd.concat([decided[is_its], proposed[~is_its]]).sort_index()

    log = plants.play(plant, controller)
    return log.assign(arm=np.take(arms, log.Run))


def first_answer(arms: Sequence[Arm], outcomes: Outcomes) -> tuple[str, int]:
    """With a look after every pair. A look in between would see the same pairs."""
    for pairs in range(1, len(arms) // 2 + 1):
        if (verdict := compare(arms[: 2 * pairs], outcomes, None).verdict) != "undecided":
            return verdict, pairs
    return "undecided", pairs


def check_plant(name: str, seed: int, runs: Path) -> str:
    choice = read_choice(folder := tuned(name, seed, runs))
    assert choice is not None
    line = f"{name}, seed {seed}: {choice.verdict}."
    if choice.chosen is None:
        return line
    run, rng = Path(choice.chosen), np.random.default_rng(seed)
    plant = plants.LOGS[name](1_000, 100 + seed)
    log = trial_log(plant, run, ["policy", "incumbent"] * 500)
    returns = plant.reward(log, log.groupby("Run").shift(-1)).groupby(log.Run).sum().to_numpy()
    broken, answers = plant.broken(log).groupby(log.Run).mean().to_numpy(), []
    for number in range(TRIALS):  # each draws its episodes from those
        arms = draw(PAIRS, number)
        drawn = 2 * rng.integers(500, size=len(arms)) + np.not_equal(arms, "policy")
        answers.append(first_answer(arms, Outcomes(returns[drawn], np.ones(len(arms)), {"limit": broken[drawn]})))
    line += f" It truly returns {returns[::2].mean():,.1f}, and the incumbent {returns[1::2].mean():,.1f}."
    for verdict, pairs in pd.DataFrame(answers).groupby(0)[1]:
        line += (
            f" {len(pairs)} trials say {verdict}, {(pairs <= 10).sum()} within 10 pairs (median {pairs.median():g})."
        )
    if name == "reactor":
        for activity in (1.0, 0.95):
            logs = (plants.play(plants.Reactor(20, 1_000 * seed + n, activity=activity)) for n in range(LOGS_TO_SHADOW))
            drifted = sum(bool(fql_trainer.shadow(folder, data=each).drift) for each in logs)
            line += f" With an activity of {activity:g}, {drifted} of {LOGS_TO_SHADOW} logs drift."
    return line


def check_equal_arms(seed: int) -> str:
    rng, lines = np.random.default_rng(seed), []
    kinds = {"Student's t with 2 degrees of freedom": lambda: rng.standard_t(2, 2 * PAIRS)}
    kinds["log-normal losses"] = lambda: -rng.lognormal(0, 2, 2 * PAIRS)
    for kind, returns in kinds.items():
        ever: list[set[str]] = []
        for number in range(1_000):
            arms, outcomes = draw(PAIRS, number), Outcomes(returns(), np.ones(2 * PAIRS), {})
            ever.append({compare(arms[: 2 * pairs], outcomes, None).verdict for pairs in range(1, PAIRS + 1)})
        better, worse = (sum(verdict in each for each in ever) for verdict in ("better", "worse"))
        lines.append(f"Equal arms, {kind}: of 1,000 trials, {better} ever say better, and {worse} worse.")
    return "\n".join(lines)


def check_doubly_robust(seed: int, runs: Path) -> str:
    """The fit is short, so that the critic is wrong and the propensities have something to correct."""
    keys = ["algo=dqn", "model.hidden=[32]", "trainer.steps=1000", "algo.discount=0.9", "logger=none", "env=none"]
    with contextlib.redirect_stdout(sys.stderr):
        run = fql_trainer.train([*keys, f"hydra.run.dir={runs / f'choices{seed}'}"], choices.log(500, seed))
    policy = fql_trainer.load_policy(run)
    truth, covered = choices.value(lambda rows: policy.decide(rows).action.to_numpy(), 0.9), 0
    for number in range(LOGS_TO_ESTIMATE_FROM):
        log = choices.log(500, 1_000 * seed + number + 1)
        row = fql_trainer.rank(run, ["dataset.columns.propensity=propensity"], log, steps=200, fits=2).iloc[0]
        covered += row.doubly_robust_low <= truth <= row.doubly_robust_high
    return f"The doubly robust interval covers the true value in {covered} of {LOGS_TO_ESTIMATE_FROM} logs."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4, 5, 6, 7], help="of the logs and their training")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS, help="just these parts")
    parser.add_argument("--runs", type=Path, default=Path("outputs/check_trial"), help="where the runs go")
    options = parser.parse_args()
    for part in options.only:
        if part == "equal_arms":
            print(check_equal_arms(options.seeds[0]), flush=True)
        elif part == "doubly_robust":
            print(check_doubly_robust(options.seeds[0], options.runs), flush=True)
        else:
            for seed in options.seeds:
                print(check_plant(part, seed, options.runs), flush=True)


if __name__ == "__main__":
    main()
