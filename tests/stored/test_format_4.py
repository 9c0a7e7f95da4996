"""A run with `dataset.max_change`, and the file of its trial."""

import shutil
from pathlib import Path

import pytest

import fql_trainer
from fql_trainer.runs.choice import verdict_on

FOLDER = Path(__file__).with_name("format_4")


def test_the_policy_keeps_its_limit_and_its_verdict():
    policy = fql_trainer.load_policy(FOLDER / "run")
    actions = [policy.act([level])[0] for level in (-0.5, 2.0, 2.0)]
    assert actions == pytest.approx([-0.332, -0.082, 0.168], abs=1e-4)
    assert verdict_on(FOLDER / "run") == "better"


def test_its_trial_is_read_by_the_stored_plan_and_the_run_resumes():
    shutil.copytree(FOLDER, "copy")
    found = fql_trainer.trial("copy/run", ["dataset.path=copy/log.csv"])
    assert (found.verdict, found.follows_the_plan) == ("better", True)
    run = fql_trainer.resume("copy/run", ["dataset.path=copy/log.csv", "trainer.steps=210"])
    assert (run.summary["step"], fql_trainer.load_policy(run).spec.max_change) == (210, {0: 0.25})
