"""Rewards from an expression or from success labels."""

import keyword
import re
import unicodedata
from dataclasses import replace

import numpy as np

from fql_trainer.data.episodes.endings import settle_endings
from fql_trainer.data.episodes.final_rows import with_outcomes_moved_up
from fql_trainer.data.episodes.find import Episodes
from fql_trainer.data.expressions import Expression, Values
from fql_trainer.data.extras import SUCCESS
from fql_trainer.data.limits import logged_column
from fql_trainer.data.names import WORDS
from fql_trainer.data.rows import Rows, of_the_team, team_rewards
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain
from fql_trainer.support.limits import LARGEST
from fql_trainer.support.plurals import amount

#: Every other step earns 0, so failing is never cheaper than going on. A value then reads as a chance in per cent.
REWARD_OF_SUCCESS = 100.0
OUTCOMES = (
    WORDS
    | dict.fromkeys(["1", "success", "successful", "succeeded", "pass", "passed", "ok"], "1")
    | dict.fromkeys(["0", "failure", "fail", "failed", "unsuccessful"], "0")
)
LIKE_A_SUCCESS = re.compile(r"succe|solved|outcome|passed")
LIKE_A_REWARD = re.compile(r"reward|return|score|profit|revenue|gain|yield|click|(?<!dis)comfort|quality")
LIKE_A_COST = re.compile(r"cost|penalt|loss|error|energy|fuel|discomfort|consum|delay|waste")


def with_rewards(
    rows: Rows, episodes: Episodes, empty: np.ndarray, settings: DatasetSettings
) -> tuple[Rows, Episodes, np.ndarray | None]:
    """The rewards may settle the episodes' ends too. The flags say whether each episode succeeded, if that is known."""
    if settings.reward is not None:
        rows, episodes = _computed(rows, episodes, empty, settings.reward, settings)
    elif rows.reward_origin == "file":
        known = np.where(rows.final | empty, np.nan, team_rewards(rows.rewards))
        episodes = settle_endings(rows, episodes, known, settings)
    if SUCCESS not in rows.extras:
        return rows, episodes, None
    flags = yes_or_no(rows.extras[SUCCESS], rows.sources["success"], "a success")
    paid = _paid_steps(flags, episodes, ~empty & ~rows.final)
    succeeded = np.logical_or.reduceat(flags, episodes.starts)
    rows = replace(rows, extras={name: values for name, values in rows.extras.items() if name != SUCCESS})
    rows = rows.with_notes(f"{succeeded.sum():,} of {len(succeeded):,} episodes succeeded.")
    if rows.reward_origin is None or (rows.reward_origin == "file" and not np.ptp(rows.rewards[~rows.final & ~empty])):
        episodes = replace(episodes, terminated=(episodes.terminated.T | paid).T)
        rows = replace(rows, rewards=(REWARD_OF_SUCCESS * paid).astype(np.float32), reward_origin="success").with_notes(
            f"The rewards come from that label. A success earns {REWARD_OF_SUCCESS:g} and terminates its episode, "
            "and every other step earns 0."
        )
    elif settings.keep != "successful":
        remedy = "leave dataset.reward out" if settings.reward else "set dataset.columns.reward=[]"
        rows = rows.with_warnings(
            "dataset.success gives no rewards here, because there are other rewards already. To reward success "
            f"alone, {remedy}. To leave out the failures, set dataset.keep=successful."
        )
    return rows, episodes, succeeded


def with_success_spread(rows: Rows, episodes: Episodes) -> Rows:
    """Flat arrays may have one success label for each episode, which is repeated for each of its rows."""
    if SUCCESS in rows.extras and len(values := rows.extras[SUCCESS].numbers) != len(rows):
        lengths = np.diff(episodes.starts, append=len(rows))
        if len(values) != len(lengths):
            raise UserError(
                f"{rows.sources['success']} has {len(values):,} values, but there are {len(rows):,} steps in "
                f"{len(lengths):,} episodes. Save one for each step, or one for each episode."
            )
        spread = rows.extras[SUCCESS]._replace(numbers=np.repeat(values, lengths, 0))
        return replace(rows, extras={**rows.extras, SUCCESS: spread})
    return rows


def ways_to_a_reward(rows: Rows) -> str:
    def likely(pattern: re.Pattern[str]) -> list[str]:
        return [name for name in rows.unread if pattern.search(plain(name))][:5]

    examples = [f"dataset.success={_word(name)}" for name in likely(LIKE_A_SUCCESS)[:1]]
    examples += [f"dataset.reward={_word(name)}" for name in likely(LIKE_A_REWARD)[:1]]
    examples += [f"dataset.reward=-{'-'.join(map(_word, costs))}"] if (costs := likely(LIKE_A_COST)) else []
    unread = f" The data also has {', '.join(rows.unread[:20])}." if rows.unread else ""
    return (
        "Name a column of rewards with dataset.columns.reward=NAME, compute them with dataset.reward=EXPRESSION, or "
        "name a column or an attribute that says which episodes succeeded with dataset.success=NAME. Behaviour cloning "
        f"needs no rewards: use algo=bc or algo=flow_bc, perhaps with dataset.keep=successful.{unread}"
        + (" For OGBench's files, add env=ogbench env.id=TASK." if "qpos" in rows.unread else "")
        + (f" Perhaps {' or '.join(examples)} is what you want." if examples else "")
    )


def _word(name: str) -> str:
    """A column's name as an expression has it."""
    word = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", re.sub(r"[(\[].*", "", name))).strip("_")
    return word if word.isidentifier() and not keyword.iskeyword(word) else f"_{word}"


def _computed(
    rows: Rows, episodes: Episodes, empty: np.ndarray, text: str, settings: DatasetSettings
) -> tuple[Rows, Episodes]:
    has_next_row, guessed = episodes.has_next_row & ~np.roll(empty, -1), set()

    def column(name: str, later: bool) -> Values:
        if later and not ("observation" in rows.next if name in rows.observed_extras else rows.shifted):
            guessed.add(name)
        return logged_column(rows, has_next_row, name, later)

    rewards = np.broadcast_to(Expression("dataset.reward", text).evaluate(column), len(rows)).copy()
    rewards[empty], corrected = 0, rows.corrected or "&" in text or "|" in text
    if not guessed and not rewards[~rows.final].any() and np.nan_to_num(rewards).any():
        rewards, corrected = with_outcomes_moved_up(rewards, rows.final), True
    rewards[rows.final] = 0
    last = ~has_next_row & ~rows.final & ~empty
    # Without a next row, an expression for a change gives 0, which is no outcome.
    unknown = rows.final | empty | ~np.isfinite(rewards) | (last & (rewards == 0) & bool(guessed))
    episodes = settle_endings(rows, episodes, np.where(unknown, np.nan, rewards), settings)
    if guessed:
        trained_on = last & (of_the_team(episodes.terminated) | ("observation" in rows.next))
        rewards[last & ~trained_on] = 0
        if trained_on.any():
            rows = rows.with_warnings(
                f"In {trained_on.sum():,} last steps of episodes, next({min(guessed)}) has no following row to read, "
                "so it takes the step's own value. Log each episode's final observation too."
            )
    if (wrong := ~(np.abs(rewards) <= LARGEST)).any():
        raise UserError(
            f"dataset.reward gives {rewards[wrong][0]:g} in {amount(wrong.sum(), 'step')}, first in step "
            f"{wrong.argmax():,} (counting from 0). Look for a division by zero or an empty cell there, and guard it "
            "with where() or max()."
        )
    rows = replace(rows, rewards=rewards.astype(np.float32), reward_origin="expression", corrected=corrected)
    return replace(rows, sources={**rows.sources, "rewards": text}), episodes


def yes_or_no(column: Values, name: str, what: str) -> np.ndarray:
    """The flags in the column of that `name`, each of which says whether there is `what`."""
    values, labels = column
    if unknown := [label for label in labels if label.lower() not in OUTCOMES]:
        raise UserError(f"{name} holds {unknown[0]!r}. {what.capitalize()} is true or false, yes or no, or 1 or 0.")
    values = np.nan_to_num(values, nan=len(labels))  # an empty cell says no
    values = (
        np.array([*(int(OUTCOMES[label.lower()]) for label in labels), 0])[values.astype(int)] if labels else values
    )
    if (other := (values != 0) & (values != 1)).any():
        remedy = (
            "To reward a score, use dataset.reward."
            if what == "a success"
            else "To ignore it, set dataset.columns.intervention=[]."
        )
        raise UserError(f"{name} holds {values[other][0]:g}, but {what} is 1 or 0. {remedy}")
    return np.asarray(values.all(1))


def _paid_steps(flags: np.ndarray, episodes: Episodes, usable: np.ndarray) -> np.ndarray:
    """A success is paid once: at the last row of its episode that says so, or at the last `usable` step before that."""
    numbers, starts = np.arange(len(flags)), episodes.starts
    last = np.maximum.reduceat(np.where(flags, numbers, -1), starts)
    steps = np.maximum.accumulate(np.where(usable, numbers, -1))[last[last >= 0]]
    return np.isin(numbers, steps[steps >= starts[last >= 0]])
