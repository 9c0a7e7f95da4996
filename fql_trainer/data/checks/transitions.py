"""The last check of a reading: of the transitions that will be trained on, beside what the file held."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.episodes.outcomes import FEWEST_OUTCOMES, standing_out
from fql_trainer.data.rows import team_rewards
from fql_trainer.support.plurals import amount

#: Outcomes that are left out may hold the first share of the reward signal. From the second, there is a warning.
MOST_LOST, NOTABLE_LOSS = 0.5, 0.1
#: The share of the logged steps that may be left out without a warning.
MOST_LEFT_OUT = 0.2
#: An action copies an observation if they are equal in this share of the steps in which the action changes.
COPIED, FEWEST_CHANGES, SAMPLE = 0.95, 20, 200


def with_transitions_checked(dataset: Dataset, cut_rewards: np.ndarray) -> Dataset:
    """`cut_rewards` are those of the steps that an empty cell has ruled out, with NaN for an empty one."""
    rows = dataset.rows
    unfollowed = ~rows.final
    unfollowed[dataset.index] = False
    warnings = [*_about_rows_left_out(dataset, len(cut_rewards), int(unfollowed.sum())), *_about_copies(dataset)]
    if rows.reward_origin is None:
        return replace(dataset, warnings=[*dataset.warnings, *warnings])

    rewards = team_rewards(rows.rewards)
    trained, at_ends = rewards[dataset.index], rewards[unfollowed]
    if rows.reward_origin == "expression":  # it gives 0 where it lacks a next row
        at_ends = at_ends[at_ends != 0]
    left_out = np.concatenate([at_ends, cut_rewards])
    (lost, share), fault = standing_out(left_out, trained), None
    nothing_left, by_chance = not np.ptp(trained), 3 * len(left_out) / (len(left_out) + len(trained))
    if lost.any() and (nothing_left or (share > max(NOTABLE_LOSS, by_chance) and lost.sum() >= FEWEST_OUTCOMES)):
        message = _about_lost_rewards(dataset, int(lost.sum()), share, at_ends=bool(lost[: len(at_ends)].any()))
        warnings.append(message)
        fault = message if nothing_left or (share > MOST_LOST and dataset.episodes.rewards_outcomes) else None
    if not fault:
        warnings += _about_constant_rewards(dataset)
    return replace(dataset, warnings=[*dataset.warnings, *warnings], reward_fault=fault)


def _about_lost_rewards(dataset: Dataset, count: int, share: float, at_ends: bool) -> str:
    sources = dataset.rows.sources
    lost = f"{share:.0%} of the reward signal lies in {amount(count, 'row')} that cannot be trained on"
    if not at_ends:
        hold = "" if dataset.rows.holds else ", or set dataset.missing=hold for observations"
        return f"{lost}, because of an empty cell. Fill those cells in{hold}."
    cause = f"{lost}, because no next observation follows them and they are not marked as terminal."
    if "timeouts" in sources:
        keys = f"dataset.columns.terminated={sources['timeouts']} dataset.columns.truncated=[]"
        remedy = f"mark them as terminal in the data, or set {keys} if all episodes end so"
    elif "terminals" in sources:
        remedy = f"set {sources['terminals']} in those rows, or ignore that flag with dataset.columns.terminated=[]"
    else:
        remedy = "add a column that marks them as terminated"
    return f"{cause} If the episodes really end there, {remedy}. Otherwise, log the observation that followed."


def _about_constant_rewards(dataset: Dataset) -> Iterator[str]:
    rewards, terminates = dataset.rows.rewards[dataset.index], dataset.episodes.terminated[dataset.index].any()
    if np.ptp(rewards) == 0 and (rewards.flat[0] == 0 or not terminates):
        yield (
            f"There is no reward signal: every reward is {rewards.flat[0]:g}"
            f"{'' if terminates else ', and no episode terminates'}. So no action is better than another, "
            "and training can only imitate. Check the reward column, or add episodes with other outcomes."
        )


def _about_rows_left_out(dataset: Dataset, cut: int, unfollowed: int) -> Iterator[str]:
    trained = len(dataset)
    if (left_out := cut + unfollowed) <= MOST_LEFT_OUT * (trained + left_out):
        return
    counts = {"have an empty cell": cut, "have no next observation": unfollowed}
    causes = " and ".join(f"{count:,} {cause}" for cause, count in counts.items() if count)
    remedy = "Check the ends of episodes and the pauses in the log, and log each episode's final observation."
    if cut and dataset.rows.holds:
        remedy = "No value is held across a hole. Bridge short holes with dataset.max_gap, or leave out sparse columns."
    elif cut:
        remedy = "Leave out the columns that are often empty, or fill observations in with dataset.missing=hold."
    yield f"Only {trained:,} of {trained + left_out:,} rows are trained on, because {causes}. {remedy}"


def _about_copies(dataset: Dataset) -> Iterator[str]:
    rows = dataset.rows
    if rows.agents > 1:
        return
    index = dataset.index[np.roll(dataset.has_next_row, 1)[dataset.index]][:100_000]
    copies = {}
    for name, actions in zip(rows.action_columns, rows.actions.T, strict=True):
        changed = index[actions[index] != actions[index - 1]]
        # A rule may well set a switch or a choice to what is observed.
        if len(np.unique(actions[changed])) >= FEWEST_CHANGES:
            sample = changed[:: -(-len(changed) // SAMPLE)]
            equal = np.isclose(rows.observations[sample], actions[sample, None], rtol=1e-6, atol=0).mean(0)
            if (equal >= COPIED).any():
                copies[name] = rows.observation_columns[equal.argmax()]
    if copies:
        (action, observation), *others = copies.items()
        more = f", and so do {amount(len(others), 'more action column')}" if others else ""
        yield (
            f"The action {action} equals the observation {observation} of the same row{more}. A policy would learn "
            "to repeat what it sees, and so to stand still. Use the commands that were sent as the action. If the "
            "observation only records that command, leave it out of dataset.columns.observation."
        )
