"""Let `tune` choose with no simulator, measure every candidate in the true one, and print the table of docs/tuning.md.

python -m scripts.check_tune PENDULUM_FOLDER [--only DATASET ...] [KEY=VALUE ...]
"""

import argparse
import contextlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

from fql_trainer.cli.main import main as command
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.envs.simulator import RealSimulator
from fql_trainer.evaluation.rollouts import evaluate
from fql_trainer.policy.storage import load_policy
from fql_trainer.reports.evidence import read_evidence
from fql_trainer.runs.choice import read_choice
from scripts import building, plants
from scripts.benchmarks.workload import job_for

#: What env=pendulum sets for FQL, without its simulator.
PENDULUM = "dataset.reward_scale=0.1 model.hidden=[64,64] algo.lr=1e-3 algo.tau=0.02 algo.flow_steps=5"
PENDULUM += " trainer.steps=4000 trainer.batch_size=128"
BUILDING = "dataset.columns.observation=[Room,Outside,Price,Mode] dataset.columns.action=[Setpoint,Booster]"
BUILDING += " dataset.reward=-Energy*Price-Discomfort dataset.missing=hold dataset.clock=[day,week]"
BUILDING += " dataset.columns.external=[Outside,Price,Mode] dataset.limits=['Room>=17']"
SMALL = "model.hidden=[64,64] trainer.batch_size=128 trainer.steps=10000"
BUILDING += f" model.history=6 {SMALL}"
UNCONFOUNDED = "dataset.unconfounded=true"
#: The simulator, and its episodes.
TRUTH = {"halfcheetah": ("HalfCheetah-v5", 30), "pendulum": ("Pendulum-v1", 50)}
PLANTS = {"building": building.Plant(), "other": building.Plant(0.18, 0.08, 0.026, 0.027, 7.0, (8, 13))}
CONTROLLERS = {"quiet": {}, "explored": {"noise": 6, "flips": 0.1}}
DATASETS = ["halfcheetah", "halfcheetah_mixed", "pendulum_random", "pendulum"]
DATASETS += [f"{plant}_{log}" for plant in PLANTS for log in CONTROLLERS]
DATASETS += plants.LOGS
HEADINGS = "Data|Verdict|Chosen|The log|The best candidate|Breaks a limit (the log)|Model|Sure gain|Fitted Q"


def keys_for(name: str, pendulum_files: Path, runs: Path) -> list[str]:
    task, _, variant = name.partition("_")
    if name in plants.LOGS:
        runs.mkdir(parents=True, exist_ok=True)
        plants.play(plants.LOGS[name](120, 0)).to_csv(file := runs / f"{name}.csv", index=False)
        known = [] if name in plants.CONFOUNDED else [UNCONFOUNDED]
        return [*SMALL.split(), *plants.keys(plants.LOGS[name](1, 0)), *known, f"dataset.path={file}"]
    if task == "pendulum":
        return [*PENDULUM.split(), UNCONFOUNDED, f"dataset.path={pendulum_files / name}_v1.1.0.h5"]
    if task == "halfcheetah":
        recorded = job_for([f"env={name}", "experiment=quickstart"]).load_task().dataset.name
        return ["experiment=quickstart", f"dataset.id={recorded}"]
    if not (file := runs / task / f"{variant}.csv").exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        building.write(file.parent, PLANTS[task])
    return [*BUILDING.split(), UNCONFOUNDED, f"dataset.path={file}"]


def truth(name: str, run: Path) -> tuple[float, float]:
    """The true return, and the share of the steps that break the limit. A building's return is that of a day."""
    policy, task, rng = load_policy(run), name.partition("_")[0], np.random.default_rng(0)
    if name in plants.LOGS:
        return plants.score(plants.LOGS[name](100, 1), lambda rows, _: policy.decide(rows, seed=rng.integers(2**32)))
    if task in TRUTH:
        simulator, episodes = TRUTH[task]
        return evaluate([policy], [0], RealSimulator(SimulatorSpec(id=simulator)), episodes)[0].return_mean, 0.0

    def controller(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        decisions = policy.decide(rows, seed=int(rng.integers(2**32)))
        return decisions[building.ACTIONS[0]].to_numpy(), decisions[building.ACTIONS[1]].to_numpy()

    score = building.score(controller, PLANTS[task])
    return score["reward_a_day"], score["too_cold"]


def check(name: str, keys: list[str], folder: Path) -> str:
    with contextlib.redirect_stdout(sys.stderr):
        assert command(["tune", *keys, "env=none", "logger=none", f"hydra.sweep.dir={folder}"]) == 0
    (task, _, variant), choice, evidence = name.partition("_"), read_choice(folder), read_evidence(folder)
    if not (choice and evidence and evidence.logged.simulated):
        raise SystemExit(f"tune left no evidence in {folder}.")
    true = {candidate.run: truth(name, folder / candidate.run) for candidate in evidence.candidates}
    returns = {run: score[0] for run, score in true.items()}
    print(*(f"{run}: {score[0]:,.2f}, breaks {score[1]:.2%}" for run, score in true.items()), sep="\n", file=sys.stderr)
    best = max(returns, key=returns.__getitem__)
    if name in plants.LOGS:
        (logged, broken), style = plants.score(plants.LOGS[name](100, 1)), ",.0f"
    elif task in TRUTH:
        logged, broken, style = evidence.logged.simulated.mean, 0.0, ",.0f"
    else:
        score = building.score(building.PI(**CONTROLLERS[variant]), PLANTS[task])  # type: ignore[arg-type]
        logged, broken, style = score["reward_a_day"], score["too_cold"], ".1f"
    chosen = limit = ""
    if choice.chosen:
        run = Path(choice.chosen).name
        chosen = f"`{run}`: {returns[run]:{style}}"
        limit = "" if task in TRUTH else f"{true[run][1]:.1%} ({broken:.1%})"
    estimates = [
        (entry.simulated.mean, entry.simulated.sure_gain, entry.estimate)
        for entry in evidence.candidates
        if entry.simulated
    ]
    correlations = [
        f"{scipy.stats.spearmanr(values, list(returns.values())).statistic:.2f}"
        for values in zip(*estimates, strict=True)
    ]
    cells = [name, f"`{choice.verdict}`", chosen, f"{logged:{style}}", f"{returns[best]:{style}}", limit, *correlations]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pendulum", type=Path, metavar="PENDULUM_FOLDER", help="holds d3rlpy's two Pendulum files")
    parser.add_argument("--runs", type=Path, default=Path("outputs/check_tune"), help="where the runs go")
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE", help="further settings, such as seed=1")
    parser.add_argument("--only", choices=DATASETS, nargs="+", default=DATASETS, help="just these datasets")
    options = parser.parse_intermixed_args()
    runs = options.runs.resolve()
    folder = runs / "_".join(["grid", *options.keys]).replace("=", "_")
    print(f"| {HEADINGS.replace('|', ' | ')} |\n|{'---|' * len(HEADINGS.split('|'))}")
    for name in options.only:
        print(
            check(name, [*keys_for(name, options.pendulum.resolve(), runs), *options.keys], folder / name), flush=True
        )


if __name__ == "__main__":
    main()
