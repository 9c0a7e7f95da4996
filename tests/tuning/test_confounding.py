"""What a log's own randomisation shows: the test of a dither, and the doubly robust estimate."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.ope.changes import Change, Usage, changes_between
from fql_trainer.ope.dither import DitherTest, dither_tests
from fql_trainer.ope.dither_plan import dither_plan
from fql_trainer.ope.fitted_q.doubly_robust import doubly_robust
from fql_trainer.tuning.choice import by_estimates
from fql_trainer.tuning.ranking import Ranking, Simulation
from fql_trainer.tuning.verdict import judge
from scripts import choices, plants
from tests.helpers import TINY, settings, task
from tests.tuning import tank
from tests.tuning.test_verdict import CHECK, LOGGED, estimate, played


def read(log, *keys):
    log.to_csv("log.csv", index=False)
    keys = ("dataset.path=log.csv", *keys)
    return task(*keys).dataset, settings(*keys).dataset


def reactor(episodes, upsets=False, edit=lambda log: log):
    log = edit(plants.play(plants.Reactor(episodes, 0, upsets=upsets)))
    return read(log, *plants.keys(plants.Reactor(1, 0)), "dataset.columns.dither={Coolant:Dither}")


@pytest.mark.parametrize(
    ("episodes", "upsets", "edit", "outcome"),
    [
        (60, False, lambda log: log, "passed"),
        (60, True, lambda log: log, "failed"),
        (2, False, lambda log: log, "undecided"),
        (60, True, lambda log: log.assign(Dither=np.random.default_rng(0).normal(size=len(log))), "undecided"),
        (60, True, lambda log: log.assign(Dither=log["Coolant [K]"]), "undecided"),
    ],
)
def test_only_a_true_dither_in_a_clean_log_passes(episodes, upsets, edit, outcome):
    (test,) = dither_tests(*reactor(episodes, upsets, edit))
    assert (test.action, test.outcome) == ("Coolant [K]", outcome)


@pytest.mark.parametrize(
    ("outcomes", "changes_the_fan", "unconfounded", "verdict", "named"),
    [
        ({"Valve": "passed"}, False, None, "better", "has passed the test"),
        ({"Valve": "passed"}, True, None, "promising", "changes Fan"),
        ({"Valve": "passed", "Fan": "undecided"}, True, None, "promising", "Fan neither passes nor fails"),
        ({"Valve": "passed", "Fan": "failed"}, False, "you said so", "unproven", "Fan fails"),
    ],
)
def test_a_pass_must_cover_every_changed_action(outcomes, changes_the_fan, unconfounded, verdict, named):
    run, own, usage = Path("alpha_1"), played(30), Usage(0, 0, 0, 0)
    simulation = Simulation(CHECK, LOGGED, {run: own}, {run: judge(own, LOGGED, CHECK, None)})
    ranking = Ranking(estimate(0), {run: estimate(1)}, {}, 0.9, 4, False, simulation, None, None, {}, unconfounded)
    changes = [Change("Valve", usage, usage, True), Change("Fan", usage, usage, changes_the_fan)]
    tests = [DitherTest(action, outcome, "so") for action, outcome in outcomes.items()]
    choice = by_estimates(dataclasses.replace(ranking, dither=tests, changes={run: changes}), lambda: "")
    assert (choice.verdict, named in choice.reason) == (verdict, True)


def test_a_dose_is_summed_over_a_day_and_its_dither_plan_can_be_pasted():
    log = plants.play(plants.Dosing(20, 0))
    dataset, _ = read(log, *plants.keys(plants.Dosing(1, 0)), "dataset.max_change={Basal:0.2}")
    basal, bolus = changes_between(dataset, np.arange(len(dataset)), dataset[:].actions * [1, 0])
    assert float(str(bolus).split()[1]) == pytest.approx(log["Bolus [U]"].sum() / 20, rel=0.03)
    assert ("→ 0.0 U a day" in str(bolus), basal.differs, bolus.differs) == (True, False, True)
    plan = dither_plan(dataset, [], 1, 0.5)
    assert "Basal: add a new random number within ±0.05 U/h" in plan[0]
    again, _ = read(log.assign(Dither_0=0.1, Dither_1=0.1), *plants.keys(plants.Dosing(1, 0)), plan[-1].split('"')[1])
    assert len(again.rows.extras) == len(dataset.rows.extras) + 2


def test_a_log_that_follows_the_dither_plan_passes():
    dataset, _ = reactor(30)
    words = dither_plan(dataset, [], 1, 0.2)[0].split()
    size, steps = float(words[7][1:]), int(words[14].replace(",", ""))
    rng, added = np.random.default_rng(0), []

    def controller(rows, proposed):
        added.append(rng.uniform(-size, size, len(rows)))
        return proposed + added[-1][:, None]

    log = plants.play(plants.Reactor(steps // 200, 1), controller).assign(Dither=np.concatenate(np.transpose(added)))
    (test,) = dither_tests(*read(log, *plants.keys(plants.Reactor(1, 0)), "dataset.columns.dither={Coolant:Dither}"))
    assert test.outcome == "passed"


@pytest.mark.slow
def test_tune_says_what_each_action_does_and_takes_a_dither_afterwards():
    log = tank.log(4_000)
    log.assign(Noise=log.Valve).to_csv("tank.csv", index=False)
    keys = [*TINY, *tank.KEYS, "algo=ifql", "algo.candidates=2", "algo.flow_steps=2", "hydra.sweep.dir=tuned"]
    text = fql_trainer.tune(keys, steps=600).text
    assert ("Valve: mean" in text, "In the model, more Valve raises Level." in text) == (True, True)
    again = fql_trainer.resume("tuned", ["dataset.columns.dither={Valve:Noise}"])
    assert "Valve passes the test of its dither" in " ".join(again.text.split())
    assert fql_trainer.resume("tuned").text == again.text
    report = fql_trainer.report("tuned")
    assert "more Valve raises Level" in report.page.read_text()
    assert "verdict_responses.pdf" in [file.name for file in report.figures]


def test_the_doubly_robust_estimate_is_the_papers_recursion():
    rng = np.random.default_rng(0)
    (rewards, q, v), ratios = rng.normal(size=(3, 5, 4)), rng.choice([0, 2.0, 1.5], (5, 4), p=[0.1, 0.45, 0.45])
    wanted = np.zeros(5)
    for step in reversed(range(4)):
        wanted = v[:, step] + ratios[:, step] * (rewards[:, step] + 0.9 * wanted - q[:, step])
    errors = rewards + 0.9 * np.c_[v[:, 1:], np.zeros(5)] - q
    found = doubly_robust(v[:, 0], errors.ravel(), ratios.ravel(), 4 * np.arange(5), np.arange(20) % 4 == 3, 0.9)
    weights = ratios.prod(1)
    assert (found.estimate, found.effective_episodes) == pytest.approx(
        (wanted.mean(), weights.sum() ** 2 / (weights**2).sum())
    )


def test_propensities_correct_a_critic_that_has_hardly_been_fitted():
    run = fql_trainer.train(
        [*TINY, "algo=dqn", "algo.discount=0.9", "trainer.steps=300", "algo.lr=0.01"], choices.log(300, 0)
    )
    policy, key = fql_trainer.load_policy(run), "dataset.columns.propensity=propensity"
    truth = choices.value(lambda rows: policy.decide(rows).action.to_numpy(), 0.9)
    row = fql_trainer.rank(run, [key], log := choices.log(4_000, 1), steps=2, fits=2).iloc[0]
    assert row.doubly_robust_low < truth < row.doubly_robust_high
    assert not row.doubly_robust_low < row.estimate < row.doubly_robust_high
    assert 50 < row.doubly_robust_effective_episodes < 400
    with pytest.raises(UserError, match="Convert any logarithms"):
        fql_trainer.rank(run, [key], log.assign(propensity=np.log(log.propensity)), steps=2, fits=2)


@pytest.mark.parametrize(
    ("delay", "confounded", "dithered", "outcome"),
    [
        (0, 0, 80, "passed"),
        (0, 80, 80, "failed"),
        (4, 80, 80, "failed"),
        (9, 80, 80, "undecided"),
        (0, 60, 20, "undecided"),
    ],
)
def test_a_pass_is_not_earned_by_a_dead_time_or_by_a_clean_part_of_the_log(delay, confounded, dithered, outcome):
    rng, episodes, rows = np.random.default_rng(0), np.arange(80), []
    level, on_the_way = rng.normal(size=80), [np.zeros(80)] * delay
    for _ in range(100):
        hidden, dither = (
            rng.normal(size=80) * (episodes < confounded),
            rng.uniform(-1, 1, 80) * (episodes >= 80 - dithered),
        )
        action = hidden + dither - 0.2 * level
        columns = {"episode": episodes, "obs": level, "action": action, "dither": dither}
        rows.append(pd.DataFrame(columns | {"reward": -abs(level) - 0.1 * action}))
        on_the_way.append(0.3 * action - 0.6 * hidden)
        level = 0.8 * level + on_the_way.pop(0) + rng.normal(0, 0.1, 80)
    log = pd.concat(rows).sort_values("episode", kind="stable")
    assert dither_tests(*read(log, "dataset.columns.dither={action:dither}"))[0].outcome == outcome
