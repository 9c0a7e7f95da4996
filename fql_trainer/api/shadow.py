"""Watching a policy beside the controller that is in charge."""

import dataclasses
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fql_trainer.api.arguments import Place, log_keys, path_of, remembered, working
from fql_trainer.api.rank import Effort
from fql_trainer.ope.changes import Change, changes_between
from fql_trainer.ope.learned.drift import Drift
from fql_trainer.ope.proposals import proposals
from fql_trainer.policy.storage import load_policy
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount
from fql_trainer.tuning.logs import newer_log
from fql_trainer.tuning.shadow import drift_since_training, step_table, unfamiliar_steps
from fql_trainer.tuning.trials.subject import run_at

#: Shadowing needs no rewards, so the new log may lack their columns.
NO_OUTCOMES: dict[str, Any] = {"dataset.reward": None, "dataset.limits": [], "dataset.success": None}
NO_OUTCOMES |= {"dataset.columns.reward": [], "dataset.sparse": False, "dataset.columns.intervention": []}


@dataclass(frozen=True, eq=False)
class Shadow:
    """What `shadow` returns. It prints as the command does.

    Args:
        run: The folder of the policy.
        steps: A row for each step, with the logged actions, the proposed ones, whether the step is `unfamiliar`, and
            whether the supervisor would give it to the `fallback`.
        unfamiliar: The share of the steps that are, or None for a policy that has no measure of this.
        drift: Whether the system has changed since the policy's data was logged, or None if that cannot be told.

    Example:
        >>> watched = shadow(run_folder, [f"dataset.path={data_file}"], steps=2)
        >>> list(watched.steps.columns)
        ['episode', 'step', 'action', 'proposed action', 'unfamiliar', 'fallback']
    """

    run: Path
    steps: pd.DataFrame
    unfamiliar: float | None
    drift: bool | None
    _changes: list[Change]
    _drift: Drift
    _logged_unfamiliar: float

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        actions = [
            {name: dataclasses.asdict(change)[name] for name in ("action", "logged", "policy")}
            for change in self._changes
        ]
        about_drift = {"drift": self.drift, "drift_finding": self._drift.finding, "error_ratios": self._drift.ratios}
        return {
            "run": str(self.run),
            "steps": len(self.steps),
            "actions": actions,
            "unfamiliar": self.unfamiliar,
        } | about_drift

    def __repr__(self) -> str:
        lines = [f"Over {amount(len(self.steps), 'step')}, from the log to what {self.run.name} would have done:"]
        lines += [f"  {change}" for change in self._changes]
        answer = {True: "yes", False: "no", None: "unknown"}[self.drift]
        about_drift = f"Drift: {answer}. {self._drift.finding}"
        if self.drift:
            about_drift += (
                " The system no longer behaves as in the policy's data, so estimates from that data may not hold."
            )
        return "\n\n".join(
            ["\n".join(lines), *(textwrap.fill(text, 100) for text in (self._about_flags(), about_drift))]
        )

    def _about_flags(self) -> str:
        if self.unfamiliar is None:
            return "This policy has no measure of unfamiliar steps."
        text = (
            f"Unfamiliar: {self.unfamiliar:.1%} of the steps with the proposed action, and "
            f"{self._logged_unfamiliar:.1%} with the logged one. The supervisor would give "
            f"{self.steps.fallback.mean():.1%} to the fallback."
        )
        if (counts := self.steps.groupby("episode").unfamiliar.sum()).max() > 0:
            first = self.steps.step[self.steps.unfamiliar & (self.steps.episode == counts.idxmax())].iloc[0]
            text += f" Episode {counts.idxmax():,} has the most: {counts.max():,}, from its step {first:,} on."
        return text


def shadow(run: Place, overrides: Sequence[str] = (), data: Any = None, *, steps: int | None = None) -> Shadow:
    """Show a policy a log step by step, with the actions that were really taken, and report what it would have done.

    Args:
        run: A run, or what `tune` returned, or the folder of either.
        overrides: `dataset.path` names the log. Other `dataset` keys are needed only where they differ from the run's.
        data: The log in memory, in place of a file.
        steps: The most updates for the learned simulator, if that has to be fitted.

    Example:
        >>> shadow(run_folder, [f"dataset.path={data_file}"], steps=2).unfamiliar <= 1
        True
    """
    changes, steps = log_keys(overrides), Effort.parse({"steps": steps}).steps
    with working():
        policy = load_policy(folder := run_at(path_of(run)))
        if policy.spec.team:
            raise UserError(f"shadow follows one system at a time, but {folder} steers a team. Compare it with rank.")
        dataset, _ = newer_log(folder, policy, NO_OUTCOMES | changes, data)
        numbers = np.arange(len(dataset))
        proposed = proposals(policy, dataset, numbers)
        table, drift = (
            step_table(policy, dataset, proposed),
            drift_since_training(folder, policy, dataset, remembered(run).data, steps),
        )
    unfamiliar, as_logged = None, 0.0
    if policy.scaling.coverage is not None:
        unfamiliar, as_logged = (
            float(table.unfamiliar.mean()),
            unfamiliar_steps(policy, dataset, dataset[:].actions).mean(),
        )
    return Shadow(folder, table, unfamiliar, drift.found, changes_between(dataset, numbers, proposed), drift, as_logged)
