"""Save a W&B view of a project's runs: returns by setting with a band over seeds, losses, Q range and speed.

It needs `wandb login`, and the extra: scripts/setup workspace
"""

import argparse

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as views

#: The config key that is the same for all seeds of one setting.
SETTING = "setting"


def plot(title: str, *metrics: str) -> panels.LinePlot:
    """The mean over a setting's seeds, within a band of one standard deviation."""
    return panels.LinePlot(
        title=title,
        y=list(metrics),
        aggregate=True,
        groupby=SETTING,
        groupby_aggfunc="mean",
        groupby_rangefunc="stddev",
        title_x="update",
    )


def workspace(entity: str, project: str) -> views.Workspace:
    sections = {
        "Returns": [
            plot("Return", "eval/return_mean"),
            plot("Normalised score", "eval/normalized_score"),
            plot("Success rate", "eval/success_rate"),
        ],
        "Losses": [plot(name, f"train/{name}") for name in ("loss_qvalue", "loss_actor", "loss_flow")],
        "Q range": [plot("Q of the data's actions", "train/q_min", "train/q_mean", "train/q_max")],
        "Speed": [plot("Updates per second, for each run", "time/updates_per_second")],
    }
    return views.Workspace(
        entity=entity,
        project=project,
        name="fql_trainer",
        sections=[views.Section(name=name, panels=[*plots], is_open=True) for name, plots in sections.items()],
        settings=views.WorkspaceSettings(max_runs=64),
        runset_settings=views.RunsetSettings(groupby=[views.Config(SETTING)]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default="fql_trainer")
    options = parser.parse_args()
    if not wandb.login(prompt=False, verify=False):
        parser.error("W&B is not logged in. Run `wandb login` first.")
    print(workspace(options.entity, options.project).save().url)


if __name__ == "__main__":
    main()
