"""A policy that was changed in Python can be saved and exported."""

import numpy as np
import pytest
import torch

import fql_trainer
from tests.helpers import OBSERVATION, PENDULUM, TINY, save

ROWS = np.random.default_rng(0).normal(size=(4, OBSERVATION)).astype(np.float32)


@pytest.fixture
def run():
    return fql_trainer.train([*TINY, *PENDULUM, save(), "algo=bc"])


@pytest.fixture
def changed(run):
    policy = fql_trainer.load_policy(run)
    policy.networks["actor"].mlp.head.bias += 0.5
    assert not np.allclose(policy.act(ROWS), fql_trainer.load_policy(run).act(ROWS))
    return policy


def test_a_saved_policy_loads_evaluates_and_starts_a_run(run, changed):
    changed.save("edited")
    np.testing.assert_array_equal(fql_trainer.load_policy(changed.save("edited")).act(ROWS), changed.act(ROWS))
    assert fql_trainer.evaluate("edited").return_mean != pytest.approx(run.summary["eval"]["return_mean"])
    again = fql_trainer.train([*TINY, save(), "algo=bc", "trainer.init_from=edited", "algo.lr=1e-12"])
    np.testing.assert_allclose(fql_trainer.load_policy(again).act(ROWS), changed.act(ROWS), atol=1e-6)


def test_it_replaces_no_file_of_a_run(run, changed):
    for place in (run.path, next((run.path / "checkpoints").iterdir())):
        with pytest.raises(fql_trainer.UserError, match="belongs to a run"):
            changed.save(place)


def test_other_layers_can_be_exported_but_not_saved(changed):
    changed.networks["actor"].mlp.norms[0] = torch.nn.Tanh()
    with pytest.raises(fql_trainer.UserError, match=r"actor.mlp.norms.0 is not as its settings describe"):
        changed.save("edited")
    graph = torch.export.load(fql_trainer.export(changed, "policy.pt2", unfamiliar=False).path).module()
    np.testing.assert_allclose(graph(torch.from_numpy(ROWS)), changed.act(ROWS), atol=1e-6)


def test_another_activation_or_type_is_refused(run, changed):
    changed.networks["actor"].mlp.activation = torch.tanh
    for policy in (changed, fql_trainer.load_policy(run).half()):
        with pytest.raises(fql_trainer.UserError, match="is not as its settings describe"):
            policy.save("edited")
