import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.preprocessing.coverage import Coverage
from fql_trainer.preprocessing.fitting import is_held_out
from tests.helpers import ROOT, TINY


def test_held_out_steps_are_familiar_and_a_broken_rule_is_not():
    """Each column of the odd steps stays within its logged range."""
    state = torch.rand(12_000, 1) * 6
    steps = torch.cat([1_000 + state, state.sin() + 0.05 * torch.randn_like(state), torch.ones_like(state)], 1)
    coverage = Coverage.fitted(steps[:8_000], torch.arange(8_000) % 5 == 0)
    assert (coverage(steps[8_000:]) > 1).float().mean() == pytest.approx(0.005, abs=0.004)
    assert (coverage(steps * torch.tensor([1, -1, 1])) > 1).float().mean() > 0.7


def test_wide_steps_keep_the_measure_small():
    steps = torch.randn(500, 2_000)
    coverage = Coverage.fitted(steps, torch.arange(500) >= 400)
    assert sum(own.numel() for own in coverage.buffers()) < 110_000
    assert (coverage(3 * torch.randn(20, 2_000)) > 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("keys", [[], ["algo.chunk=2"], ["dataset.missing=hold"]])
def test_decide_and_the_export_flag_a_state_that_the_log_never_had(keys):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"obs": rng.normal(21, 1, 500), "action": rng.uniform(-1, 1, 500)})
    policy = fql_trainer.load_policy(fql_trainer.train([*TINY, "algo=bc", *keys, "hydra.run.dir=run"], data=log).path)
    rooms = np.array([[21.0], [12.0]], np.float32)
    assert policy.decide(pd.DataFrame({"obs": rooms[:, 0]}))["unfamiliar"].tolist() == [False, True]
    holds = policy.spec.observation.holds
    if holds:
        assert policy.decide(pd.DataFrame({"obs": [np.nan, np.nan]}))["unfamiliar"].tolist() == [False, True]
    assert main(["export", "run", "--out", "policy.onnx"]) == 0
    inputs = {"observation": rooms} | (
        {"hidden": np.zeros((2, sum(policy.state_sizes.values())), np.float32)} if holds else {}
    )
    assert onnxruntime.InferenceSession("policy.onnx").run(["unfamiliar"], inputs)[0].tolist() == [False, True]


def test_a_policy_of_an_earlier_release_does_not_claim_to_know(capsys):
    (run,) = (file.parent for file in (ROOT / "tests/stored/format_1").rglob("config.yaml"))
    policy = fql_trainer.load_policy(run)
    assert policy.decide(np.zeros((2, policy.observation_size)))["unfamiliar"].isna().all()
    assert main(["export", str(run), "--out", "policy.pt2", "--unfamiliar"]) == 2
    assert "earlier release" in capsys.readouterr().err


@pytest.mark.parametrize("start", [300, 4_500])
def test_a_rare_regime_does_not_switch_the_flag_off_wherever_it_lies(start):
    steps, rows = torch.randn(5_000, 3, generator=torch.Generator().manual_seed(0)), torch.arange(5_000)
    steps[:, 2] = (start <= rows) & (rows < start + 60)
    distances = Coverage.fitted(steps, held_out=rows >= 4_000)(torch.tensor([[0.0, 0, 0], [0, 0, 1], [10, 0, 0]]))
    assert (distances[[0, 2]] > 1).tolist() == [False, True]


def test_about_a_fifth_is_held_out_of_data_of_any_size():
    shares = [is_held_out(torch.arange(count), count).float().mean() for count in range(20, 300)]
    assert 0.1 < min(shares) < max(shares) < 0.35


def clone_of(log, *keys):
    return fql_trainer.train([*TINY, "algo=bc", *keys], data=log.assign(action=np.sin(np.arange(len(log)))))


def test_one_sensor_far_outside_its_range_is_flagged_among_many_even_if_the_log_had_a_glitch():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(4_000, 100))).add_prefix("obs_").assign(obs_water=rng.uniform(50, 70, 4_000))
    log.loc[7, "obs_water"] = 9_999
    policy = fql_trainer.load_policy(clone_of(log[:3_000]))
    assert policy.decide(log[3_000:]).unfamiliar.mean() < 0.03
    assert policy.decide(log[3_000:].assign(obs_water=90.0)).unfamiliar.all()


@pytest.mark.parametrize(
    ("keys", "reading"), [(["dataset.missing=hold"], np.nan), (["dataset.missing=hold"], 0.5), ([], 0.5)]
)
def test_a_sensor_that_falls_silent_or_sticks_is_flagged_and_a_steady_setpoint_is_not(keys, reading):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"obs_a": rng.random(600), "obs_b": rng.random(600), "obs_set": np.arange(600) // 4 % 2})
    policy = fql_trainer.load_policy(clone_of(log.assign(time=range(600)), *keys))
    readings = [*rng.uniform(0.3, 0.7, 30), 0.5, *[reading] * 15, 0.4]
    rows = pd.DataFrame({"obs_a": readings, "obs_b": rng.uniform(0.3, 0.7, len(readings)), "obs_set": 1})
    flags = [policy.decide(row | {"time": time}).unfamiliar[0] for time, row in enumerate(rows.to_dict("records"))]
    assert np.flatnonzero(flags).tolist() == [41, 42, 43, 44, 45]
    if keys:  # after a gap, there is no value to hold
        assert policy.decide({"obs_a": np.nan, "obs_b": 0.5, "obs_set": 1, "time": 99}).unfamiliar[0]
    else:  # without a memory or a new time, the same question may be asked again
        assert not any(policy.decide(own).unfamiliar[0] for own in [rows[:1]] * 15 + [rows[:1].assign(time=5)] * 15)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [["algo=flow_bc"], ["model.history=2", "model.history_actions=true", "dataset.missing=hold"]]
)
def test_no_input_makes_a_graph_give_nan_or_spoils_its_memory(keys):
    run = clone_of(pd.DataFrame({"obs": np.random.default_rng(0).normal(size=200)}), *keys)
    session = onnxruntime.InferenceSession(fql_trainer.export(run, "policy.onnx").path)
    inputs = {own.name: np.zeros((5, own.shape[1]), np.float32) for own in session.get_inputs()}
    inputs["observation"][:, 0] = [0, np.nan, np.inf, -3e38, 9e17]
    *numbers, unfamiliar = session.run(None, inputs)
    assert all(np.isfinite(own).all() for own in numbers)
    assert unfamiliar.tolist() == [False, True, True, True, True]
