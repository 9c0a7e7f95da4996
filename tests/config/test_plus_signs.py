"""`++KEY=VALUE` does what `KEY=VALUE` does, in every command."""

import shutil

import gymnasium as gym
import pytest

import fql_trainer
from fql_trainer.tuning.grid import make_grid
from tests.helpers import PENDULUM, TINY, job, save


def test_evaluate_and_resume_take_them():
    run = fql_trainer.train([*TINY, *PENDULUM, save(), "algo.flow_steps=1"])
    plain, usual, plus = (
        fql_trainer.evaluate(run, keys).return_mean for keys in ([], ["eval.guidance=0.5"], ["++eval.guidance=0.5"])
    )
    assert plus == usual != plain
    with pytest.raises(fql_trainer.UserError, match="Both env= and the setting"):
        fql_trainer.evaluate(run, ["++env.id=Pendulum-v1"], env=lambda: gym.make("Pendulum-v1"))
    assert fql_trainer.resume(run, ["++trainer.steps=25"]).summary["step"] == 25


def test_tune_takes_them():
    grid = make_grid([*TINY, "++algo.alpha=0.5,2", "++hydra.run.dir=here"])
    assert (grid.folder.name, [each.folder.name for each in grid.tuned]) == ("here", ["alpha_0.5", "alpha_2"])


def test_a_path_needs_no_quotes_after_them():
    save()
    shutil.copy("data.npz", "logs (1).npz")
    assert job("++dataset.path=logs (1).npz").settings.dataset.path.endswith("logs (1).npz")
