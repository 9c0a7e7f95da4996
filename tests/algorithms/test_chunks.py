"""Q-chunking, against a plain loop over the formulas of arXiv 2507.07969."""

import numpy as np
import pytest
import torch

from fql_trainer.data.replay import Replay
from fql_trainer.data.scaling import Scaling
from fql_trainer.policy.policy import Policy
from fql_trainer.sizes import Sizes
from tests.helpers import job, task

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")

GAMMA, ROWS = 0.9, 60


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
    networks = agent.networks(dataset.sizes, seed=0)
    loss = agent.algorithm.loss(networks)
    replay = Replay(dataset, Scaling(dataset.sizes), torch.device("cpu"))
    batch = replay.read(torch.arange(ROWS), agent.algorithm.window, chunk=h)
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
    policy = Policy(job("algo.chunk=3").agent, Scaling(Sizes(3, 2)))
    observations, noise = torch.randn(5, 4, 3), torch.randn(5, 4, 6)
    plans = policy.plan(observations, noise)[0].numpy()  # [time, rows, step, size]
    played = [policy.act(observations[t], noise=noise[t]) for t in range(4)]
    np.testing.assert_allclose(played, [plans[0, :, 0], plans[0, :, 1], plans[0, :, 2], plans[3, :, 0]], atol=1e-6)
    policy.reset()
    np.testing.assert_allclose(policy.act(observations[4], noise=noise[4]), plans[4, :, 0], atol=1e-6)
    assert policy.q(observations[0], plans[0]).shape == (4,)
    assert policy.action_gradient(observations[0], plans[0]).shape == (4, 3, 2)
