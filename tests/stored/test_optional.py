"""A policy with the optional entries: its columns' ranges, and its log's time zone and longest step."""

from pathlib import Path

import pytest

import fql_trainer


def test_it_converts_times_restarts_after_a_gap_and_flags_as_it_did():
    policy = fql_trainer.load_policy(Path(__file__).with_name("optional"))
    steps = {10: 55, 11: 60, 20: 62, 21: 90}
    decisions = [policy.decide({"time": f"2024-07-01 {hour}:00Z", "obs": level}) for hour, level in steps.items()]
    assert [row.action[0] for row in decisions] == pytest.approx([0.99701, 0.81118, 0.32265, 0.0003], abs=1e-4)
    assert [row.unfamiliar[0] for row in decisions] == [False, False, False, True]


def test_a_policy_takes_its_tasks_and_its_logs_units():
    policy = fql_trainer.load_policy(Path(__file__).with_name("tasks"))
    rows = [{"obs": "3 °C", "job": "open"}, {"obs": "15 °C", "job": "close"}]
    assert policy.decide(rows).action.tolist() == pytest.approx([0.52918, -0.34731], abs=1e-4)
