"""Who gets which episode: drawing a schedule, its file, and whether a log has followed one."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

from fql_trainer.data.extras import TRIAL_EPISODE
from fql_trainer.data.faults import naming
from fql_trainer.data.formats.table import openers
from fql_trainer.data.names import bare
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.runs.trial import Arm
from fql_trainer.support.errors import UserError
from fql_trainer.support.files import write_output
from fql_trainer.support.plurals import amount

ARMS: tuple[Arm, Arm] = ("policy", "incumbent")
#: Arms are not random if chance would give so few changes, or pairs so often in one order, in fewer logs than these.
TOO_FEW_CHANGES, TOO_REGULAR = 0.002, 0.01
#: The share of its episodes that the policy may lack, beyond those that the incumbent lacks too.
MOST_MISSING = 0.1


def draw(pairs: int, seed: int) -> list[Arm]:
    """Each pair of episodes has both arms, in a random order. So a slow drift of the system favours neither."""
    firsts = (np.random.default_rng(seed).random(pairs) < 0.5).tolist()
    return [arm for is_first in firsts for arm in (ARMS if is_first else ARMS[::-1])]


def write_schedule(file: Path, arms: Sequence[Arm]) -> None:
    """It replaces only the beginning of the same schedule, since a trial may be running by any other."""
    content = pd.DataFrame({"episode": range(len(arms)), "arm": arms}).to_csv(index=False, lineterminator="\n").encode()
    if file.is_file() and not content.startswith(file.read_bytes()):
        raise UserError(
            f"{file} exists and holds something else, so it is not replaced. Name another file with --plan."
        )
    write_output(file, content)


def read_schedule(file: Path, settings: DatasetSettings) -> list[Arm]:
    if not file.is_file():
        raise UserError(f"{file} does not exist. With a log, --plan names the schedule that the trial has followed.")
    plain = settings.without_columns().model_copy(update={"sheet": None})
    with naming(file), openers(file, [file], plain)[0]() as sheet:
        if (column := next((name for name in sheet.names if bare(name) == "arm"), None)) is None:
            raise UserError("It has no column called arm. Save a row for each episode, with policy or incumbent there.")
        return as_arms([str(cell) for cells, _ in sheet.batches for cell in cells[column].to_pylist()])


def as_arms(labels: Sequence[str]) -> list[Arm]:
    known = {arm: arm for arm in ARMS}
    if other := next((label for label in labels if label.strip().lower() not in known), None):
        raise UserError(f"The column arm holds {other!r}. Write policy or incumbent in each of its rows.")
    return [known[label.strip().lower()] for label in labels]  # type: ignore[index]


def departure(arms: Sequence[Arm], numbers: np.ndarray, planned: Sequence[Arm]) -> str | None:
    """How a log does not follow a schedule, in a clause. `numbers` are the schedule's for the logged episodes."""
    if len(numbers) and numbers[-1] >= len(planned):
        return f"it has more episodes than the plan's {len(planned):,}"
    if wrong := [number for number, arm in zip(numbers, arms, strict=True) if arm != planned[number]]:
        return (
            f"{len(wrong):,} of its {len(arms):,} episodes do not follow the plan, first episode {wrong[0]:,} "
            f"(counting from 0), which should have gone to the {planned[wrong[0]]}. If an episode was only lost or "
            f"split, log the schedule's number of each in a column {TRIAL_EPISODE}"
        )
    missing = [planned[number] for number in np.setdiff1d(np.arange(numbers.max(initial=0)), numbers)]
    if missing.count("policy") - missing.count("incumbent") > MOST_MISSING * arms.count("policy"):
        return f"it lacks {amount(missing.count('policy'), 'episode')} of the policy, which may have been its bad ones"
    return None


def why_not_random(arms: Sequence[Arm]) -> str | None:
    """For a schedule that `draw` has not made, in a clause."""
    if _chance_of_so_few_changes(arms) < TOO_FEW_CHANGES:
        return "its arms come in long runs, so they were not drawn at random for each episode"
    firsts = [first for first, second in zip(arms[::2], arms[1::2], strict=False) if first != second]
    if firsts and scipy.stats.binomtest(firsts.count("policy"), len(firsts)).pvalue < TOO_REGULAR:
        return "its arms take turns, as day and night do, so they were not drawn at random"
    return None


def _chance_of_so_few_changes(arms: Sequence[Arm]) -> float:
    """The runs test of Wald and Wolfowitz, exactly.

    >>> _chance_of_so_few_changes(["policy"] * 2 + ["incumbent"] * 2) == 2 / 6
    True
    """
    first, second = (arms.count(arm) for arm in ARMS)
    if not (first and second):
        return 1.0
    runs = 1 + sum(before != after for before, after in itertools.pairwise(arms))
    orders = sum(
        math.comb(first - 1, own - 1) * math.comb(second - 1, count - own - 1)
        for count in range(2, runs + 1)
        for own in (count // 2, count - count // 2)
    )
    return orders / math.comb(len(arms), first)


def pairs_of(arms: Sequence[Arm]) -> np.ndarray:
    """[pairs, 2]: an episode of the policy, and one of the incumbent. Each takes the nearest free one before it.

    >>> pairs_of(["incumbent", "incumbent", "policy", "policy", "policy"]).tolist()
    [[2, 1], [3, 0]]
    """
    waiting: list[int] = []
    pairs = []
    for number, arm in enumerate(arms):
        if waiting and arms[waiting[-1]] != arm:
            pairs.append((number, waiting.pop()) if arm == "policy" else (waiting.pop(), number))
        else:
            waiting.append(number)
    return np.array(pairs, int).reshape(-1, 2)
