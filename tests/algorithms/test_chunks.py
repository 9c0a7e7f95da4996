"""Q-chunking, against a plain loop over the formulas of arXiv 2507.07969."""

import numpy as np
import pytest
import torch

import fql_trainer
from fql_trainer.algorithms.base.outputs import is_loss
from fql_trainer.algorithms.bc import BC, BCLoss
from fql_trainer.cli.main import main
from fql_trainer.config.location import options
from fql_trainer.policy.policy import Policy
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.windows import BatchSpec
from fql_trainer.specs import TaskSpec
from tests.helpers import PENDULUM, TINY, arrays, identity, job, save, task

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")

GAMMA, ROWS = 0.9, 60
DATA = {"actions": arrays()["actions"] / 2, "rewards": arrays()["rewards"]}
CONTINUOUS = [name for name in options("algo") if name != "dqn"]


@pytest.mark.parametrize(("h", "terminals"), [(1, "end"), (2, "end"), (3, "continue"), (5, "end")])
def test_targets_and_masks_equal_a_plain_loops(h, terminals):
    rng = np.random.default_rng(h)
    seen, actions = rng.normal(size=(ROWS + 1, 3)).astype(np.float32), rng.uniform(-0.9, 0.9, (ROWS, 2))
    rewards, terminated, truncated = rng.normal(size=ROWS), rng.random(ROWS) < 0.15, rng.random(ROWS) < 0.1
    truncated[-1] = True
    ends = truncated | terminated if terminals == "end" else truncated
    content = {"actions": actions, "rewards": rewards, "terminals": terminated, "timeouts": truncated}
    np.savez("data.npz", observations=seen[:-1], next_observations=seen[1:], **content)
    dataset = task("dataset.path=data.npz", f"dataset.terminals={terminals}").dataset
    agent = job(f"algo.chunk={h}", f"algo.discount={GAMMA}").agent
    networks = agent.networks(dataset.spec, seed=0)
    loss = agent.algorithm.loss(networks)
    replay = Replay(dataset, identity(dataset), torch.device("cpu"))
    batch = replay.read(torch.arange(ROWS), BatchSpec(agent.algorithm.window, h))
    noise = {name: kind.draw(batch["action"]) for name, kind in loss.noise.items()}
    batch["noise"] = noise

    critic_errors, flow_errors = [], []
    for t in range(ROWS):
        steps = [min(t + k, ROWS - 1) for k in range(h)]
        valid = torch.tensor([not ends[steps[:k]].any() for k in range(h)])
        state, chunk = torch.from_numpy(seen[t]), torch.from_numpy(actions[steps]).float().ravel()
        after = torch.from_numpy(seen[steps[-1] + 1])
        next_q = networks["critic"](after, networks["actor"](after, noise["next_noise"][t]).clamp(-1, 1)).mean()
        y = sum(GAMMA**k * rewards[steps[k]] for k in range(h)) + GAMMA**h * (not terminated[steps].any()) * next_q
        critic_errors.append(valid[-1] * (networks["critic"](state, chunk) - y).square().mean())
        start, time = noise["flow_noise"][t], noise["flow_time"][t]
        miss = networks["flow"].velocity(state, (1 - time) * start + time * chunk, time) - (chunk - start)
        flow_errors.append((miss.square().view(h, 2) * valid[:, None]).mean())
    assert h == 1 or 0 < sum(error == 0 for error in critic_errors) < ROWS

    assert loss(batch)["loss_qvalue"].item() == pytest.approx(torch.stack(critic_errors).mean().item(), rel=1e-5)
    loss.reduction = "none"
    torch.testing.assert_close(loss(batch)["loss_qvalue"], torch.stack(critic_errors), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(loss(batch)["loss_flow"], torch.stack(flow_errors))


def test_a_policy_plays_its_chunk_out_whatever_it_sees_until_it_is_reset():
    policy = Policy(job("algo.chunk=3").agent, Preprocessor(TaskSpec.flat(3, 2)))
    observations, noise = torch.randn(5, 4, 3), torch.randn(5, 4, 6)
    plans = policy.plan({"vector": observations}, noise, {}, None)[0].numpy()  # [time, rows, step, size]
    played = [policy.act(observations[t], noise=noise[t]) for t in range(4)]
    np.testing.assert_allclose(played, [plans[0, :, 0], plans[0, :, 1], plans[0, :, 2], plans[3, :, 0]], atol=1e-6)
    policy.reset()
    np.testing.assert_allclose(policy.act(observations[4], noise=noise[4]), plans[4, :, 0], atol=1e-6)
    assert policy.q(observations[0], plans[0]).shape == (4,)
    assert policy.action_gradient(observations[0], plans[0]).shape == (4, 3, 2)


def first_episode(name, h, **changes):
    """The loss, the 20 rows of the first of three episodes, and each row's losses."""
    seen = np.arange(61 * 3, dtype=np.float32).reshape(61, 3) / 100
    dataset = task(save(observations=seen[:-1], next_observations=seen[1:], **DATA | changes)).dataset
    agent = job(f"algo={name}", f"algo.chunk={h}").agent
    loss = agent.algorithm.loss(agent.networks(dataset.spec, seed=0))
    loss.reduction = "none"
    batch = Replay(dataset, identity(dataset), torch.device("cpu")).read(
        torch.arange(20), BatchSpec(h, h, next_action=True)
    )
    for seed, (key, kind) in enumerate(loss.noise.items()):
        batch["noise", key] = kind.draw(batch["action"], torch.Generator().manual_seed(seed))
    return loss, batch, {key: value for key, value in loss(batch).items() if is_loss(key)}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_no_loss_aims_at_the_next_episodes_actions_or_rewards(name):
    """As in the authors' code, they are still inputs of a flow network, and of the critic in V's loss and SQAM's."""
    other = {key: np.concatenate([values[:20], -values[20:]]) for key, values in DATA.items()}
    losses, changed = first_episode(name, 3)[2], first_episode(name, 3, **other)[2]
    for key, values in losses.items():
        rows = 18 if key in ("loss_flow", "loss_value", "loss_penalty") else 20
        torch.testing.assert_close(changed[key][:rows], values[:rows])
        assert (values[:18] != 0).all()


def test_ifql_learns_the_value_of_a_whole_chunk():
    loss, batch, losses = first_episode("ifql", 3)
    networks, rewards, actions = loss.networks, DATA["rewards"], torch.from_numpy(DATA["actions"])
    for t in (0, 17):
        state, chunk = batch["observation"][t], actions[t : t + 3].ravel()
        y = sum(0.99**k * rewards[t + k] for k in range(3)) + 0.99**3 * networks["value"](state + 0.09)
        q = networks["critic"](state, chunk)
        gap = q.min() - networks["value"](state)
        assert losses["loss_qvalue"][t].item() == pytest.approx((q - y).square().sum().item(), rel=1e-4)
        assert losses["loss_value"][t].item() == pytest.approx((0.9 if gap > 0 else 0.1) * gap.item() ** 2, rel=1e-4)


def test_rebracs_next_action_is_the_following_chunk_where_that_is_whole():
    after = first_episode("rebrac", 3)[1]["next"]
    torch.testing.assert_close(after["action"][14], torch.from_numpy(DATA["actions"][17:20]).ravel())
    assert after["done"].ravel().tolist() == [False] * 15 + [True] * 5


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTINUOUS)
def test_every_algorithm_trains_and_acts_in_chunks(name):
    keys = [f"algo={name}", "algo.chunk=3", "trainer.online_steps=4", "hydra.run.dir=run"]
    assert main([*TINY, *PENDULUM, save(), *keys]) == 0
    policy, seen = fql_trainer.load_policy("run"), torch.randn(3, 3)
    noise = torch.randn(policy.noise_size)
    played = [policy.act(observation, noise=noise) for observation in seen]
    np.testing.assert_allclose(played, policy.plan({"vector": seen[0]}, noise, {}, None)[0], atol=1e-6)


def test_chunks_are_refused_for_choices_and_for_a_loss_that_ignores_them(monkeypatch, capsys):
    assert main([*TINY, save(), "algo=dqn", "algo.chunk=2"]) == 2
    assert "algo=dqn makes choices" in capsys.readouterr().err
    monkeypatch.setattr(BC, "loss", lambda self, networks: BCLoss(networks["actor"]))
    assert main([*TINY, save(), "algo=bc", "algo.chunk=2"]) == 2
    assert "Pass chunk=self.chunk" in capsys.readouterr().err
