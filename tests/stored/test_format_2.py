"""A run that format 2 wrote, with a category, clocks, held values, levels and a history. It is never written again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.policy.archive import read_archive
from fql_trainer.reports.figures import Figures
from fql_trainer.reports.verdict import verdict_section

FOLDER = Path(__file__).with_name("format_2")


def test_a_stored_policy_decides_as_it_did():
    policy, log = fql_trainer.load_policy(FOLDER / "run"), pd.read_csv(FOLDER / "log.csv")
    decisions = pd.concat([policy.decide(log[row : row + 1], seed=row) for row in range(12)])
    assert decisions.pop("unfamiliar").isna().all()
    pd.testing.assert_frame_equal(decisions, pd.read_csv(FOLDER / "decisions.csv"), check_dtype=False, atol=1e-4)


@pytest.mark.slow
def test_a_stored_run_is_ranked_and_goes_on_as_its_release_would_have():
    shutil.copytree(FOLDER / "run", "run")
    data = f"dataset.path={FOLDER / 'log.csv'}"
    assert main(["rank", "run", data, "--steps", "3"]) == main(["resume", "run", "trainer.steps=20", data]) == 0
    now, then = (read_archive(path)[0] for path in (Path("run/policy.safetensors"), FOLDER / "run_at_20.safetensors"))
    torch.testing.assert_close(now, then, atol=1e-5, rtol=0)


def test_what_tune_stored_still_gives_its_verdict_and_flags_unfamiliar_steps():
    section = verdict_section(FOLDER / "tuned", Figures(Path("figures"), "svg"))
    assert (section["choice"].verdict, len(section["rows"])) == ("unproven", 7)
    policy = fql_trainer.load_policy(FOLDER / "tuned/policy.safetensors")
    rooms = pd.DataFrame({"Room [°C]": [20.0, 60.0], "Mode": "weekend"})
    assert policy.decide(rooms)["unfamiliar"].tolist() == [False, True]
