import dataclasses
from pathlib import Path

import numpy as np
import pytest

from fql_trainer.ope.fitted_q.estimates import Estimate
from fql_trainer.ope.learned.findings import Backtest, Check
from fql_trainer.tuning.choice import by_estimates
from fql_trainer.tuning.ranking import Ranking, Simulation
from fql_trainer.tuning.verdict import judge

#: Stretches of 100 steps, whose returns differ far more than the policies do.
RETURNS = np.random.default_rng(0).normal(0, 200, (1, 50))
LOGGED = Backtest(RETURNS, RETURNS, 0.005, 100, {"Room>=17": 0.0, "Fan<9": 0.1}, {}, {})
CHECK = Check({"Room": 0.1}, 1, 500, 0.0, 0.0, 100, None, reward_deviation=1.0)
SIGNS = np.resize([1, -1], 50)


def played(gain, **changes):
    returns = np.broadcast_to(RETURNS + gain, (5, 50))
    return dataclasses.replace(LOGGED, **{"returns": returns, "cautious": returns} | changes)


def estimate(value):
    return Estimate(value, value, value, 0, True, tuple(value + np.array([5, -5, 2, -2])))


def test_a_clear_gain_is_better_however_the_stretches_differ():
    judgement = judge(played(30, broken={"Room>=17": 0.0, "Fan<9": 0.05}), LOGGED, CHECK, (estimate(1), estimate(0)))
    assert judgement.beats_its_error
    assert 0 < judgement.sure_gain < judgement.gain == pytest.approx(30)


@pytest.mark.parametrize(
    ("own", "check", "estimates"),
    [
        pytest.param(played(1), CHECK, None, id="too small to tell"),
        pytest.param(played(30 + 200 * SIGNS), CHECK, None, id="luck in the stretches"),
        pytest.param(played(np.array([[0], [0], [30], [60], [60]])), CHECK, None, id="the members disagree"),
        pytest.param(played(30), dataclasses.replace(CHECK, optimism=0.3), None, id="it overrates the log too"),
        pytest.param(played(30), dataclasses.replace(CHECK, whole=False), None, id="it follows only short pieces"),
        pytest.param(played(30, cautious=played(0).returns), CHECK, None, id="earned in unfamiliar steps"),
        pytest.param(played(30, unfamiliar=0.5), CHECK, None, id="mostly unfamiliar"),
        pytest.param(played(30, broken={"Room>=17": 1e-5}), CHECK, None, id="breaks a limit once"),
        pytest.param(played(30, excursion=40), CHECK, None, id="runs off to where limits cannot be checked"),
        pytest.param(played(30), CHECK, (estimate(-1), estimate(0)), id="fitted Q evaluation objects"),
    ],
)
def test_a_doubtful_gain_is_not(own, check, estimates):
    judgement = judge(own, LOGGED, check, estimates)
    assert judgement.gain > 0
    assert not judgement.beats_its_error


@pytest.mark.parametrize(
    ("gain", "whole", "unconfounded", "verdict"),
    [
        (30, True, "you said so", "better"),
        (30, True, None, "promising"),
        (1_000, True, None, "promising"),
        (60, False, "you said so", "promising"),
        (120, False, "you said so", "better"),
        (1, True, "you said so", "unproven"),
    ],
)
def test_better_needs_an_unconfounded_log_and_a_large_gain_if_the_model_is_unstable(gain, whole, unconfounded, verdict):
    run, own, check = Path("alpha_1"), played(gain), dataclasses.replace(CHECK, whole=whole)
    simulation = Simulation(check, LOGGED, {run: own}, {run: judge(own, LOGGED, check, None)})
    ranking = Ranking(estimate(0), {run: estimate(1)}, {}, 0.9, 4, False, simulation, None, None, {}, unconfounded)
    choice = by_estimates(ranking, lambda: "")
    assert (choice.verdict, choice.chosen) == (verdict, None if verdict == "unproven" else "alpha_1")
