"""SQAM equals a plain implementation of its paper, first clones, and holds its budget whatever the rewards' unit."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensordict import TensorDict
from torchrl.objectives import SoftUpdate

import fql_trainer
from fql_trainer.algorithms import SQAMLoss
from fql_trainer.config.repeat import overrides_for
from fql_trainer.learner.objective import loss_tensors, network_of
from fql_trainer.models import CriticEnsemble, FlowPolicy
from tests.algorithms.oracle import shaken
from tests.helpers import (
    ACTION,
    OBSERVATION,
    TINY,
    assert_same_state,
    job,
    learner,
    run_state,
    save,
    spec_for,
    transitions,
    unaccelerated,
)

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")

K, BUDGET, PENALTY, RHO, GAMMA = 3, 0.7, 0.3, 0.5, 0.9


def plain_losses(flow, actor, critic, old_flow, old_critic, row, multiplier):
    """For one row, and one time after another."""
    s, a, after, noise = row["observation"], row["action"], row["next"], row["noise"]

    def euler(observation, x):
        for k in range(K):
            x = x + actor.mlp(observation, x, torch.tensor([k / K])).detach() / K
        return x

    next_q = old_critic(after["observation"], euler(after["observation"], noise["next_noise"]).clamp(-1, 1)).detach()
    deviation = (next_q - next_q.mean()).square().mean().sqrt()
    y = after["reward"] + GAMMA * ~after["terminated"] * (next_q.mean() - RHO * deviation)
    sample = euler(s, noise["actor_noise"]).requires_grad_()
    (slope,) = torch.autograd.grad(old_critic(s, sample.clamp(-1, 1)).mean(), sample)
    sample, matching, kl = sample.detach(), 0, 0
    for k in range(1, K + 1):
        t = torch.tensor([k / K])
        x = (1 - t) * noise["bridge_noise"][(k - 1) * ACTION : k * ACTION] + t * sample
        g_squared = 2 * (1 - k / K + 1 / K) / (k / K + 1 / K)
        sigma, delta = math.sqrt(g_squared / (3 * multiplier)), actor.mlp(s, x, t) - old_flow.mlp(s, x, t).detach()
        matching += (2 / sigma * delta - sigma * t * slope).square().sum()
        kl += 2 / K / g_squared * delta.square().sum()
    t, eps = noise["flow_time"], noise["flow_noise"]
    return {
        "loss_qvalue": (critic(s, a) - y).square().mean(),
        "loss_penalty": PENALTY * (critic(s, sample.clamp(-1, 1)).mean() - critic(s, a).mean()),
        "loss_flow": (flow.mlp(s, (1 - t) * eps + t * a, t) - (a - eps)).square().mean(),
        "loss_actor": matching,
        "kl": kl,
    }


def loss_and_batch(**options):
    kinds = FlowPolicy, FlowPolicy, lambda *sizes: CriticEnsemble(*sizes, count=3)
    networks = shaken(*(kind(OBSERVATION, ACTION, [16]) for kind in kinds))
    loss = SQAMLoss(*networks, kl_budget=BUDGET, value_penalty=PENALTY, pessimism=RHO, flow_steps=K, **options)
    batch = transitions(12)
    for name, noise in loss.noise.items():
        batch["noise", name] = noise.draw(batch["action"])
    return loss.make_value_estimator(gamma=GAMMA), networks, batch


def test_the_losses_and_their_gradients_are_the_papers():
    loss, networks, batch = loss_and_batch()
    old = [copy.deepcopy(networks[number]) for number in (0, 2)]
    shaken(*networks)  # so that reading a network in place of its target shows
    loss.multiplier = 1.7
    rows = [plain_losses(*networks, *old, row, 1.7) for row in batch]
    wanted, found = {name: torch.stack([row[name] for row in rows]).mean() for name in rows[0]}, loss(batch)
    torch.testing.assert_close({name: found[name] for name in wanted}, wanted, rtol=1e-4, atol=1e-5)
    weights = [weight for network in networks for weight in network.parameters()]
    gradients = (
        torch.autograd.grad(sum(each[name] for name in wanted if name != "kl"), weights) for each in (found, wanted)
    )
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("steering", ["additive", "multiplicative"])
def test_the_multiplier_follows_its_rule(steering):
    loss, multiplier, average = loss_and_batch(steering=steering)[0], 1.0, 0.0
    for kl in [*np.random.default_rng(0).uniform(0, 3, 50), *[0.0] * 200]:
        loss.steer(loss.steered(torch.tensor(float(kl))))
        average = 0.9 * average + 0.1 * min(kl, 2 * BUDGET)
        if steering == "additive":
            multiplier = min(max(multiplier + 0.01 * (average - BUDGET), 0.01), 100)
        else:
            multiplier *= math.exp(0.005 * (average / BUDGET - 1))
        assert (loss.multiplier.item(), loss.kl_average.item()) == pytest.approx((multiplier, average), abs=1e-4)
    assert (multiplier == 0.01) == (steering == "additive")


def sqam(*keys):
    return job("algo=sqam", "algo.flow_steps=2", "algo.clone_steps=7", "algo.lr_schedule=constant", *keys)


def test_the_learner_clones_then_hands_over_and_steers_as_a_torch_loop_does():
    chosen = sqam("algo.steering=additive", "algo.max_grad_norm=1", "algo.kl_budget=0.01")
    made, networks = learner(chosen), chosen.agent.networks(spec_for(chosen.agent), 0)
    loss, adam = chosen.agent.algorithm.loss(networks), torch.optim.Adam(networks.parameters(), 1e-3)
    updater = SoftUpdate(loss, tau=0.02)
    for step in range(15):
        made.advance(1)
        losses = loss(TensorDict({key: made.feed.ahead[key][step, 0] for key in made.feed.batch}, [32]))
        adam.zero_grad()
        sum(value for name, value in losses.items() if name.startswith("loss_flow" if step < 7 else "loss_")).backward()
        torch.nn.utils.clip_grad_norm_(networks.parameters(), 1)
        if step >= 7:
            updater.step()
            loss.steer(losses)
        adam.step()
        if step == 6:
            loss.actor_params.data.update_(loss.flow_params.data)
            loss.target_flow_params.data.update_(loss.flow_params.data)
    wanted = {name: value.detach() for name, value in loss_tensors(loss).items()}
    assert wanted["multiplier"] != 1
    assert_same_state({name: run_state(made, 0)[name] for name in wanted}, wanted)


def test_runs_that_differ_in_their_budget_share_the_base_flow_and_equal_runs_alone():
    for keys in (["trainer.compile=false"], []):
        jobs = [sqam(f"algo.kl_budget={budget}", *keys) for budget in (0.001, 1)]
        stack, alone = learner(*jobs), learner(jobs[1])
        stack.advance(20)
        alone.advance(20)
        assert ("flow" in stack.layout.shared, len(stack.state["multiplier"].unique())) == (True, 2)
        assert_same_state(run_state(stack, 1), run_state(alone, 0))


def test_the_policy_is_the_clone_until_the_stage_ends():
    made = learner(sqam())
    start = run_state(made, 0)
    made.advance(7)
    state = run_state(made, 0)
    assert set(made.metrics()[0]) == {"loss_flow"}
    for name in (name for name in state if name.startswith("flow.")):
        assert torch.equal(state[name], state[name.replace("flow", "actor")])
        assert torch.equal(state[name], state[f"target_{name}"])
    assert {network_of(name) for name in state if not torch.equal(state[name], start[name])} == {"flow", "actor"}


def test_cloning_takes_the_arithmetic_of_flow_bc_and_the_work_left_counts_each_stage():
    made = unaccelerated(sqam())
    cloning = unaccelerated(job("algo=flow_bc")).flops / made.flops
    assert cloning < 0.2
    assert [made.work_until(step) for step in (0, 5, 10)] == pytest.approx([0, 5 * cloning, 7 * cloning + 3])


def test_it_can_start_from_a_trained_clone_and_go_on_from_itself():
    data, keys = save(), [*TINY, "algo.flow_steps=2"]
    clone = fql_trainer.train([*keys, data, "algo=flow_bc"])
    frozen = [*keys, data, "algo=sqam", "algo.clone_steps=0", "algo.lr=1e-12"]
    tuned = fql_trainer.train([*keys, data, "algo=sqam", "algo.lr=0.01"])
    for source in (clone, tuned):
        run = fql_trainer.train([*frozen, f"trainer.init_from={source.path}"])
        actions = [fql_trainer.load_policy(each).act(np.ones((5, OBSERVATION)), seed=0) for each in (source, run)]
        np.testing.assert_allclose(*actions, atol=1e-5)


def test_it_finds_the_better_actions_within_its_budget_whatever_the_unit_of_the_rewards():
    actions, weights = np.random.default_rng(0).uniform(-1, 1, (2_000, ACTION)), []
    for unit in (1, 1024, 1 / 1024):
        data = save(rows=2_000, actions=actions, rewards=unit * actions[:, 0], terminals=np.ones(2_000, bool))
        run = fql_trainer.train([*TINY, data, "algo=sqam", "trainer.steps=2500", "algo.lr=0.01", "algo.kl_budget=0.3"])
        weights.append(load_file(run.path / "policy.safetensors")["actor.mlp.head.weight"])
    assert 0.2 < fql_trainer.load_policy(run).act(np.zeros((500, OBSERVATION)), seed=0)[:, 0].mean() < 0.7
    assert run.metrics["train/kl"].iloc[-5:].mean() == pytest.approx(0.3, rel=0.2)
    torch.testing.assert_close(weights[1:], weights[:1] * 2)


def test_the_ogbench_preset_has_the_papers_settings():
    chosen = job("algo=sqam", "env=ogbench", "env.id=cube-double-play-singletask-v0", "trainer.steps=1300000")
    wanted = {"clone_steps": 300_000, "chunk": 5, "value_penalty": 0, "discount": 0.995, "steering": "additive"}
    assert chosen.agent.algorithm.model_dump(include=set(wanted)) == wanted
    assert (chosen.agent.models["critic"].count, chosen.settings.dataset.normalize_rewards) == (10, False)


def test_a_longer_run_keeps_its_stage_of_cloning_and_its_command_repeats_it():
    run = fql_trainer.resume(fql_trainer.train([*TINY, save(), "algo=sqam"]), ["trainer.steps=50"])
    assert run.config["algo"]["clone_steps"] == 8
    for steps, named in ((20, []), (50, ["algo.clone_steps=8"])):
        words = overrides_for(job("algo=sqam", f"trainer.steps={steps}", "algo.clone_steps=8").settings)
        assert [word for word in words if "clone_steps" in word] == named


@pytest.mark.slow
def test_tune_tries_a_few_budgets():
    keys = [*TINY, save(rows=400), "algo=sqam", "hydra.sweep.dir=tuned"]
    fql_trainer.tune(keys, steps=10)
    found = {file.parent.name for file in Path("tuned").glob("*kl_budget*/policy.safetensors")}
    assert found == {f"kl_budget_{size}" for size in (0.1, 0.5, 2)} | {f"learned_kl_budget_{size}" for size in (0.5, 2)}


def test_a_second_run_keeps_the_tuned_actor_and_one_from_a_clone_scales_its_own_rewards():
    keys = [*TINY, save(rewards=np.resize([-1e3, 1e3], 60)), "algo=sqam", "algo.flow_steps=2"]
    tuned, clone = (fql_trainer.train([*keys, key, "algo.lr=0.01"]) for key in ("algo=sqam", "algo=flow_bc"))
    for source in (tuned, clone):
        run = fql_trainer.train([*keys, f"trainer.init_from={source.path}", "algo.lr=1e-12"])
        old, new = map(fql_trainer.load_policy, (source, run))
        np.testing.assert_allclose(*(each.act(np.ones((5, OBSERVATION)), seed=0) for each in (old, new)), atol=1e-5)
        assert float(new.scaling.reward_scale) == pytest.approx(1e-3)


def test_an_actor_that_cannot_be_a_copy_of_a_trained_flow_is_named(capsys):
    with pytest.raises(fql_trainer.UserError, match=r"model.actor.activation and model.flow.activation"):
        fql_trainer.train([*TINY, save(), "algo=sqam", "model.actor.activation=relu"])
    fql_trainer.train([*TINY, save(), "algo=sqam", "algo.clone_steps=0"])
    assert "copied before it has been trained" in capsys.readouterr().err
