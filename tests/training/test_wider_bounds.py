"""`trainer.init_from` on data whose actions go beyond the earlier run's."""

import numpy as np
import pytest

import fql_trainer
from tests.helpers import TINY, save

ROWS = np.random.default_rng(1).normal(size=(400, 3))


def data(name, low, high):
    actions = np.random.default_rng(0).uniform([low, -1], [high, 1], (60, 2))
    return save(f"{name}.npz", actions=actions, rewards=actions[:, 0])


@pytest.mark.parametrize(
    "keys",
    [
        "algo=fql algo.chunk=2",
        "algo=sqam",
        "algo=iql",
        "algo=rebrac",
        "algo=bc model.history=2 model.history_actions=true",
        "algo=flow_bc algo.chunk=2 dataset.relative_actions={0:1}",
    ],
)
def test_the_old_policy_and_its_values_stay_through_two_widenings(keys):
    keys = [*TINY, *keys.split()]
    runs = [fql_trainer.train([*keys, data("first", 2, 4)])]
    for name, low, high in (("second", 1, 9), ("third", -20, 9)):
        frozen = ["algo.lr=1e-12", "trainer.steps=1", f"trainer.init_from={runs[-1].path}"]
        runs.append(fql_trainer.train([*keys, data(name, low, high), *frozen]))
    old, new = map(fql_trainer.load_policy, runs[::2])
    assert new.scaling.action_low[0] < -19
    inside = np.ones(len(ROWS), bool)
    for step in range(3):
        before, after = (policy.act(ROWS + step / 10, seed=step) for policy in (old, new))
        inside &= (before[:, 0] > old.scaling.action_low[0].item()) & (before[:, 0] < old.scaling.action_high[0].item())
        if old.scaling.offsets is not None:
            offsets, ends = before[:, 0] - (ROWS[:, 1] + step // 2 / 5), old.scaling.offsets
            inside &= (offsets > ends.low[step % 2, 0].item() + 1e-3) & (offsets < ends.high[step % 2, 0].item() - 1e-3)
        np.testing.assert_allclose(after[inside], before[inside], atol=1e-4)
    assert inside.sum() >= 3
    if "critic" in old.networks:
        actions = np.full((len(ROWS), *[old.chunk] * (old.chunk > 1), 2), [3.0, 0.5])
        np.testing.assert_allclose(new.q(ROWS, actions), old.q(ROWS, actions), atol=1e-4)


@pytest.mark.parametrize("algorithm", ["bc", "flow_bc", "iql"])
def test_it_learns_corrections_beyond_the_old_bounds(algorithm):
    keys = [*TINY, f"algo={algorithm}"]
    first = fql_trainer.train([*keys, data("first", 2, 4)])
    more = [data("second", 8, 9), f"trainer.init_from={first.path}", "algo.lr=0.01", "trainer.steps=1000"]
    second = fql_trainer.resume(fql_trainer.train([*keys, *more]), ["trainer.steps=1010"])
    assert np.median(fql_trainer.load_policy(second).act(ROWS, seed=0)[:, 0]) == pytest.approx(8.5, abs=0.5)


@pytest.mark.parametrize(
    ("key", "message"),
    [("model/backbone=residual", "backbone=mlp"), ("dataset.relative_actions={0:0}", "relative_actions=false")],
)
def test_weights_that_would_mean_something_else_are_refused(key, message):
    first = fql_trainer.train([*TINY, save(), "algo=bc"])
    with pytest.raises(fql_trainer.UserError, match=message):
        fql_trainer.train([*TINY, save(), "algo=bc", key, f"trainer.init_from={first.path}"])
