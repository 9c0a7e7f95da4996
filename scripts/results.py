"""Train every algorithm on every dataset of docs/results.md, and write that page.

python -m scripts.results PENDULUM_FOLDER

It uses the papers' sizes on a GPU, and small networks otherwise. If it is stopped, it goes on where it was.
"""

import argparse
import shlex
from dataclasses import dataclass
from pathlib import Path

import jinja2

from fql_trainer.cli.main import main as fql_trainer_main
from fql_trainer.device import pick_device
from fql_trainer.report.results import Setting, read_studies
from fql_trainer.report.statistics import iqm
from fql_trainer.training.folder import runs_under
from scripts.benchmarks.workload import hardware

ROOT = Path(__file__).parents[1]
SEEDS = "seed=0,1,2"
EVERY_ALGORITHM = "algo=fql,iql,ifql,rebrac,bc,flow_bc"


@dataclass(frozen=True)
class Table:
    """One dataset. Its runs are the `common` keys with each of the `sweeps`, and on a CPU the `small` keys too."""

    name: str
    common: str
    sweeps: list[str]
    small: str = ""
    #: In place of `sweeps` on a CPU, where a few thousand updates need other settings.
    small_sweeps: list[str] | None = None

    def commands(self, gpu: bool) -> list[list[str]]:
        sweeps = self.sweeps if gpu else self.small_sweeps or self.sweeps
        return [["-m", *f"{self.common} {'' if gpu else self.small} {sweep}".split(), SEEDS] for sweep in sweeps]


def halfcheetah(name: str, preset: str, alpha: float) -> Table:
    small = [
        f"algo=fql algo.normalize_q_loss=true algo.alpha={alpha}",
        "algo=iql algo.tau=0.02 dataset.normalize=true",
        f"algo=rebrac algo.tau=0.02 algo.alpha={alpha / 6:.2g}",  # its penalty sums the six actions, and FQL's averages
        "algo=ifql algo.tau=0.02 algo.flow_steps=5",
    ]
    small = [*(f"{keys} trainer.compile=true" for keys in small), "algo=bc,flow_bc"]
    return Table(
        name,
        f"env={preset} dataset.recorded=true",
        [EVERY_ALGORITHM],
        "experiment=quickstart eval.every=8000",
        small,
    )


def pendulum(name: str, file: str) -> Table:
    return Table(name, f"env=pendulum dataset.path=$PENDULUM/{file}", [EVERY_ALGORITHM])


TABLES = {
    "halfcheetah": halfcheetah("HalfCheetah, noisy", "halfcheetah", 0.03),
    "halfcheetah_mixed": halfcheetah("HalfCheetah, mixed", "halfcheetah_mixed", 1),
    "pendulum_random": pendulum("Pendulum, random", "pendulum_random_v1.1.0.h5"),
    "pendulum_replay": pendulum("Pendulum, replay", "pendulum_v1.1.0.h5"),
    "spread_discrete": Table("Teams, discrete", "env=simple_spread", ["algo=dqn mixer=qmix,vdn,iql"]),
    "spread_continuous": Table(
        "Teams, continuous", "env=simple_spread", ["algo=fql mixer=vdn", "algo=fql mixer=qmix,iql"]
    ),
}


def train(table: Table, folder: Path, pendulum_files: Path, gpu: bool) -> None:
    for number, command in enumerate(table.commands(gpu)):
        words = [word.replace("$PENDULUM", str(pendulum_files)) for word in command]
        if fql_trainer_main([*words, "logger=none", f"hydra.sweep.dir={folder / str(number)}"]) not in (0, 1):
            raise SystemExit(f"{shlex.join(command)} could not be run.")  # 1 is a run that diverged, which is a result


def row(setting: Setting) -> str:
    config, returns = setting.runs[0].config, setting.values("return_mean")
    name = f"`algo={config['algo']['name']}" + (f" mixer={config['mixer']['name']}`" if config["mixer"] else "`")
    style = ",.0f" if max(map(abs, returns), default=0) >= 100 else ".1f"
    figures = iqm([returns]).text(style).replace("-", "−") if returns else ""
    return f"| {name} | {figures} | {len(returns)} of {len(setting.runs)} | {config['trainer']['steps']:,} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pendulum", type=Path, metavar="PENDULUM_FOLDER", help="holds d3rlpy's two Pendulum files")
    parser.add_argument("--runs", type=Path, default=ROOT / "outputs/results", help="where the runs go")
    parser.add_argument("--only", choices=TABLES, nargs="+", help="train just these, and write no page")
    options, device = parser.parse_args(), pick_device("auto")
    gpu, sections = device.type == "cuda", {}
    for key in options.only or TABLES:
        train(TABLES[key], options.runs / key, options.pendulum.resolve(), gpu)
        (study,) = read_studies(runs_under(options.runs / key))
        sections[key] = {
            "name": TABLES[key].name,
            "data": study.dataset,
            "rows": [row(setting) for setting in study.settings],
            "commands": [" ".join(["python -m fql_trainer", *command]) for command in TABLES[key].commands(gpu)],
        }
    if not options.only:
        page = jinja2.Template((ROOT / "scripts/results.md.jinja").read_text(), trim_blocks=True)
        (ROOT / "docs/results.md").write_text(page.render(sections=sections, gpu=gpu, hardware=hardware(device)) + "\n")


if __name__ == "__main__":
    main()
