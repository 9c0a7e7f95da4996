"""FQL's maths: against TorchRL's implementation, and by hand."""

import pytest
from torchrl.objectives import SoftUpdate

from fql_trainer.algorithms import FQLLoss
from fql_trainer.models import CriticEnsemble, FlowPolicy, OneStepActor
from scripts.torchrl_peer import torchrl_fql
from tests.algorithms.oracle import assert_equals_torchrl, linear, rows, shaken
from tests.helpers import ACTION, OBSERVATION


def networks(count=2):
    sizes = OBSERVATION, ACTION, [24, 16]
    return shaken(FlowPolicy(*sizes), OneStepActor(*sizes), CriticEnsemble(*sizes, count=count))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("extras", [(), ("mask",), ("weight",), ("mask", "weight")], ids=str)
@pytest.mark.parametrize(
    ("count", "settings"),
    [(2, {}), (3, {"q_aggregation": "min", "alpha": 0.3}), (2, {"normalize_q_loss": True, "flow_steps": 3})],
)
def test_losses_and_gradients_equal_torchrls(count, settings, extras, reduction):
    ours = networks(count)
    losses = [make(*ours, reduction=reduction, **settings) for make in (FQLLoss, torchrl_fql)]
    names = dict(zip(["flow_policy", "actor_network", "qvalue_network"], ours, strict=True))
    assert_equals_torchrl(*losses, names, extras)


def test_by_hand():
    """Linear networks of one observation and one action: v = x + t, μ = s + z, Q = (s + a, 3a)."""
    flow, actor = linear(FlowPolicy, [0.0, 1.0, 1.0]), linear(OneStepActor, [1.0, 1.0])
    critic = linear(CriticEnsemble, [[1.0, 1.0], [0.0, 3.0]])
    loss = FQLLoss(flow, actor, critic, alpha=2.0, q_aggregation="min", flow_steps=2).make_value_estimator(gamma=0.5)
    SoftUpdate(loss, tau=0.005)
    noise = {"flow_noise": [-0.5], "flow_time": [0.25], "actor_noise": [0.2], "next_noise": [1]}
    losses = loss(
        rows(noise, observation=[1], action=[0.5], next_observation=[0.25], next_reward=[1], next_terminated=[0])
    )
    # a' = clip 1.25 = 1, so y = 1 + 0.5·min(1.25, 3) = 1.625; both critics give 1.5.
    assert losses["loss_qvalue"].item() == pytest.approx(0.125**2)
    # x = 0.75·−0.5 + 0.25·0.5 = −0.25, so v = 0, against a − ε = 1.
    assert losses["loss_flow"].item() == pytest.approx(1.0)
    # The flow goes 0.2 → 0.3 → 0.7. μ = 1.2 is distilled unclipped, and Q(1, 1) is the mean of 2 and 3.
    assert losses["loss_actor"].item() == pytest.approx(2 * 0.5**2 - 2.5)


@pytest.mark.parametrize("settings", [{"q_aggregation": "max"}, {"flow_steps": 0}, {"reduction": "avg"}])
def test_wrong_arguments_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        FQLLoss(*networks(), **settings)
