"""The steps in which a person took over from a policy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fql_trainer.data.episodes.find import Episodes
from fql_trainer.data.expressions import Values
from fql_trainer.data.extras import INTERVENED, INTERVENTION, reads_interventions
from fql_trainer.data.rewards import yes_or_no
from fql_trainer.data.rows import Log, Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError


def require_any_interventions(logs: Sequence[Log], settings: DatasetSettings) -> None:
    """Demonstrations have no such column, so it is enough that one dataset does."""
    if reads_interventions(settings) and not any(log.rows.extras.keys() & {INTERVENTION, INTERVENED} for log in logs):
        raise UserError(
            f"An expression reads {INTERVENED}, and the data has no such column. Name the one that marks a person's "
            "corrections in dataset.columns.intervention."
        )


def with_interventions_read(rows: Rows, settings: DatasetSettings) -> tuple[Rows, np.ndarray]:
    """With a column of 0 and 1 for any expression, and a flag for each row."""
    extras, flags = dict(rows.extras), np.zeros(len(rows), bool)
    if INTERVENTION in extras:
        flags = yes_or_no(extras.pop(INTERVENTION), "The column of interventions", "an intervention")
        rows = rows.with_notes(f"A person took over in {(flags & ~rows.final).sum():,} steps.")
    if reads_interventions(settings):
        extras.setdefault(INTERVENED, Values(flags[:, None].astype(float)))
    return replace(rows, extras=extras), flags


def worth_cloning(succeeded: np.ndarray, intervened: np.ndarray, episodes: Episodes) -> np.ndarray:
    """For each row: every correction, and what a successful episode did after its last one.

    Nothing says which of the policy's earlier steps made a correction necessary, so none of them is kept.
    """
    numbers, lengths = np.arange(len(intervened)), np.diff(episodes.starts, append=len(intervened))
    last = np.maximum.reduceat(np.where(intervened, numbers, -1), episodes.starts)
    return np.asarray(intervened | (np.repeat(succeeded, lengths) & (numbers > np.repeat(last, lengths))))
