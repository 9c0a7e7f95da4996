"""Repeat published scores on regenerated data, and put them into docs/results.md beside the published ones.

It uses the papers' budgets on a GPU, and smaller ones for Adroit otherwise. If it is stopped, it goes on where it was.
"""

import argparse
from dataclasses import dataclass

from fql_trainer.reports.results import Study
from fql_trainer.support.device import pick_device
from scripts import adroit_experts
from scripts.results_page import as_typed, budget, command_line, figure, places, publish, train, trained_on

NAMES = {"bc": "BC", "iql": "IQL", "rebrac": "ReBRAC", "fql": "FQL", "ifql": "IFQL"}
#: Normalised scores on D4RL's expert data. FQL's are from its paper, and the others from corl-team/CORL.
ADROIT = {
    "door": {"bc": 105, "iql": 107, "rebrac": 106, "fql": 104},
    "hammer": {"bc": 127, "iql": 129, "rebrac": 134, "fql": 125},
    "pen": {"bc": 110, "iql": 128, "rebrac": 152, "fql": 142},
    "relocate": {"bc": 108, "iql": 106, "rebrac": 108, "fql": 107},
}
#: Success in per cent on task 1 after 100,000 updates, with chunks of 5 and α = 300, from ColinQiyangLi/qam.
OGBENCH = {"puzzle-3x3": {"fql": 11, "ifql": 100}, "scene": {"fql": 19, "ifql": 99}}

#: Episodes of an expert, in D4RL and on a CPU.
EPISODES = {"full": 5_000, "small": 500}
SMALL = "model.hidden=[256,256] trainer.steps={steps} algo.lr=2e-3 algo.lr_schedule=cosine dataset.normalize=true"
#: Updates on a CPU.
STEPS = {"door": 15_000, "hammer": 30_000, "pen": 30_000, "relocate": 30_000}
#: At the papers' rate, the target networks would not carry the values through an episode in so few updates.
QUICK_TARGETS = "algo.tau=0.05"
#: What each algorithm adds to `SMALL`. docs/results.md gives the reason for ReBRAC's discount.
SMALL_FOR = {"bc": "", "iql": QUICK_TARGETS, "rebrac": f"{QUICK_TARGETS} algo.discount=0.995", "fql": QUICK_TARGETS}
CHUNKED = "dataset.recorded=true dataset.sparse=true algo.chunk=5 trainer.steps=100000 eval.average_last=1"


@dataclass(frozen=True)
class Comparison:
    """The `keys` of each algorithm's runs, and its `published` value of the `metric`."""

    keys: dict[str, list[str]]
    published: dict[str, int]
    metric: str
    seeds: str

    def commands(self, options: argparse.Namespace) -> dict[str, list[str]]:
        return {
            name: ["-m", f"algo={name}", *self.keys[name], *options.keys, f"seed={options.seeds or self.seeds}"]
            for name in self.published
            if name in options.algos
        }


def adroit(task: str, full: bool) -> Comparison:
    def keys(name: str) -> list[str]:
        small = [*SMALL.format(steps=STEPS[task]).split(), *SMALL_FOR[name].split()]
        return [f"env={task}_expert", "dataset.path=$DATA", *([] if full else small)]

    return Comparison({name: keys(name) for name in ADROIT[task]}, ADROIT[task], "normalized_score", "0,1,2")


def ogbench(world: str, full: bool) -> Comparison:
    keys = ["env=ogbench", f"env.id={world}-play-singletask-task1-v0", *CHUNKED.split()]
    return Comparison(dict.fromkeys(OGBENCH[world], keys), OGBENCH[world], "success_rate", "0,1,2" if full else "0")


def table(comparison: Comparison, study: Study) -> list[str]:
    data, scored = study.dataset, comparison.metric == "normalized_score"
    about = f"The data is {data.episodes:,} regenerated episodes"
    if scored and (simulator := study.settings[0].runs[0].summary.simulator) and data.mean_return is not None:
        about += f", with a mean score of **{simulator.normalized_score(data.mean_return):.1f}**"
    what = "Score" if scored else "Success, %"
    lines = [f"{about}. {trained_on(study)}", ""]
    lines += [f"| | {what} | Published | Seeds that finished | Networks | Updates |", "|---|---|---|---|---|---|"]
    for setting in study.settings:
        name = setting.runs[0].settings.algo.name
        values = [value * (1 if scored else 100) for value in setting.values(comparison.metric)]
        ours = figure(values, ".1f" if scored else ".0f")
        lines += [f"| {NAMES[name]} | {ours} | {comparison.published[name]} | {budget(setting)} |"]
    return lines


def main(arguments: list[str] | None = None) -> None:
    parser = command_line(__doc__, "EXPERTS_FOLDER", "door.npz and the like", "published")
    parser.add_argument("--only", choices=[*ADROIT, *OGBENCH], nargs="+", help="default: each expert, and OGBench")
    parser.add_argument("--algos", choices=NAMES, nargs="+", default=[*NAMES], help="default: all")
    parser.add_argument("--seeds", metavar="0,1,2", help="default: three, or one for OGBench on a CPU")
    parser.add_argument("--episodes", type=int, help="of an expert; default: D4RL's on a GPU, and else a tenth")
    options, device = parser.parse_intermixed_args(arguments), pick_device("auto")
    full, experts = device.type == "cuda", {task: options.folder / f"{task}.npz" for task in ADROIT}
    tasks = options.only or [task for task in ADROIT if experts[task].is_file()]
    for missing in [task for task in tasks or ["door"] if task in ADROIT and not experts[task].is_file()]:
        parser.error(f"{experts[missing]} is missing. docs/results.md says what the experts' files are.")
    changes = [f"{name}={value}" for name in ("seeds", "episodes") if (value := getattr(options, name))]
    runs, page = places(options, [*options.keys, *changes])
    for task in options.only or [*tasks, *OGBENCH]:
        comparison = adroit(task, full) if task in ADROIT else ogbench(task, full)
        if not (commands := comparison.commands(options)):
            print(f"Skipping {task}, which has published scores only for {', '.join(comparison.published)}.")
            continue
        name, paths = task, {}
        if task in ADROIT:
            name += f"-{adroit_experts.digest(experts[task])}"  # a corrected file gets new data and new runs
            episodes = options.episodes or EPISODES["full" if full else "small"]
            paths["DATA"] = options.runs.resolve() / "data" / f"{name}-expert-regenerated-{episodes}"
            adroit_experts.regenerate(experts[task], episodes, paths["DATA"])
        study = train(commands, runs / name, paths)
        whole = len(commands) == len(comparison.published)
        publish(task, [*table(comparison, study), "", *as_typed(commands)], page if whole else None)


if __name__ == "__main__":
    main()
