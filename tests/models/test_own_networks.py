"""A user's own network is saved whole, or refused."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import fql_trainer
from fql_trainer.models import register_network
from tests.helpers import PENDULUM, TINY, arrays, save

WAYS_TO_HOLD = {}


@register_network("waves", kind="deterministic")
class Waves(nn.Module):
    def __init__(self, observation_size, action_size, **_):
        super().__init__()
        self.scale, self.head = torch.linspace(1, 2, 8), nn.Linear(8, action_size)
        WAYS_TO_HOLD["now"](self, torch.randn(observation_size, 8))

    def forward(self, observation):
        return self.head((observation @ self.waves * self.scale).sin())


@register_network("attention", kind="deterministic")
class Attention(nn.Module):
    def __init__(self, observation_size, action_size, **_):
        super().__init__()
        self.embed, self.head = nn.Linear(observation_size, 16), nn.Linear(16, action_size)
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True)

    def forward(self, observation):
        return self.head(self.layer(self.embed(observation).unflatten(-1, (2, 8))).flatten(-2))


def keys(name):
    return [*TINY, save(), "algo=bc", f"model.actor.name={name}", "~model.actor.tanh", "~model.actor.head_gain"]


@pytest.mark.parametrize(
    ("hold", "name"),
    [
        (lambda network, x: setattr(network, "waves", x), "actor.waves"),
        (lambda network, x: network.register_buffer("waves", x, persistent=False), "actor.waves"),
        (lambda network, x: setattr(network.head, "all", {"low": [x.numpy()]}), "actor.head.all.low.0"),
        (lambda network, x: setattr(network, "layers", [nn.Linear(3, 8)]), "actor.layers.0.weight"),
        (lambda network, x: setattr(network, "phase", x.sum().item()), "actor.phase"),
    ],
)
def test_what_would_be_lost_on_saving_is_refused(hold, name, monkeypatch):
    monkeypatch.setitem(WAYS_TO_HOLD, "now", hold)
    with pytest.raises(fql_trainer.UserError, match=f"^{name} differs each time.*register_buffer"):
        fql_trainer.train(keys("waves"))


def test_a_random_buffer_and_a_constant_attribute_load_as_they_were_trained(monkeypatch):
    monkeypatch.setitem(WAYS_TO_HOLD, "now", lambda network, x: network.register_buffer("waves", x))
    run = fql_trainer.sweep([*keys("waves"), *PENDULUM, "seed=1,2"])[1]
    assert fql_trainer.evaluate(run).return_mean == pytest.approx(run.summary["eval"]["return_mean"], abs=1e-3)


@pytest.mark.slow
def test_attention_trains_as_in_plain_torch_and_is_evaluated_and_exported():
    observations, common = arrays()["observations"], [*keys("attention"), *PENDULUM]
    expected = fql_trainer.load_policy(fql_trainer.train([*common, "seed=1", "trainer.debug=true"])).act(observations)
    for compiled in (True, False):
        run = fql_trainer.sweep([*common, "seed=0,1", f"trainer.compile={compiled}"])[1]
        np.testing.assert_allclose(fql_trainer.load_policy(run).act(observations), expected, atol=1e-3)
        assert run.summary["eval"]["episodes"] == 2
    fql_trainer.export(run, out="policy.onnx")
    exported = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": observations})[0]
    np.testing.assert_allclose(exported, expected, atol=1e-3)
