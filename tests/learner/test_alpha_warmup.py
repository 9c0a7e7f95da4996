"""FQL's warm-up of α, which is a schedule for one of a loss's scalars."""

from pathlib import Path

import pytest
import torch

from fql_trainer.algorithms.fql import FQL
from fql_trainer.cli.main import main
from fql_trainer.config.compose import compose
from fql_trainer.config.repeat import overrides_for, what_differs
from fql_trainer.learner.feed import BLOCK
from fql_trainer.policy.archive import read_archive
from fql_trainer.runs.checkpoints import Checkpoints
from fql_trainer.runs.settings import RunSettings
from tests.helpers import TINY, assert_same_state, job, learner, metrics, run_state, save

WARMUP = ["algo.alpha_warmup_steps=10", "algo.alpha_warmup_factor=0.25"]
COMMAND = [*TINY, "algo=fql", "algo.flow_steps=1", *WARMUP, "trainer.log_every=5", "checkpoint.every=5"]


def alphas(folder, part):
    """The α of each logged line, worked out from the actor's loss and its two terms."""
    names = [f"{part}/{name}" for name in ("loss_actor", "policy_q", "distillation_mse")]
    lines = ([line[name] for name in names] for line in metrics(folder) if names[0] in line)
    return [(loss + q) / distillation for loss, q, distillation in lines]


@pytest.mark.slow
def test_it_equals_a_run_whose_alpha_is_raised_by_hand():
    steps = BLOCK + 3
    warmed = learner(job("algo.alpha=8", f"algo.alpha_warmup_steps={steps}", "algo.alpha_warmup_factor=0.25"))
    by_hand = learner(job("algo.alpha=2"))
    warmed.advance(steps + 4)
    by_hand.advance(steps)
    by_hand.state["alpha"].fill_(8)
    by_hand.advance(4)
    assert_same_state(run_state(warmed, 0), run_state(by_hand, 0))
    assert warmed.metrics() == [pytest.approx(by_hand.metrics()[0])]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("algo.alpha=4,8 seed=0,1", [4, 4, 8, 8]),
        ("algo.alpha=4 algo.lr=1e-3,1e-4 trainer.debug=true", [4, 4]),
        ("algo.alpha=4 algo.tau=0.1,0.2 seed=0,1", [4, 4, 4, 4]),  # runs that share a flow policy share this α too
    ],
)
def test_each_run_of_a_stack_trains_and_validates_with_its_own_lowered_alpha(keys, expected):
    arguments = ["-m", *COMMAND, save(), *keys.split(), "trainer.steps=20", "dataset.validation=0.3", "eval.every=5"]
    assert main([*arguments, "hydra.sweep.dir=out"]) == 0
    for run, alpha in enumerate(expected):
        for part in ("train", "validation"):
            assert alphas(f"out/{run}", part) == pytest.approx([alpha / 4, alpha / 4, alpha, alpha], rel=1e-3)


@pytest.mark.slow
def test_a_resumed_run_goes_on_with_its_warmup():
    command = [*COMMAND, save()]
    assert main([*command, "trainer.steps=15", "hydra.run.dir=whole"]) == 0
    assert main([*command, "trainer.steps=5", "hydra.run.dir=parts"]) == 0
    assert main(["resume", "parts", "trainer.steps=15"]) == 0
    parts, whole = (read_archive(Checkpoints(Path(name)).path(15))[0] for name in ("parts", "whole"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


@pytest.mark.slow
def test_online_updates_count_towards_it():
    online = ["env.id=Pendulum-v1", "env.max_episode_steps=2", "eval.episodes=1", "trainer.online_steps=10"]
    assert main([*COMMAND, save(), *online, "trainer.steps=5", "algo.alpha=4", "hydra.run.dir=out"]) == 0
    assert alphas("out", "train") == pytest.approx([1, 1, 4], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "when"), [(11, "for the first 10 updates."), (10, "for this whole run,")])
def test_a_run_says_that_it_lowers_alpha(steps, when, capsys):
    assert main([*COMMAND, save(), f"trainer.steps={steps}"]) == 0
    assert f"algo.alpha is multiplied by 0.25 {when}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("factors", "remedy"),
    [
        (lambda self, done: {"beta": done}, 'add_scalar("beta", value)'),
        (lambda self, done: {"alpha": done * self.lr}, "Remove the PerRun mark"),
        (lambda self, done: {"alpha": done} if self.lr < 1e-3 else {}, "Remove the PerRun mark"),
    ],
)
def test_a_schedule_that_would_not_take_effect_is_refused(factors, remedy, monkeypatch, capsys):
    monkeypatch.setattr(FQL, "scalar_factors", factors)
    assert main(["-m", *COMMAND, save(), "algo.lr=1e-3,1e-4"]) != 0
    assert remedy in capsys.readouterr().err


def without_the_keys(config):
    return config | {"algo": {key: value for key, value in config["algo"].items() if "warmup" not in key}}


def test_a_run_stored_without_the_keys_is_told_apart_from_one_with_a_warmup():
    configs = [without_the_keys(compose(["algo=fql"])[0]), compose(["algo=fql", "algo.alpha_warmup_steps=10"])[0]]
    assert what_differs([*map(RunSettings.parse, configs)]) == [
        "algo.alpha_warmup_steps=0",
        "algo.alpha_warmup_steps=10",
    ]


def test_the_command_that_repeats_a_run_keeps_its_warmup_whatever_the_preset_has():
    puzzle = [
        "env=ogbench",
        "env.id=puzzle-3x3-play-singletask-task1-v0",
        "dataset.recorded=true",
        "dataset.sparse=true",
    ]
    constant = compose([*puzzle, "algo.alpha_warmup_steps=0"])[0]
    assert compose(overrides_for(RunSettings.parse(without_the_keys(constant))))[0] == constant
    again = compose([*puzzle, "trainer.init_from=trained", "algo.alpha_warmup_steps=65000"])[0]
    assert compose(overrides_for(RunSettings.parse(again)))[0] == again
