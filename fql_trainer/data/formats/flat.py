"""Flat arrays with one row for each step: D4RL, d3rlpy 1.x, stable-baselines and DI-engine."""

from dataclasses import replace

import numpy as np

from fql_trainer.data.checks import columns as checks
from fql_trainer.data.fields import Columns, find, prepared, tops
from fql_trainer.data.formats import parallel, split
from fql_trainer.data.intake import from_episodes, to_rows
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError


def read(columns: Columns, settings: DatasetSettings, ordered: bool = False) -> Rows:
    if settings.second_axis in ("environments", "time"):
        return parallel.read(columns, settings, ordered)
    named, ordered = prepared(columns, settings), ordered or settings.columns.ordered
    found = find(named)
    observed, steps = (len(next(iter(found[field].values()))) for field in ("observations", "actions"))
    if observed > steps > 0:  # each episode may have its final observation
        flags = [source for field in ("terminals", "timeouts", "dones") for source in found.get(field, {}).values()]
        ends = [np.flatnonzero(checks.flags(flag).reshape(steps, -1).all(1)) for flag in flags if len(flag) == steps]
        if observed == steps + 1:
            return from_episodes([columns], settings, surely_single=False, ordered=ordered)
        if observed == steps + len(edges := np.unique(np.concatenate([[-1, steps - 1], *ends])) + 1) - 1:
            return split.at(edges, named, settings)
    rows = to_rows(named, settings, ordered=ordered)
    if (
        rows.marks.terminated is None
        and rows.marks.ends is None
        and not (settings.max_episode_steps or settings.columns.given())
    ):
        raise UserError(
            f"It has no array named terminals, nor any other that marks episodes; it holds {', '.join(tops(columns))}. "
            "Add terminals and timeouts, or set dataset.max_episode_steps."
        )
    rows = rows.with_marks(causes_known=rows.marks.causes_known or settings.columns.terminated is not None)
    if "discrete_action" not in columns:
        return rows
    rows = rows.with_declared(discrete=bool(columns["discrete_action"].load()))
    return replace(rows, unread=[name for name in rows.unread if name != "discrete_action"])
