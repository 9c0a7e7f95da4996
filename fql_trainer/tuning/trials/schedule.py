"""Who gets which episode: drawing a schedule, its file, and whether a log has followed one."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fql_trainer.data.faults import naming
from fql_trainer.data.formats.table import openers
from fql_trainer.data.names import bare
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.runs.trial import Arm
from fql_trainer.support.errors import UserError
from fql_trainer.support.files import write_output

ARMS: tuple[Arm, Arm] = ("policy", "incumbent")
#: Arms are taken not to be random if they change so seldom that chance would do it in fewer than this share of logs.
TOO_FEW_CHANGES = 0.002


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


def departure(arms: Sequence[Arm], planned: Sequence[Arm]) -> str | None:
    """How a log's arms are not those of a randomised trial, in a clause. Without a plan, they must look random."""
    if not planned:
        if _chance_of_so_few_changes(arms) < TOO_FEW_CHANGES:
            return "its arms come in long runs, so they were not drawn at random for each episode"
        return None
    if wrong := [number for number, (arm, wanted) in enumerate(zip(arms, planned, strict=False)) if arm != wanted]:
        return (
            f"{len(wrong):,} of its {len(arms):,} episodes do not follow the plan, first episode {wrong[0]:,} "
            f"(counting from 0), which should have gone to the {planned[wrong[0]]}"
        )
    if len(arms) > len(planned):
        return f"it has {len(arms):,} episodes, but the plan has only {len(planned):,}"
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
