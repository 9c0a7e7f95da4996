"""A run of SQAM with a moving average of its weights, and the residual backbone."""

import shutil
from pathlib import Path

import pytest

import fql_trainer

FOLDER = Path(__file__).with_name("averaged")


def test_it_acts_as_it_did_and_resumes_with_its_multiplier():
    assert fql_trainer.load_policy(FOLDER).act([0.2], noise=[0.0]) == pytest.approx([0.1716], abs=1e-3)
    shutil.copytree(FOLDER, "copy")
    data = f"dataset.path={FOLDER.with_name('format_4') / 'log.csv'}"
    run = fql_trainer.resume("copy", [data, "trainer.steps=101"])
    assert run.metrics["train/multiplier"].iloc[-1] == pytest.approx(0.7415, abs=0.005)
