"""Flat arrays with one row for each step: D4RL, d3rlpy 1.x, stable-baselines and DI-engine."""

from fql_trainer.data.intake import Columns, to_rows
from fql_trainer.data.rows import Rows


def read(columns: Columns) -> Rows:
    rows = to_rows(columns)
    if "discrete_action" in columns:
        rows.discrete = bool(columns["discrete_action"].load())
    return rows
