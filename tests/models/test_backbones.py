"""`model/backbone`, and backbones of a user's own."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fql_trainer
from fql_trainer.models import MLP, Residual, register_backbone
from fql_trainer.models.backbones import BACKBONES
from tests.helpers import OBSERVATION, TINY, save


def test_a_residual_block_adds_to_its_input():
    network, x = Residual(3, 2, [8, 8], activation="relu"), torch.randn(5, 3)
    hidden = x @ network.stem.weight
    for block in network.blocks:
        hidden = hidden + (F.layer_norm(hidden, [8], eps=1e-6) @ block.first.weight).relu() @ block.second.weight
    torch.testing.assert_close(network(x), F.layer_norm(hidden, [8], eps=1e-6) @ network.head.weight)


@pytest.mark.parametrize("algorithm", ["fql", "sqam", "iql", "ifql", "rebrac", "bc", "flow_bc", "dqn"])
def test_every_network_of_every_algorithm_takes_it(algorithm, caplog):
    caplog.set_level("INFO")
    data = save(actions=np.arange(60) % 3) if algorithm == "dqn" else save()
    run = fql_trainer.train([*TINY, data, f"algo={algorithm}", "model/backbone=residual", "model.hidden=[16,16]"])
    for network in fql_trainer.load_policy(run).networks.values():
        assert {type(module) for module in network.modules()} & {MLP, Residual} == {Residual}
    assert "calls torch" not in caplog.text


def test_a_plugin_adds_one_which_its_policy_then_needs(monkeypatch):
    monkeypatch.setitem(BACKBONES, "gated", None)
    del BACKBONES["gated"]

    @register_backbone("gated")
    class Gated(MLP):
        def features(self, x):
            return super().features(x) * super().features(x).sigmoid()

    runs = fql_trainer.sweep([*TINY, save(), "algo=bc", "model/backbone=mlp,gated"])
    first, second = (fql_trainer.load_policy(run).act(np.ones(OBSERVATION)) for run in runs)
    assert first != second
    del BACKBONES["gated"]
    with pytest.raises(fql_trainer.UserError, match=r"(?s)'gated'.*Import the module"):
        fql_trainer.load_policy(runs[1])


@pytest.mark.parametrize(
    ("keys", "message"),
    [(["model/backbone=resnet"], "mlp, residual"), (["model/backbone=residual", "model.hidden=[8,4]"], "of one width")],
)
def test_a_wrong_choice_is_named(keys, message):
    with pytest.raises(fql_trainer.UserError, match=message):
        fql_trainer.train([*TINY, save(), *keys])
