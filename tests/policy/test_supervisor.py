"""A policy keeps `dataset.max_change`, and hands steps that it cannot judge to a fallback, in its exports too."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import fql_trainer
from fql_trainer import UserError
from fql_trainer.ope.learned.backtest import backtest
from fql_trainer.ope.learned.model import Model
from fql_trainer.ope.learned.simulator import PracticeEnvs
from fql_trainer.policy.supervisor import PATIENCE, RAMP
from tests.helpers import TINY, settings, task

KEYS = ["dataset.columns.observation=Level", "dataset.columns.action=[Valve,Fan]"]
LIMITED = "dataset.max_change={Valve:5}"


def log(rows=600):
    rng = np.random.default_rng(0)
    columns = {"episode": np.arange(rows) // 30, "Level": rng.normal(size=rows), "Valve [%]": rng.uniform(0, 100, rows)}
    return pd.DataFrame(columns | {"Fan": rng.choice(["OFF", "ON"], rows), "reward": rng.random(rows)})


def trained(*keys):
    return fql_trainer.train([*TINY, *KEYS, *keys], log())


def wild_steps(seed, count=60, systems=4):
    """Levels that are now and then unfamiliar or invalid, and a fallback that leaps about, also beyond the bounds."""
    rng = np.random.default_rng(seed)
    levels = rng.choice([0.0, 50.0, np.nan, np.inf], (count, systems), p=[0.91, 0.03, 0.03, 0.03])
    return levels + rng.normal(0, 0.5, levels.shape), rng.uniform(-50, 150, (count, systems))


def decisions(policy, levels, valves):
    fallbacks = (pd.DataFrame({"Valve": row, "Fan": "ON"}) for row in valves)
    return [
        policy.decide(pd.DataFrame({"Level": row}), fallback=fallback, noise=np.zeros(policy.noise_size))
        for row, fallback in zip(levels, fallbacks, strict=True)
    ]


def test_the_fallback_keeps_control_until_steps_are_familiar_again_and_then_hands_over_slowly():
    policy, levels = fql_trainer.load_policy(trained("algo=bc")), [0.1, 50, 0.1, np.nan, *np.linspace(0, 0.01, 12)]
    steps = pd.concat(decisions(policy, np.c_[levels], np.full((len(levels), 1), 90.0)), ignore_index=True)
    assert steps.reason.tolist() == [
        *("", "unfamiliar", "waiting", "invalid sensor"),
        *["waiting"] * (PATIENCE - 1),
        *["taking over"] * RAMP,
        *[""] * 4,
    ]
    assert steps.source.tolist() == ["policy", *["fallback"] * (2 + PATIENCE), *["policy"] * (RAMP + 4)]
    handed_over = steps[steps.source == "fallback"]
    assert (set(handed_over["Valve [%]"]), set(handed_over.Fan)) == ({90}, {"ON"})
    ramp = steps["Valve [%]"][2 + PATIENCE :][: RAMP + 2].to_numpy()
    assert np.diff(ramp) == pytest.approx((ramp[-1] - 90) / (RAMP + 1), abs=0.1)


@pytest.mark.parametrize(
    "keys", [[], ["algo.chunk=3"], ["model.history=3", "model.history_actions=true"], ["dataset.missing=hold"]]
)
def test_no_decision_moves_further_than_max_change_or_leaves_the_bounds(keys):
    policy, (levels, valves) = fql_trainer.load_policy(trained(LIMITED, *keys)), wild_steps(0)
    steps = decisions(policy, levels, valves)
    actions = np.array([step["Valve [%]"] for step in steps], float)
    assert 4.99 < np.abs(np.diff(actions, axis=0)).max() <= 5
    assert 0 <= actions.min() <= actions.max() <= 100
    assert set(pd.concat(steps).source) == {"policy", "fallback"}
    policy.reset()
    assert np.abs(np.diff([policy.act([0.0], seed=seed)[0] for seed in range(30)])).max() <= 5


def test_the_limit_counts_from_the_action_that_was_really_applied():
    policy = fql_trainer.load_policy(trained(LIMITED))
    for applied in (99.0, 1.0):
        decision = policy.decide({"Level": 0.0}, applied={"Valve": applied, "Fan": "ON"}, seed=0)
        assert abs(decision["Valve [%]"][0] - applied) <= 5


@pytest.mark.slow
@pytest.mark.parametrize("keys", [[], ["algo.chunk=2", "model.history=2", "model.history_actions=true"]])
def test_an_export_supervises_as_decide_does(keys):
    run, (levels, valves) = trained(LIMITED, *keys), wild_steps(1)
    session = onnxruntime.InferenceSession(fql_trainer.export(run, "p.onnx", deterministic=True, fallback=True).path)
    reasons = json.loads(session.get_modelmeta().custom_metadata_map["reasons"])
    hidden, actions = np.zeros((4, session.get_inputs()[1].shape[1]), np.float32), []
    for level, valve, wanted in zip(
        levels, valves, decisions(fql_trainer.load_policy(run), levels, valves), strict=True
    ):
        inputs = {"observation": np.float32(level[:, None]), "fallback": np.float32(np.c_[valve, np.ones(4)])}
        action, hidden, _, source, reason = session.run(None, inputs | {"hidden": hidden})
        assert action[:, 0] == pytest.approx(wanted["Valve [%]"].to_numpy(), abs=1e-3)
        assert (source.tolist(), np.take(reasons, reason).tolist()) == (
            (wanted.source == "fallback").tolist(),
            wanted.reason.tolist(),
        )
        actions.append(action[:, 0].astype(float))
    assert np.abs(np.diff(actions, axis=0)).max() <= 5


def test_a_discrete_policy_takes_a_label_as_its_fallback():
    policy = fql_trainer.load_policy(trained("algo=dqn", "dataset.columns.action=Fan"))
    decision = policy.decide(pd.DataFrame({"Level": [np.nan, 99.0]}), fallback=pd.DataFrame({"Fan": ["ON", "OFF"]}))
    assert (decision.Fan.tolist(), decision.reason.tolist()) == (["ON", "OFF"], ["invalid sensor", "unfamiliar"])


def test_the_learned_simulator_is_played_within_max_change(monkeypatch):
    practised, step = [], PracticeEnvs.step
    monkeypatch.setattr(
        PracticeEnvs,
        "step",
        lambda self, actions, running: practised.append((self._left[0], actions[0, 0])) or step(self, actions, running),
    )
    monkeypatch.setattr("fql_trainer.ope.learned.model.STEPS", 5)
    log().to_csv("log.csv", index=False)
    run = fql_trainer.train([*TINY, *KEYS, LIMITED, "dataset.path=log.csv", "env=learned", "trainer.online_steps=100"])
    left, valves = np.array(practised).T
    assert 4.99 < np.abs(np.diff(valves))[np.diff(left) == -1].max() <= 5
    keys = ["dataset.path=log.csv", *KEYS, LIMITED]
    model = Model(task(*keys).dataset, settings(*keys).dataset, torch.device("cpu"))
    assert backtest(model, fql_trainer.load_policy(run)).usages[0].move <= 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["dataset.max_change={Vlave:5}"], "Did you mean Valve"),
        (["dataset.max_change={Valve:0}"], "max_change"),
        (["dataset.max_change={Fan:0.5}"], "could not move from each to the next"),
        (["dataset.max_change={Fan:1}", "algo=dqn", "dataset.columns.action=Fan"], "a discrete action has none"),
    ],
)
def test_a_limit_that_cannot_hold_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        trained(*keys)


@pytest.mark.parametrize("missing", ["refuse", "hold"])
def test_a_label_that_was_never_logged_goes_to_the_fallback(missing, caplog):
    keys = ["dataset.columns.observation=[Level,Fan]", "dataset.columns.action=Valve", f"dataset.missing={missing}"]
    policy = fql_trainer.load_policy(fql_trainer.train([*TINY, *keys], log().replace({"ON": "high", "OFF": "low"})))
    rows = [{"Level": 0.0, "Fan": "low"}, {"Level": 0.1, "Fan": "turbo"}, {"Level": np.inf, "Fan": "low"}]
    reasons = [policy.decide(row, fallback={"Valve": 200}).reason[0] for row in rows]
    assert reasons[1:] == ["invalid sensor"] * 2
    assert caplog.text.count("The fallback is clipped") == 1
