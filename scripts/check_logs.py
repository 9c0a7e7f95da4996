"""Measure what a history and a success label are worth, and print the tables of docs/checks.md.

python -m scripts.check_logs [--only pendulum reacher reacher_holding] [KEY=VALUE ...]
"""

import argparse
from pathlib import Path

from scripts import log_tasks
from scripts.results_page import figure, train

COMMON = "-m plugins=[scripts.log_tasks] seed=0,1,2 eval.every=100000"
PENDULUM = "env=pendulum env.id=PendulumWithoutSpeed-v0 eval.episodes=30"
REACHER = "env=gym env.id=ReacherWithSuccess-v0 dataset.path=$DATA eval.episodes=100 model.hidden=[128,128]"
REACHER += " algo.lr=1e-3 algo.lr_schedule=cosine trainer.steps=6000"
CLONE, FQL = "algo=bc dataset.keep=successful", "algo=fql dataset.success=success"
SMALL_FQL = "algo.flow_steps=5 algo.tau=0.02"
#: For each check, the keys of all its runs, the figure to report, and the keys of each row.
CHECKS = {
    "pendulum": (
        PENDULUM,
        "return_mean",
        ["model.history=1", "model.history=3", "model.history=3 model.history_actions=true"],
    ),
    "reacher": (
        REACHER,
        "success_rate",
        [
            "algo=bc",
            CLONE,
            f"{CLONE} model.history=3",
            f"{CLONE} model.history=3 model.history_actions=true",
            FQL,
            f"{FQL} algo.alpha=10",
            f"{FQL} algo.td_steps=1",
        ],
    ),
    "reacher_holding": (f"{REACHER} +env.kwargs.stops=false", "success_rate", [CLONE, FQL]),
}
DEMONSTRATIONS = 600


def check(name: str, folder: Path, more: list[str]) -> None:
    (keys, metric, rows), data = CHECKS[name], folder / "demonstrations.hdf5"
    folder.mkdir(parents=True, exist_ok=True)
    lines = [name]
    if metric == "success_rate":
        share = log_tasks.write_demonstrations(data, DEMONSTRATIONS, seed=0, stops=name == "reacher")
        lines = [f"{name}: {share:.0%} of {DEMONSTRATIONS} demonstrations succeed"]
    for number, row in enumerate(rows):
        command = f"{COMMON} {keys} {row} {SMALL_FQL if row.startswith(FQL) else ''}".split()
        (setting,) = train({str(number): [*command, *more]}, folder, {"DATA": data}).settings
        values = [value * (100 if metric == "success_rate" else 1) for value in setting.values(metric)]
        lines.append(f"| `{row}` | {figure(values, ',.0f')} |")
    print(*lines, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE", help="for every run")
    parser.add_argument("--only", choices=CHECKS, nargs="+", default=[*CHECKS], help="default: all")
    parser.add_argument("--runs", type=Path, default=Path("outputs/check_logs"), help="where the runs go")
    options = parser.parse_intermixed_args()
    for name in options.only:
        check(name, options.runs.resolve() / name, options.keys)


if __name__ == "__main__":
    main()
