"""FQL's maths: against TorchRL's implementation, and by hand."""

import pytest
import torch
from tensordict import TensorDict
from torchrl.objectives import SoftUpdate

from fql_trainer.algorithms import FQLLoss
from fql_trainer.models import CriticEnsemble, FlowPolicy, OneStepActor
from scripts.torchrl_peer import torchrl_fql
from tests.helpers import ACTION, OBSERVATION, transitions

LOSSES = ("loss_flow", "loss_actor", "loss_qvalue")


def networks(count=2):
    sizes = OBSERVATION, ACTION, [24, 16]
    made = FlowPolicy(*sizes), OneStepActor(*sizes), CriticEnsemble(*sizes, count=count)
    for parameter in (parameter for network in made for parameter in network.parameters()):
        parameter.data += 0.2 * torch.randn_like(parameter)  # biases and gains too, and far enough for actions to clip
    return made


def gradients_in_torchrl_layout(network):
    mlp = network.mlp
    for dense, norm in zip([*mlp.layers, mlp.head], [*mlp.norms, torch.nn.Identity()], strict=True):
        yield from (dense.weight.grad.mT, dense.bias.grad, *(parameter.grad for parameter in norm.parameters()))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("extras", [(), ("mask",), ("weight",), ("mask", "weight")], ids=str)
@pytest.mark.parametrize(
    ("count", "settings"),
    [(2, {}), (3, {"q_aggregation": "min", "alpha": 0.3}), (2, {"normalize_q_loss": True, "flow_steps": 3})],
)
def test_losses_and_gradients_equal_torchrls(count, settings, extras, reduction):
    ours = networks(count)
    losses = [make(*ours, reduction=reduction, **settings) for make in (FQLLoss, torchrl_fql)]
    batch = transitions(24)
    if "mask" in extras:
        batch["collector", "mask"] = torch.rand(24) > 0.3
    if "weight" in extras:
        batch["priority_weight"] = torch.rand(24) + 0.1

    results, batches = [], [batch.clone(), batch.clone()]
    for loss, own_batch, target in zip(losses, batches, ["critic", "qvalue_network"], strict=True):
        SoftUpdate(loss, tau=0.005)
        loss.make_value_estimator(gamma=0.9)
        getattr(loss, f"target_{target}_params").data.mul_(0.8)  # so that reading the wrong critic shows
        torch.manual_seed(1)
        results.append(loss(own_batch))
        total = sum(results[-1][name].sum() for name in LOSSES)
        (total if reduction == "mean" else total / 24).backward()

    for name in LOSSES:
        torch.testing.assert_close(results[0][name], results[1][name], atol=1e-5, rtol=1e-5)
    counted = batch.get(("collector", "mask"), torch.ones(24, dtype=torch.bool))
    torch.testing.assert_close(batches[0]["td_error"][counted], batches[1]["td_error"][counted], atol=1e-5, rtol=1e-5)
    for network, name in zip(ours, ["flow_policy", "actor_network", "qvalue_network"], strict=True):
        weights = getattr(losses[1], f"{name}_params").flatten_keys()
        theirs = [weights[key].grad for key, _ in getattr(losses[1], name).named_parameters()]
        for mine, other in zip(gradients_in_torchrl_layout(network), theirs, strict=True):
            assert other.abs().max() > 0
            torch.testing.assert_close(mine.reshape(other.shape), other, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("name", "trained"), [("loss_flow", 0), ("loss_actor", 1), ("loss_qvalue", 2)])
def test_each_loss_reaches_only_its_own_network(name, trained):
    made = networks()
    loss = FQLLoss(*made)
    SoftUpdate(loss, tau=0.005)
    loss(transitions(16))[name].backward()
    for index, network in enumerate(made):
        assert {parameter.grad is not None for parameter in network.parameters()} == {index == trained}
    assert all(value.grad is None for value in loss.target_critic_params.values(True, True))


def test_by_hand():
    """Linear networks of one observation and one action: v = x + t, μ = s + z, Q = (s + a, 3a)."""
    flow, actor, critic = FlowPolicy(1, 1, []), OneStepActor(1, 1, []), CriticEnsemble(1, 1, [])
    flow.mlp.head.weight.data = torch.tensor([[0.0], [1.0], [1.0]])
    actor.mlp.head.weight.data = torch.tensor([[1.0], [1.0]])
    critic.mlp.head.weight.data = torch.tensor([[[1.0], [1.0]], [[0.0], [3.0]]])
    loss = FQLLoss(flow, actor, critic, alpha=2.0, q_aggregation="min", flow_steps=2).make_value_estimator(gamma=0.5)
    SoftUpdate(loss, tau=0.005)
    row = {
        "observation": 1.0,
        "action": 0.5,
        ("next", "observation"): 0.25,
        ("next", "reward"): 1.0,
        ("next", "terminated"): False,
        ("noise", "flow_noise"): -0.5,
        ("noise", "flow_time"): 0.25,
        ("noise", "actor_noise"): 0.2,
        ("noise", "next_noise"): 1.0,
    }
    losses = loss(TensorDict({key: torch.tensor([[value]]) for key, value in row.items()}, [1]))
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
