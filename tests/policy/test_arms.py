"""`dataset.relative_actions` and `algo.execute`."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import fql_trainer
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.windows import BatchSpec
from tests.helpers import PENDULUM, TINY, job, save

KEYS = [*TINY, "dataset.relative_actions=true", "algo.chunk=3"]


def arm_log():
    """The elbow's target is always 1 ahead of it, and reached. The grip has no sensor."""
    steps, rng = np.arange(600), np.random.default_rng(0)
    elbow = np.repeat(rng.uniform(0, 100, 60), 10) + steps % 10
    observed = {"observation.load": rng.normal(size=600), "observation.elbow": elbow}
    acted = {"action.grip": rng.uniform(-1, 1, 600), "action.elbow": elbow + 1 + rng.uniform(-0.1, 0.1, 600)}
    return pd.DataFrame({"episode": steps // 10, **observed, **acted, "reward": rng.normal(size=600)})


COLUMNS = [
    "dataset.columns.observation=[observation.load,observation.elbow]",
    "dataset.columns.action=[action.grip,action.elbow]",
]


def test_a_chunk_is_learned_as_offsets_from_where_it_was_planned_and_answered_as_positions():
    run = fql_trainer.train([*KEYS, *COLUMNS, "algo=bc", "trainer.steps=500", "algo.lr=0.01"], arm_log())
    policy = fql_trainer.load_policy(run)
    np.testing.assert_allclose(policy.scaling.offsets.high[:, 1], [1.1, 2.1, 3.1], atol=0.01)
    np.testing.assert_allclose(policy.scaling.offsets.low[:, 1], [0.9] * 3, atol=0.02)  # no chunk leaves its episode
    np.testing.assert_allclose(policy.act_chunk([0, 50.0])[:, 1], [51, 52, 53], atol=0.1)
    assert policy.act_chunk([0, 1e4])[:, 1].max() <= arm_log()["action.elbow"].max() + 1e-3


@pytest.mark.parametrize("history", [1, 2])
def test_the_critic_is_asked_about_an_action_as_it_was_trained_on_it(history):
    arm_log().to_csv("arm.csv", index=False)
    keys = [*KEYS, *COLUMNS, "dataset.path=arm.csv", f"model.history={history}"]
    policy, dataset = fql_trainer.load_policy(fql_trainer.train(keys)), job(*keys).load_task().dataset
    batch = Replay(dataset, policy.scaling, torch.device("cpu")).read(torch.tensor([0, 8]), BatchSpec(3, 3))
    trained = policy.networks["critic"](batch["observation"], batch["action"]).mean(0)[0]
    assert policy.q(dataset[:1].observations[0], dataset[:3].actions) == pytest.approx(float(trained), abs=1e-4)
    assert batch["action"][1].view(3, 2)[:, 0].unique().numel() == 1  # the episode's last action is repeated


@pytest.mark.slow
@pytest.mark.parametrize("keys", [[], ["model.history=2"]])
def test_act_and_the_export_replan_after_the_executed_actions(keys):
    run = fql_trainer.train([*KEYS, *COLUMNS, "algo.execute=2", *keys], arm_log())
    policy, rng = fql_trainer.load_policy(run), np.random.default_rng(0)
    rows = np.float32(np.c_[np.zeros(4), [10, 30, 50, 70]])
    noise = rng.standard_normal((4, policy.noise_size), np.float32)
    actions = np.array([policy.act(row, noise=drawn) for row, drawn in zip(rows, noise, strict=True)])
    np.testing.assert_allclose(actions[:, 1], [12, 12, 52, 52], atol=1.2)
    graph = onnxruntime.InferenceSession(fql_trainer.export(run, "arm.onnx").path)
    if not keys:
        chunks = graph.run(None, {"observation": rows[::2], "noise": noise[::2]})[0]
        np.testing.assert_allclose(chunks.reshape(4, 2), actions, atol=1e-4)
        return
    hidden = np.zeros((1, graph.get_inputs()[-1].shape[1]), np.float32)
    for row, drawn, wanted in zip(rows, noise, actions, strict=True):
        action, hidden, _ = graph.run(None, {"observation": row[None], "noise": drawn[None], "hidden": hidden})
        np.testing.assert_allclose(action[0], wanted, atol=1e-4)


def test_both_hold_in_a_stacks_evaluation_and_online():
    keys = [*TINY, *PENDULUM, save(), "dataset.relative_actions={0:2}", "algo.chunk=3", "algo.execute=1,3"]
    runs = fql_trainer.sweep([*keys, "seed=0,1", "algo.lr=1e-12", "trainer.online_steps=10"])
    returns = [run.summary["eval"]["return_mean"] for run in runs]
    assert returns[0] != pytest.approx(returns[2], abs=0.01)
    assert fql_trainer.evaluate(runs[1]).return_mean == pytest.approx(returns[1], abs=0.01)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["dataset.relative_actions=true"], "Pair them yourself"),
        (["dataset.relative_actions={0:wrist}"], "wrist, which is not observed"),
        (["dataset.relative_actions={action:observation}"], "which has 1 numbers, with observation, which has 3"),
        (["algo.chunk=2", "algo.execute=3"], "more than algo.chunk=2"),
    ],
)
def test_a_wrong_key_is_named(keys, message):
    with pytest.raises(fql_trainer.UserError, match=message):
        fql_trainer.train([*TINY, save(), *keys])


def test_positions_in_whole_numbers_never_stay_absolute_unseen():
    log = arm_log().round({"observation.elbow": 0, "action.elbow": 0})
    with pytest.raises(fql_trainer.UserError, match=r"set dataset\.actions=continuous"):
        fql_trainer.train([*KEYS, *COLUMNS], log)
    run = fql_trainer.train([*KEYS, *COLUMNS, "dataset.actions=continuous"], log)
    assert fql_trainer.load_policy(run).spec.relative == {1: 1}
