"""Train every algorithm with its preset on our own datasets, and put the tables into docs/results.md.

If it is stopped, it goes on where it was.
"""

from fql_trainer.reports.results import Setting, Study
from scripts.results_page import as_typed, budget, command_line, figure, places, publish, train, trained_on

EVERY_ALGORITHM = "algo=fql,iql,ifql,rebrac,bc,flow_bc"
PENDULUM = f"env=pendulum eval.episodes=30 {EVERY_ALGORITHM} dataset.path=$PENDULUM"
#: The keys of each table's sweep.
TABLES = {
    "halfcheetah": f"env=halfcheetah dataset.recorded=true {EVERY_ALGORITHM}",
    "halfcheetah_mixed": f"env=halfcheetah_mixed {EVERY_ALGORITHM}",
    "pendulum_random": f"{PENDULUM}/pendulum_random_v1.1.0.h5",
    "pendulum_replay": f"{PENDULUM}/pendulum_v1.1.0.h5",
    "spread_discrete": "env=simple_spread algo=dqn mixer=qmix,vdn,iql",
    "spread_continuous": "env=simple_spread algo=fql mixer=qmix,vdn,iql",
}


def row(setting: Setting) -> str:
    config, returns = setting.runs[0].settings.model_dump(), setting.values("return_mean")
    name = f"`algo={config['algo']['name']}" + (f" mixer={config['mixer']['name']}`" if config["mixer"] else "`")
    style = ",.0f" if max(map(abs, returns), default=0) >= 100 else ".1f"
    return f"| {name} | {figure(returns, style)} | {budget(setting)} |"


def table(study: Study) -> list[str]:
    data, logged = study.dataset, f"{study.dataset.mean_return:,.1f}".replace("-", "−")
    lines = [
        f"The data is {data.episodes:,} episodes, with a mean return of **{logged}**. {trained_on(study)}",
        "",
    ]
    lines += ["| | Return | Seeds that finished | Networks | Updates |", "|---|---|---|---|---|"]
    return [*lines, *map(row, study.settings)]


def main(arguments: list[str] | None = None) -> None:
    parser = command_line(__doc__, "PENDULUM_FOLDER", "d3rlpy's two Pendulum files", "results")
    parser.add_argument("--only", choices=TABLES, nargs="+", default=[*TABLES], help="default: all")
    options = parser.parse_intermixed_args(arguments)
    runs, page = places(options, options.keys)
    for key in options.only:
        commands = {key: ["-m", *TABLES[key].split(), *options.keys, "seed=0,1,2"]}
        study = train(commands, runs, {"PENDULUM": options.folder.resolve()})
        publish(key, [*table(study), "", *as_typed(commands)], page)


if __name__ == "__main__":
    main()
