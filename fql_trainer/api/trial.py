"""Planning a randomised comparison with the incumbent, and reading its log."""

import dataclasses
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fql_trainer.api.arguments import Place, log_keys, path_of, remembered, working
from fql_trainer.data.extras import TRIAL_EPISODE
from fql_trainer.policy.storage import load_policy
from fql_trainer.runs.trial import TrialVerdict, write_trial
from fql_trainer.support.errors import UserError
from fql_trainer.support.files import BEST
from fql_trainer.support.schema import Positive, Settings, Whole
from fql_trainer.tuning.logs import newer_log, own_log
from fql_trainer.tuning.trials import planning, schedule
from fql_trainer.tuning.trials.episodes import arms_of, episodes_of_a_trial, outcomes_of
from fql_trainer.tuning.trials.subject import record, run_at, trial_of
from fql_trainer.tuning.trials.verdict import compare


class PlanOptions(Settings):
    gain: Positive | None = None
    seed: Whole | None = None


@dataclass(frozen=True, eq=False)
class Trial:
    """What `trial` returns. It prints as the command does.

    Args:
        run: The folder of the policy on trial.
        verdict: `"better"`, `"worse"` or `"undecided"`, which a plan always is.
        reason: Why, in a few sentences. For a plan, how long the trial should take.
        episodes: A row for each episode, with its `arm`. From a log, also its `return` and the share of its steps that
            break each limit.
        text: What the command prints.
        pairs: How many pairs of episodes were compared, or are likely to be needed.
        gain, low, high: The gain in each episode's return, and its 95% interval. A plan has only the estimate.
        follows_the_plan: False if the log's arms are not those of a randomised trial.
        earlier: What an earlier look has found.

    Example:
        >>> trial(run_folder, plan="plan.csv").episodes.arm.value_counts().tolist()
        [100, 100]
    """

    run: Path
    verdict: TrialVerdict
    reason: str
    episodes: pd.DataFrame
    text: str
    pairs: int | None
    gain: float | None
    low: float | None = None
    high: float | None = None
    follows_the_plan: bool = True
    earlier: TrialVerdict = "undecided"

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        names = (field.name for field in dataclasses.fields(self) if field.name not in ("episodes", "text"))
        return {name: getattr(self, name) for name in names} | {"run": str(self.run)}

    def __repr__(self) -> str:
        return self.text


def trial(
    run: Place,
    overrides: Sequence[str] = (),
    data: Any = None,
    *,
    plan: Place | None = None,
    gain: float | None = None,
    seed: int | None = None,
) -> Trial:
    """Write the schedule of a trial against the incumbent or, given that trial's log, say what it shows so far.

    Args:
        run: A run, or what `tune` returned, or the folder of either.
        overrides: `dataset.path` names the log. Other `dataset` keys are needed only where they differ from the run's.
        data: The log in memory, in place of a file.
        plan: The CSV file to write the schedule to. With a log, a schedule to follow in place of the stored one.
        gain: The gain in each episode's return to plan for. By default, it is the estimated one.
        seed: Draws a new schedule. Without it, a run keeps the one that it has.

    Example:
        >>> trial(run_folder, plan="plan.csv").verdict
        'undecided'
    """
    changes, options = log_keys(overrides), PlanOptions.parse({"gain": gain, "seed": seed})
    has_a_log = data is not None or bool(changes.keys() & {"dataset.path", "dataset.id"})
    if has_a_log and options != PlanOptions():
        raise UserError("--gain and --seed are for planning a trial. Leave them out to read its log.")
    with working():
        if has_a_log:
            return _read(run_at(path_of(run), prefers_a_trial=True), changes, data, path_of(plan) if plan else None)
        if plan is None:
            raise UserError("Add --plan FILE to plan a trial, or dataset.path=FILE to read its log.")
        return _plan(run_at(path_of(run)), path_of(plan), options, remembered(run).data)


def _plan(run: Path, file: Path, options: PlanOptions, trained_on: Any) -> Trial:
    earlier, gain, baseline = trial_of(run, for_a_new_plan=True), options.gain, None
    try:
        task, settings = own_log(run, trained_on)
    except UserError as error:
        reason = f"How long it will take is not known without the data that the run was trained on. {error}"
    else:
        baseline = planning.baseline_of(task.dataset, settings.dataset)
        gain = gain or planning.estimated_gain(run, baseline)
        reason = planning.about_the_duration(gain, baseline)
    pairs = planning.pairs_needed(gain, baseline)
    stored = planning.planned(earlier.weights, earlier, options.seed, pairs, baseline.block if baseline else None)
    schedule.write_schedule(file, stored.arms)
    write_trial(run, stored)
    blocks = (
        f" The log has no episodes to go by, so every {stored.block:,} steps count as one, from its first row on."
        if stored.block
        else ""
    )
    paragraphs = [
        f"Wrote the schedule of {len(stored.arms):,} episodes for {run.name} to {file}.{blocks} {reason}",
        "Log the trial as before, with a column arm that holds policy or incumbent as the schedule does. Keep policy "
        "there when the supervisor hands a step to the fallback. If rows may be lost, log the schedule's episode too, "
        f"in a column {TRIAL_EPISODE}. Read the log as often as you like, with:",
    ]
    command = f"fql-trainer trial {os.path.relpath(run)} dataset.path=LOG"
    text = "\n\n".join([*(textwrap.fill(paragraph, 100) for paragraph in paragraphs), f"  {command}"])
    return Trial(run, "undecided", reason, pd.DataFrame({"arm": stored.arms}), text, pairs, gain)


def _read(run: Path, changes: Mapping[str, Any], data: Any, plan: Path | None) -> Trial:
    stored, policy = trial_of(run), load_policy(run)
    blocks = {"dataset.max_episode_steps": stored.block} if stored.block else {}
    dataset, settings = newer_log(run, policy, {"dataset.columns.arm": "arm", **blocks, **changes}, data)
    dataset.require_rewards()
    episode, are_the_plans = episodes_of_a_trial(dataset)
    outcomes = outcomes_of(dataset, settings, bool(policy.scaling.endless), episode)
    (arms, is_mixed), count = arms_of(dataset, episode), len(outcomes.returns)  # without one that is still running
    arms, numbers = arms[:count], np.unique(episode)[:count] if are_the_plans else np.arange(count)
    planned = schedule.read_schedule(plan, settings) if plan else stored.arms
    departure = schedule.departure(arms, numbers, planned) if planned else None
    if not planned or planned != stored.arms:
        departure = departure or schedule.why_not_random(arms)
    if is_mixed[:count].any():
        departure = (
            f"the arm changes within episode {numbers[is_mixed.argmax()]:,} (counting from 0). If blocks of steps were "
            f"assigned, log the number of each in a column {TRIAL_EPISODE}"
        )
    found = compare(arms, outcomes, departure)
    text = textwrap.fill(f"Trial of {run.name}: {found.verdict}. {found.reason}", 100)
    if found.verdict != "undecided":
        is_a_candidate = record(run, stored.model_copy(update={"verdict": found.verdict, "reason": found.reason}), text)
        if is_a_candidate and found.verdict == "better":
            text += f"\n\nThe run is linked as {os.path.relpath(run.parent / BEST)}"
    if stored.verdict not in ("undecided", found.verdict):
        outcome = "that stands" if found.verdict == "undecided" else "this one replaces it"
        text += f"\n\nAn earlier look found it {stored.verdict}, and {outcome}."
    episodes = pd.DataFrame({"arm": arms, "return": outcomes.returns, **outcomes.broken})
    return Trial(
        run,
        found.verdict,
        found.reason,
        episodes,
        text,
        found.pairs,
        found.gain,
        found.low,
        found.high,
        not departure,
        stored.verdict,
    )
