"""Warnings about data that can be trained on, but may not mean what it seems to."""

from collections.abc import Iterator

import numpy as np

from fql_trainer.data.actions import Actions
from fql_trainer.data.cameras import FRAME
from fql_trainer.data.column import spans
from fql_trainer.data.episodes.endings import FEWEST_STEPS_OF_A_PATTERN, has_one_flag
from fql_trainer.data.episodes.find import Episodes, last_steps
from fql_trainer.data.levels import looks_one_hot
from fql_trainer.data.rows import Rows, of_the_team
from fql_trainer.specs import Vector
from fql_trainer.support.plurals import amount

#: A jump is large for its column, and this many times what nine steps in ten stay under: the first figure if several
#: columns jump at once, and the second for one alone.
JUMP = 5, 25
#: A matrix with at least this many rows and columns may well be meant as an image.
SIDE_OF_AN_IMAGE = 32


def about_episodes(rows: Rows, episodes: Episodes) -> Iterator[str]:
    """For each dataset of a mixture by itself."""
    yield from _about_ends(rows, episodes)
    if "observation" in rows.next and (gaps := episodes.gaps).any():
        yield (
            f"In {gaps.sum():,} of {len(gaps):,} rows, first in row {gaps.argmax()}, the next observation is not the "
            "following row's observation, though no episode ends there. These rows are still trained on, but n-step "
            "targets stop at them, and the number of episodes and their returns may be wrong. Save the rows in order, "
            "with their timeouts."
        )
    yield from _about_jumps(rows, episodes)
    yield from _about_padding(rows)


def data_warnings(rows: Rows, episodes: Episodes, actions: Actions) -> Iterator[str]:
    yield from _about_choices(rows, actions) if actions.discrete else _about_bounds(rows, actions)
    yield from _about_columns("Observation", rows.observations, rows.observation_columns)
    yield from _about_columns("Action", rows.actions, rows.action_columns)
    yield from _about_cameras(rows)
    yield from _about_copies(rows, episodes)


def _about_ends(rows: Rows, episodes: Episodes) -> Iterator[str]:
    last, steps = last_steps(episodes.ends, rows.final)
    terminated = of_the_team(episodes.terminated)[last]
    by_agent = episodes.terminated.reshape(len(rows), -1)
    if (
        rows.agents > 1
        and (by_agent[:-1] & ~by_agent[1:] & ~(episodes.ends | np.roll(rows.final, -1))[:-1, None]).any()
    ):
        yield (
            f"The second axis is read as {rows.agents} agents, but one of them terminates and then goes on, as "
            "parallel environments do. If that is what they are, set dataset.second_axis=environments."
        )
    if (
        steps.max() == 1
        or episodes.rewards_outcomes
        or (rows.reward_origin == "success" and rows.marks.terminated is None)
    ):
        return
    if (
        len(last) == 1
        and not (terminated[0] or episodes.limit)
        and (rows.marks.ends is None or not rows.marks.ends[-1])
    ):
        yield (
            f"No row is marked as an episode's end, so all {len(rows):,} count as one episode. "
            "If episodes ended at a time limit, set dataset.max_episode_steps."
        )
    if rows.reward_origin == "success" and (rows.marks.terminated is None or not rows.marks.terminated.any()):
        return  # only the labels terminate episodes
    longest = int((steps[terminated] == steps.max()).sum())
    all_at_one_length = longest == len(steps) and steps.max() >= FEWEST_STEPS_OF_A_PATTERN
    if longest > 2 and (all_at_one_length if rows.marks.causes_known else longest >= 0.01 * len(steps)):
        share = "All" if longest == terminated.sum() else f"{longest:,} of the"
        remedy = f"set dataset.max_episode_steps={steps.max()}"
        if rows.marks.causes_known and not has_one_flag(rows):
            remedy = "save those flags as timeouts"
        yield (
            f"{share} {terminated.sum():,} terminations come after exactly {steps.max():,} steps, which looks like a "
            f"time limit. If it is one, {remedy}, or the value estimates will be biased."
        )
    elif not rows.marks.causes_known and rows.marks.ends is not None and "dones" in rows.sources and terminated.all():
        yield (
            f"{rows.sources['dones']} is set at the end of every episode, and is read as a termination, after which "
            "nothing more can be earned. If it only marks the last row, set dataset.columns.terminated=[]."
        )
    elif episodes.holes.any() or episodes.limit:
        pass  # the lengths of the stretches between holes say nothing, and a limit has settled the rest
    elif (
        rows.marks.terminated is None
        and not terminated.any()
        and np.ptp(steps) > 0
        and (steps == steps.max()).sum() > 2
    ):
        yield (
            f"Nothing says why episodes end, so all count as truncated. If those under {steps.max():,} steps reached a "
            f"terminal state, set dataset.max_episode_steps={steps.max()}."
        )


def _about_columns(kind: str, values: np.ndarray, names: list[str]) -> Iterator[str]:
    rows = tuple(range(values.ndim - 1))
    least, most = values.min(rows), values.max(rows)
    if constant := [names[column] for column in np.flatnonzero(least == most)]:
        listed = ", ".join(constant[:10]) + (f" and {len(constant) - 10} more" if len(constant) > 10 else "")
        yield (
            f"{kind} {f'columns {listed} never change' if len(constant) > 1 else f'column {listed} never changes'}. "
            "That does no harm in training, but the policy learns nothing about other values. Check the logging, "
            "or leave out what is not needed."
        )
    spacing = np.spacing(np.maximum(-least, most))
    for column in np.flatnonzero((spacing > 1e-3) & (most - least < 100 * spacing)):
        yield (
            f"{kind} column {names[column]} stays near {most[column]:.4g}, where float32 cannot resolve changes "
            f"smaller than {spacing[column]:.2g}. If such changes matter, subtract that offset before saving."
        )


def _about_cameras(rows: Rows) -> Iterator[str]:
    for part in rows.declared.observation_parts.values():
        if isinstance(part, Vector) and min(part.shape, default=0) >= SIDE_OF_AN_IMAGE:
            yield (
                f"A matrix of {' × '.join(map(str, part.shape))} among the observations is read as {part.size:,} "
                "separate numbers. If it is a grey or a depth image, scale it to run from 0 to 255, and save it as "
                "uint8."
            )
    for camera in rows.cameras:
        sample = camera.frames[:: len(camera.frames) // 200 + 1]
        if (sample == sample[0]).all():
            yield (
                f"The camera {camera.spec.name or 'of this data'} seems to show the same picture at every step. Check "
                "that it was on, or leave it out with dataset.columns.observation."
            )


def _about_jumps(rows: Rows, episodes: Episodes) -> Iterator[str]:
    observations, within = rows.observations.reshape(len(rows), -1), episodes.has_next_row
    sample = np.random.default_rng(0).integers(
        len(rows), size=min(len(rows), 20_000, 2**24 // (1 + observations[0].size))
    )
    sample = sample[within[sample]]
    if len(sample) < 20:
        return
    median, usual = np.quantile(np.abs(observations[sample + 1] - observations[sample]), [0.5, 0.9], axis=0)
    # A column that mostly stands still, such as a switch or a set point, may well jump, even if it trembles.
    spread = observations[sample].std(0)
    large = np.where(median > 1e-6 * spread, 1.2 * spread, np.inf)
    large[[at for at, part in rows.declared.observation_parts.items() if not isinstance(part, Vector)]] = np.inf
    limit, far = (np.maximum(times * usual, large).astype(np.float32) for times in JUMP)
    far[_unmoved_by_resets(observations, episodes, limit)] = np.inf
    jumps = np.zeros(len(rows), bool)
    for span in spans(len(rows) - 1, observations.shape[1]):
        change = np.abs(observations[1:][span] - observations[span])
        suspects = np.flatnonzero((change > limit).any(1) & within[span])
        several = (change[suspects] > limit).sum(1) > max(1, observations.shape[1] // 5)
        jumps[span.start + suspects] = several | (change[suspects] > far).any(1)
    if jumps.any():
        row = int(jumps.argmax())
        column = int((np.abs(observations[row + 1] - observations[row]) / limit).argmax())
        step = row - np.flatnonzero(np.append(True, episodes.ends[:row]))[-1]
        yield (
            f"Observations jump inside an episode in {amount(jumps.sum(), 'place')}. The first is after step "
            f"{step:,} of episode {episodes.ends[:row].sum():,} "
            f"(counting from 0), where column {rows.observation_columns[column % rows.observations.shape[-1]]} goes "
            f"from {observations[row, column]:.4g} to {observations[row + 1, column]:.4g}; "
            f"steps under {usual[column]:.2g} are usual. "
            "If these are resets, mark them as episode ends. An impact or a wrapping angle does no harm."
        )


def _unmoved_by_resets(observations: np.ndarray, episodes: Episodes, limit: np.ndarray) -> np.ndarray:
    """The columns that seldom change by more than `limit` at the marked resets, so that their jumps suggest none."""
    ends = np.flatnonzero(episodes.ends[:-1])[:200]
    jumped = np.abs(observations[ends + 1] - observations[ends]) > limit
    # Marks at which nothing jumps only cut a longer stream into pieces, and do not show what a reset looks like.
    if len(ends) < 20 or jumped.any(1).mean() < 0.5:
        return np.zeros(len(limit), bool)
    return jumped.mean(0) < 0.2


def _about_copies(rows: Rows, episodes: Episodes) -> Iterator[str]:
    bits = rows.observations.reshape(len(rows), -1).view(np.uint32)
    weights = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) | 1
    digests = np.concatenate([bits[span] @ weights for span in spans(len(rows), bits.shape[1])])
    if FRAME in rows.current:
        digests += rows.current[FRAME].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    digests ^= digests >> 29  # or sums of different rows could cancel
    starts = episodes.starts
    long = np.add.reduceat(digests, starts)[np.diff(starts, append=len(rows)) >= FEWEST_STEPS_OF_A_PATTERN]
    if copies := len(long) - len(np.unique(long)):
        yield (
            f"{copies:,} of {len(starts):,} episodes are duplicates: they have the same observations as another. They "
            "add no information, and make validation look better than it is. Remove them, or record with a different "
            "seed for each episode."
        )


def _about_padding(rows: Rows) -> Iterator[str]:
    def filled(span: slice) -> np.ndarray:
        parts = (values[span] for values in (rows.observations, rows.actions, rows.rewards))
        return np.any([part.reshape(len(part), -1).any(1) for part in parts], 0)

    if not filled(slice(-FEWEST_STEPS_OF_A_PATTERN, None)).any() and (used := filled(slice(None))).any():
        yield (
            f"The last {used[::-1].argmax():,} rows hold only zeros, like the unused part of a buffer, and are trained "
            "on. If they are not real steps, remove them before saving."
        )


def _about_bounds(rows: Rows, actions: Actions) -> Iterator[str]:
    if len(actions.spec.levels) == actions.size and rows.declared.actions is None and looks_one_hot(actions.values):
        yield (
            "Every action has a single 1 among zeros, so the actions look one-hot. They are read as separate on/off "
            "switches, so the policy may turn on several or none. If they encode one discrete action, set "
            "dataset.actions=discrete and use algo=dqn."
        )
    slack = 1e-5 * (actions.high - actions.low)
    outside = (actions.values < actions.low - slack) | (actions.values > actions.high + slack)
    if count := (outside.reshape(len(rows), -1).any(1) & ~rows.final).sum():
        yield (
            f"{count:,} of {(~rows.final).sum():,} actions lie outside their bounds, and are clipped. "
            "If the bounds are wrong, put the right ones in dataset.action_low and dataset.action_high."
        )


def _about_choices(rows: Rows, actions: Actions) -> Iterator[str]:
    chosen = actions.values.astype(np.int64) - actions.spec.start
    unseen = actions.spec.start + np.flatnonzero(np.bincount(chosen.ravel(), minlength=actions.size) == 0)
    if len(unseen):
        yield (
            f"Of {actions.size:,} choices, {len(unseen):,} never occur ({', '.join(map(str, unseen[:8]))}), so their "
            "Q-values are guesses. Keep algo.cql_weight above 0. If the number of actions is wrong, set "
            "dataset.num_actions. To allow only the actions that were logged, use algo=fql with dataset.actions=mixed."
        )
    if (mask := rows.current.get("action_mask")) is not None:
        illegal = ~np.take_along_axis(mask, chosen, -1)[..., 0] & mask.any(-1)
        illegal = illegal.reshape(len(rows), -1).any(1) & ~rows.final
        if illegal.any():
            yield (
                f"In {amount(illegal.sum(), 'row')}, first in row {illegal.argmax()}, the logged action is one that "
                "the mask forbids. It counts as legal there. Check that each mask is saved in the row of the action it "
                "governs."
            )
