import math

import pytest
import torch

from fql_trainer.models import CriticEnsemble, FlowPolicy, OneStepActor


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [(FlowPolicy, 803_846), (OneStepActor, 803_334), (CriticEnsemble, 2 * 804_865)],
)
def test_the_default_is_the_papers_network(kind, parameters):
    network = kind(17, 6)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters
    for dense in [*network.mlp.layers, network.mlp.head]:
        bound = math.sqrt(6 / sum(dense.weight.shape[-2:]))
        assert 0.98 * bound < dense.weight.abs().max() <= bound
        assert not dense.bias.any()


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("rows", [(), (4,), (4, 3)])
def test_an_ensemble_gives_one_value_for_each_critic_and_row(count, rows):
    values = CriticEnsemble(3, 2, [8, 8], count=count)(torch.randn(*rows, 3), torch.randn(*rows, 2))
    assert values.shape == (count, *rows)
    assert len(values.reshape(count, -1)[:, 0].unique()) == count


def test_the_flow_clips_only_at_the_end():
    flow = FlowPolicy(1, 1, [])
    flow.mlp.head.weight.data = torch.tensor([[0.0], [0.0], [-14.0]])
    flow.mlp.head.bias.data.fill_(4.0)
    # v = 4 − 14t goes out to 2 and back to 0.5. Clipping on the way would end at −0.5.
    assert flow(torch.zeros(1), torch.zeros(1), steps=2).item() == pytest.approx(0.5)
    assert flow(torch.zeros(1), torch.ones(1), steps=2).item() == 1
