import dataclasses

import numpy as np
import pytest

from fql_trainer.evaluation.learned.findings import Backtest, Check
from fql_trainer.evaluation.offline.estimates import Estimate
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
    assert judgement.better
    assert 0 < judgement.sure_gain < judgement.gain == pytest.approx(30)


@pytest.mark.parametrize(
    ("own", "check", "estimates"),
    [
        pytest.param(played(1), CHECK, None, id="too small to tell"),
        pytest.param(played(30 + 200 * SIGNS), CHECK, None, id="luck in the stretches"),
        pytest.param(played(np.array([[0], [0], [30], [60], [60]])), CHECK, None, id="the members disagree"),
        pytest.param(played(30), dataclasses.replace(CHECK, flattery=0.3), None, id="it flatters the log too"),
        pytest.param(played(30), dataclasses.replace(CHECK, whole=False), None, id="it follows only short pieces"),
        pytest.param(played(30, cautious=played(0).returns), CHECK, None, id="earned in unfamiliar steps"),
        pytest.param(played(30, unfamiliar=0.5), CHECK, None, id="mostly unfamiliar"),
        pytest.param(played(30, broken={"Room>=17": 1e-5}), CHECK, None, id="breaks a limit once"),
        pytest.param(played(30, excursion=40), CHECK, None, id="runs off to where limits cannot be checked"),
        pytest.param(played(30), CHECK, (estimate(-1), estimate(0)), id="the other witness objects"),
    ],
)
def test_a_doubtful_gain_is_not(own, check, estimates):
    judgement = judge(own, LOGGED, check, estimates)
    assert judgement.gain > 0
    assert not judgement.better
