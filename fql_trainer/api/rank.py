"""Ordering policies without a simulator."""

import logging
from collections.abc import Sequence
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from fql_trainer.api.arguments import Places, listed, log_keys, path_of, remembered, working
from fql_trainer.runs.folder import find_runs
from fql_trainer.support.limits import MOST_FITS
from fql_trainer.support.schema import Count, Fraction, Settings
from fql_trainer.tuning.ranking import Ranking, rank_subjects
from fql_trainer.tuning.subjects import read_subjects
from fql_trainer.tuning.wording import as_frame

log = logging.getLogger(__name__)


class Effort(Settings):
    discount: Fraction | None = None
    steps: Count | None = None
    fits: Annotated[int, Field(ge=2, le=MOST_FITS)] | None = None


def rank(
    runs: Places,
    overrides: Sequence[str] = (),
    data: Any = None,
    *,
    discount: float | None = None,
    steps: int | None = None,
    fits: int | None = None,
) -> pd.DataFrame:
    """Estimate each run's return from the data alone. The table has a row for each run, the most trusted first.

    `attrs["logged"]` has the same figures for the logged behaviour, and `attrs["note"]` says what they are worth.

    Args:
        runs: Runs, or the folders of runs and sweeps.
        overrides: `dataset` keys that name other data to judge them on, and `device` and `plugins`.
        data: Data in memory to judge them on. By default, it is the data that they were trained on.
        discount: γ for fitted Q evaluation. By default, it is the highest that any run was trained with.
        steps: The most updates for each model that is fitted.
        fits: How many fits make each policy's interval.

    Example:
        >>> table = rank(run_folder, steps=2, fits=2)
        >>> len(table), list(table.columns[:3])
        (1, ['run', 'setting', 'return'])
    """
    with working():
        found = ranking(runs, overrides, data, discount=discount, steps=steps, fits=fits)
        if found.model_fault:
            log.warning(f"The order is fitted Q evaluation's alone, with no learned simulator: {found.model_fault}.")
        if found.estimate_fault:
            log.warning(f"The column `estimate` cannot be trusted, because {found.estimate_fault}.")
    return as_frame(found)


def ranking(runs: Places, overrides: Sequence[str] = (), data: Any = None, **effort: Any) -> Ranking:
    """All that `rank` finds out, of which its table is a part."""
    places, bounds = listed(runs), Effort.parse(effort)
    changes = log_keys(overrides)
    with working():
        subjects = read_subjects(find_runs([*map(path_of, places)]), changes, remembered(*places).data, other_data=data)
        return rank_subjects(subjects, bounds.discount, bounds.steps, bounds.fits)
