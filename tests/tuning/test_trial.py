"""A trial is planned, read at any time, and decides what `tune` could only estimate."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.cli.main import main
from fql_trainer.runs.choice import read_choice, verdict_on
from fql_trainer.tuning.trials.episodes import Outcomes
from fql_trainer.tuning.trials.schedule import draw
from fql_trainer.tuning.trials.sequential import interval
from fql_trainer.tuning.trials.verdict import compare
from tests.helpers import TINY

KEYS = ["dataset.columns.observation=[Room,Mode]", "dataset.columns.action=Valve", "dataset.limits=['Room<9']"]
KEYS += ["dataset.max_gap=600", "dataset.max_change={Valve:0.01}"]
STEPS = 12


def log(arms, gain=0.0, seed=0):
    """A day for each arm. Each step of the policy earns `gain` more."""
    rng, rows = np.random.default_rng(seed), len(arms) * STEPS
    day, step = np.divmod(np.arange(rows), STEPS)
    columns = {"time": pd.Timestamp("2024-01-01") + pd.to_timedelta(1_440 * day + 5 * step, "min")}
    columns |= {"Room": rng.normal(size=rows), "Mode": rng.choice(["day", "night"], rows), "Valve": rng.random(rows)}
    table = pd.DataFrame(columns | {"arm": np.repeat(arms, STEPS)})
    return table.assign(reward=rng.normal(-5, 1, rows) + gain * (table.arm == "policy"))


@pytest.fixture
def run():
    log(["incumbent"] * 40).to_csv("old.csv", index=False)
    return fql_trainer.train([*TINY, *KEYS, "algo=bc", "dataset.path=old.csv", "hydra.run.dir=run"])


def planned(run, count=30):
    return fql_trainer.trial(run, plan="plan.csv", seed=0).episodes.arm[:count].tolist()


def test_a_plan_is_random_in_pairs_says_how_long_it_takes_and_stays_the_same(run, capsys):
    assert main(["trial", "run", "--plan", "plan.csv", "--gain", "4", "--seed", "0"]) == 0
    text, plan = " ".join(capsys.readouterr().out.split()), pd.read_csv("plan.csv")
    assert (plan.arm[::2].to_numpy() != plan.arm[1::2].to_numpy()).all()
    assert 25 < (plan.arm[::2] == "policy").sum() < 75
    pairs = fql_trainer.trial(run, plan="plan.csv", gain=4).pairs
    assert f"should show after about {2 * pairs} episodes" in text
    assert "hours of operation" in text
    assert pd.read_csv("plan.csv").equals(plan)
    shown = [
        fql_trainer.trial(run, data=log(plan.arm[: 2 * pairs], 4 / 11, seed)).verdict == "better" for seed in range(12)
    ]
    assert 2 < sum(shown) < 11  # the estimate is a median
    with pytest.raises(UserError, match="holds something else"):
        fql_trainer.trial(run, plan="old.csv")


@pytest.mark.parametrize(("gain", "verdict"), [(1, "better"), (-1, "worse"), (0, "undecided")])
def test_the_log_of_a_trial_gives_its_verdict(gain, verdict, run, capsys):
    log(planned(run), gain).to_csv("trial.csv", index=False)
    capsys.readouterr()
    assert main(["trial", "run", "dataset.path=trial.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["verdict"], found["pairs"]) == (verdict, 15)
    assert found["low"] < gain * (STEPS - 1) < found["high"]
    assert verdict_on(run.path) == {"better": "better", "worse": "unproven", "undecided": None}[verdict]


def test_a_limit_that_breaks_more_often_stops_a_trial_whatever_the_gain(run):
    table = log(planned(run, 12), gain=5)
    table.loc[(table.arm == "policy") & (table.index % STEPS == 3), "Room"] = 10
    found = fql_trainer.trial(run, data=table)
    assert (found.verdict, "breaks Room<9 in 9.1% of its steps" in found.reason) == ("worse", True)


def test_a_shorter_episode_is_no_cheaper_and_a_running_one_is_left_out(run):
    table = log(planned(run, 41))
    found = fql_trainer.trial(run, data=table[(table.arm == "incumbent") | (table.index % STEPS < 8)][:-5])
    assert (len(found.episodes), abs(found.gain) < 3) == (40, True)


def test_a_policy_that_is_stopped_early_or_breaks_a_limit_now_and_then_is_not_better(run):
    table = log(arms := planned(run), gain=5)
    stopped = fql_trainer.trial(run, data=table[(table.arm == "incumbent") | (table.index % STEPS < 7)])
    assert (stopped.verdict, "episodes stop after 6 steps" in stopped.reason) == ("undecided", True)
    table.loc[STEPS * arms.index("incumbent"), "Room"] = 10
    table.loc[[STEPS * arms.index("policy", 20) + step for step in range(8)], "Room"] = 10
    assert fql_trainer.trial(run, data=table).verdict == "undecided"


def test_the_schedules_numbers_carry_a_trial_over_lost_rows(run):
    table = log(arms := planned(run), gain=2)
    table["trial_episode"] = table.index // STEPS
    with_holes = table.drop([*range(40, 44), *table.index[table.trial_episode == 7]])
    assert fql_trainer.trial(run, data=with_holes).verdict == "better"
    picked = table[~table.trial_episode.isin(np.flatnonzero(np.equal(arms, "policy"))[:3])]
    assert "lacks 3 episodes of the policy" in fql_trainer.trial(run, data=picked).reason


def _swapped(arms):
    return log([*arms[:4], arms[5], arms[4], *arms[6:]], 1)


def _taken_over(arms):
    table = log(arms, 1)
    return table.assign(arm=table.arm.mask(table.index == STEPS * arms.index("policy") + 5, "incumbent"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (_swapped, "2 of its 30 episodes do not follow the plan, first episode 4"),
        (_taken_over, "the arm changes within episode"),
        (lambda arms: log(arms[1:], 1), "do not follow the plan"),
    ],
)
def test_a_log_that_departs_from_the_plan_shows_no_gain(edit, message, run):
    found = fql_trainer.trial(run, data=edit(planned(run)))
    assert (found.verdict, found.follows_the_plan, message in found.reason) == ("undecided", False, True)


def test_without_a_stored_plan_the_arms_must_look_random_or_follow_a_given_one(run):
    for arms in (["incumbent"] * 15 + ["policy"] * 15, ["incumbent", "policy"] * 15):
        pd.DataFrame({"arm": arms}).to_csv("own.csv", index=False)
        assert not any(
            fql_trainer.trial(run, data=log(arms, 1), plan=plan).follows_the_plan for plan in (None, "own.csv")
        )
    arms = np.random.default_rng(0).choice([" Policy", "INCUMBENT"], 40)
    table = log(np.char.lower(np.char.strip(arms)), 1).assign(arm=np.repeat(arms, STEPS), Mode="night")
    assert fql_trainer.trial(run, data=table).verdict == "better"
    pd.DataFrame({"Day": range(40), "Arm": arms[::-1]}).to_excel("own.xlsx", index=False)
    assert not fql_trainer.trial(run, data=table, plan="own.xlsx").follows_the_plan


def test_a_log_without_episodes_is_tried_in_blocks():
    table = log(["incumbent"] * 500).drop(columns="time")
    run = fql_trainer.train([*TINY, *KEYS[:3], "algo=bc"], table)
    plan = fql_trainer.trial(run, plan="plan.csv", seed=0)
    assert "every 100 steps count as one" in " ".join(plan.text.split())
    arms = np.repeat(plan.episodes.arm[:30].to_numpy(), 100)
    trial = table[: len(arms)].assign(arm=arms, reward=table.reward[: len(arms)] + (arms == "policy"))
    assert fql_trainer.trial(run, data=trial).verdict == "better"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.drop(columns="arm"), "dataset.columns.arm names arm"),
        (lambda table: table.replace("policy", "new"), "holds 'new'. Write policy or incumbent"),
        (lambda table: table.assign(arm=1), "holds numbers"),
    ],
)
def test_wrong_arms_are_named(edit, message, run):
    with pytest.raises(UserError, match=message):
        fql_trainer.trial(run, data=edit(log(planned(run))))


def test_a_trial_says_nothing_about_other_weights(run):
    table = log(planned(run), 1)
    assert fql_trainer.trial(run, data=table).verdict == "better"
    fql_trainer.resume(run, ["trainer.steps=30"])
    assert verdict_on(run.path) is None
    with pytest.raises(UserError, match="have changed since its trial was planned"):
        fql_trainer.trial(run, data=table)


@pytest.mark.slow
def test_a_trial_overrules_the_verdict_of_tune_for_good():
    log(["incumbent"] * 40).to_csv("old.csv", index=False)
    keys = [*TINY, *KEYS, "dataset.path=old.csv", "algo=ifql", "algo.candidates=2", "algo.flow_steps=2"]
    tuning = fql_trainer.tune([*keys, "hydra.sweep.dir=tuned"], steps=5)
    assert (tuning.verdict, "add a new random number within ±0.0025" in tuning.text) == ("unproven", True)
    with pytest.raises(UserError, match="name that candidate's own folder"):
        fql_trainer.trial(tuning, plan="plan.csv")
    arms = planned("tuned/bc")
    assert "linked as tuned/best" in fql_trainer.trial("tuned", data=log(arms, 1)).text
    assert (fql_trainer.resume("tuned").verdict, Path("tuned/best").resolve().name) == ("better", "bc")
    assert "beats the logged behaviour in a trial" in fql_trainer.report("tuned").page.read_text()
    assert fql_trainer.trial("tuned", data=log(arms, -1)).verdict == "worse"
    assert (read_choice(Path("tuned")).verdict, Path("tuned/best").is_symlink()) == ("unproven", False)
    planned("tuned/flow_bc")
    with pytest.raises(UserError, match="planned for bc and flow_bc"):
        fql_trainer.trial("tuned", data=log(arms, 1))


def test_equal_arms_with_heavy_tails_are_seldom_better_however_often_one_looks():
    rng, ever = np.random.default_rng(0), 0
    for number in range(150):
        arms, outcomes = draw(40, number), Outcomes(-rng.lognormal(0, 1.5, 80), np.ones(80), {})
        ever += any(compare(arms[: 2 * pairs], outcomes, None).verdict == "better" for pairs in range(8, 41))
    assert ever <= 7


def test_the_interval_is_where_the_mixture_of_likelihood_ratios_reaches_its_threshold():
    values = np.random.default_rng(0).normal(1, 2, 25)
    for mean in interval(values, 0.05):
        total, squares = (values - mean).sum(), np.square(values - mean).sum()
        assert (1 / 26) ** 0.5 * (26 * squares / (26 * squares - total**2)) ** (25 / 2) == pytest.approx(20)
