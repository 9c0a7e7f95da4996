"""`logger=tensorboard`, read back by TensorBoard itself; and how often a run logs."""

import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fql_trainer
from fql_trainer.cli.main import main
from tests.helpers import TINY, settings


def test_tensorboard_has_each_step_once_also_after_a_resume(data_file):
    keys = [*TINY, f"dataset.path={data_file}", "logger=tensorboard", "hydra.run.dir=run", "checkpoint.every=10"]
    assert main(keys) == 0
    max(Path("run/checkpoints").iterdir()).unlink()  # so that step 20 is trained again
    run = fql_trainer.resume("run", ["trainer.steps=40"])
    events = EventAccumulator("run/tensorboard", purge_orphaned_data=False).Reload()
    assert set(events.Tags()["scalars"]) == set(run.metrics.columns)
    shown = events.Scalars("train/loss_flow")
    assert [event.step for event in shown] == [10, 20, 30, 40]
    assert [event.value for event in shown] == pytest.approx(list(run.metrics["train/loss_flow"]))
    assert not Path("run/wandb").exists()


def test_without_tensorboard_the_extra_is_named(data_file, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert main([*TINY, f"dataset.path={data_file}", "logger=tensorboard"]) == 2
    assert 'pip install "fql-trainer[tensorboard]"' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "intervals"),
    [
        (["trainer.steps=1e6"], (1_000, 100_000)),
        (["trainer.steps=2000"], (40, 400)),
        (["trainer.steps=2000", "env=pendulum"], (40, 400)),
        (["trainer.steps=2000", "trainer.log_every=1000", "eval.every=7"], (1_000, 7)),
        (["trainer.steps=2000", "eval.average_last=3"], (40, 400)),
        (["trainer.steps=2000", "env=ogbench", "env.id=cube-single-play-singletask-v0"], (40, 100_000)),
    ],
)
def test_a_short_run_logs_and_evaluates_more_often(keys, intervals):
    chosen = settings(*keys)
    assert (chosen.log_interval, chosen.eval_interval) == intervals


def test_a_run_keeps_the_intervals_that_it_began_with(data_file):
    keys = [*TINY, f"dataset.path={data_file}", "hydra.run.dir=run"]
    fql_trainer.train([*keys, "trainer.log_every=1000", "eval.every=100000"])
    assert list(fql_trainer.train([*keys, "trainer.steps=50"]).metrics.index) == [20, 50]
