"""Callbacks see each logged step, add metrics and stop runs."""

import numpy as np
import pytest
import torch

import fql_trainer
from fql_trainer import StopTraining, UserError
from tests.helpers import TINY

KEYS = [*TINY, "algo=bc", "env=pendulum", "env.max_episode_steps=10", "env.behaviour.episodes=2"]
KEYS += ["trainer.log_every=5", "eval.every=10", "algo.lr_schedule=constant"]
SEEN = [1.0, 0.0, 0.0]


def action(policy):
    return float(policy.act(SEEN)[0])


def stop_at(last, seed=0):
    def callback(step, metrics, policy, run):
        if step == last and run.summary["seed"] == seed:
            raise StopTraining

    return callback


def test_it_sees_each_logged_step_with_that_steps_policy():
    calls = []

    def note(step, metrics, policy):
        calls.append((step, "eval/return_mean" in metrics, policy))
        return metrics | {"my/action": policy.act(SEEN), "my/one": torch.tensor(1)}

    run = fql_trainer.train(KEYS, callbacks=[note, lambda step, metrics, policy: {"my/two": metrics["my/one"] + 1}])
    assert [call[:2] for call in calls] == [(5, False), (10, True), (15, False), (20, True)]
    assert list(run.metrics["my/action"]) == [action(policy) for *_, policy in calls]
    assert run.metrics["my/action"].nunique() == 4
    assert action(calls[-1][2]) == action(fql_trainer.load_policy(run))
    assert list(run.metrics["my/two"]) == [2] * 4
    assert "my_action.pdf" in [file.name for file in fql_trainer.report(run).figures]


def test_it_cannot_change_what_is_learned():
    def meddle(step, metrics, policy):
        metrics.clear()
        for weight in policy.parameters():
            weight.normal_()

    watched, alone = fql_trainer.train(KEYS, callbacks=[meddle]), fql_trainer.train(KEYS)
    assert action(fql_trainer.load_policy(watched)) == action(fql_trainer.load_policy(alone))
    assert watched.objective == alone.objective


@pytest.mark.parametrize("step", [5, 10])
def test_a_stopped_run_is_evaluated_and_saved_and_can_go_on(step):
    run = fql_trainer.train(KEYS, callbacks=[stop_at(step)])
    assert (run.summary["status"], run.summary["step"], run.summary["stopped_early"]) == ("finished", step, True)
    assert run.objective == fql_trainer.evaluate(run).return_mean
    steps = []
    longer = fql_trainer.resume(run, callbacks=[lambda step, metrics, policy: steps.append(step)])
    assert steps == list(range(step + 5, 21, 5))
    assert "stopped_early" not in longer.summary
    assert longer.objective == fql_trainer.train(KEYS).objective


def test_the_rest_of_a_stack_goes_on_and_can_be_extended(capsys):
    keys = [*KEYS, "seed=0,1", "checkpoint.keep=1"]
    stopped, other = fql_trainer.sweep(keys, callbacks=[stop_at(5)])
    assert (stopped.summary["step"], other.summary["step"]) == (5, 20)
    assert "1 stopped early, 1 finished" in capsys.readouterr().out
    assert stopped.objective == pytest.approx(fql_trainer.evaluate(stopped).return_mean)
    assert other.objective == pytest.approx(fql_trainer.sweep(keys)[1].objective)
    assert [run.summary["step"] for run in fql_trainer.resume([stopped, other], ["trainer.steps=30"])] == [5, 30]
    assert fql_trainer.resume(stopped).summary["step"] == 30


@pytest.mark.parametrize("function", [fql_trainer.train, fql_trainer.sweep])
def test_its_own_error_reaches_the_caller_and_costs_no_training(function):
    with pytest.raises(ZeroDivisionError):
        function(
            [*KEYS, "hydra.run.dir=run/0", "hydra.sweep.dir=run"], callbacks=[lambda step, *_: {"x": 1 / (15 - step)}]
        )
    steps = []
    fql_trainer.resume("run/0", callbacks=[lambda step, *_: steps.append(step)])
    assert steps == [20]


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (lambda metrics: None, "three arguments"),
        ("stop", "three arguments"),
        (lambda *_: False, "raise fql_trainer.StopTraining"),
        (lambda *_: {"eval/episodes": 3}, "Give it a new name"),
        (lambda *_: {"train/loss_actor": 0.0}, "Give it a new name"),
        (lambda *_: {"mine": np.ones(3)}, "Reduce it to one number"),
        (lambda *_: {"mine": "good"}, "Reduce it to one number"),
    ],
)
def test_a_wrong_callback_is_explained(callback, message):
    with pytest.raises(UserError, match=message):
        fql_trainer.train(KEYS, callbacks=[callback])
