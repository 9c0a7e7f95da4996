"""Weight decay, the warm-up of the learning rate and the moving average, against torch's own."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensordict import TensorDict

import fql_trainer
from tests.helpers import OBSERVATION, TINY, as_on_a_gpu, assert_same_state, job, learner, run_state, save, spec_for

OPTIONS = ["algo.weight_decay=2", "algo.lr_warmup_steps=5", "algo.ema=0.8", "algo.lr=0.01"]


@pytest.mark.parametrize("way", ["compiled", "plain", "as on a GPU"])
def test_they_equal_adamw_with_a_linear_warmup_and_an_average_of_its_weights(way, monkeypatch):
    if way == "as on a GPU":
        as_on_a_gpu(monkeypatch)
    keys = ["algo=bc", *OPTIONS, f"trainer.compile={way == 'compiled'}"]
    chosen = job(*keys)
    made, networks = learner(chosen, job(*keys, "seed=1")), chosen.agent.networks(spec_for(chosen.agent), 0)
    loss, adam = chosen.agent.algorithm.loss(networks), torch.optim.AdamW(networks.parameters(), 0.01, weight_decay=2)
    warmup, path = torch.optim.lr_scheduler.LinearLR(adam, 1 / 5, total_iters=4), []
    for step in range(12):
        made.advance(1)
        adam.zero_grad()
        loss(TensorDict({key: made.feed.ahead[key][step, 0] for key in made.feed.batch}, [32]))["loss_actor"].backward()
        adam.step()
        warmup.step()
        path.append({name: weight.detach().clone() for name, weight in networks.named_parameters()})
    shares = [0.8 ** (11 - step) for step in range(12)]
    averages = {
        f"ema_{name}": sum(share * weights[name] for share, weights in zip(shares, path, strict=True)) / sum(shares)
        for name in path[-1]
    }
    wanted = path[-1] | averages
    assert_same_state({name: run_state(made, 0)[name] for name in wanted}, wanted)


@pytest.mark.parametrize("algorithm", ["fql", "sqam", "iql", "rebrac"])
def test_the_average_is_the_policy_and_a_resumed_run_goes_on_with_both_weights(algorithm):
    def stop(step, metrics, policy):
        if step == 10:
            raise KeyboardInterrupt

    keys = [*TINY, save(), f"algo={algorithm}", *OPTIONS, "checkpoint.every=5", "trainer.log_every=5"]
    whole, plain = fql_trainer.train(keys), fql_trainer.train([*keys, "algo.ema=null"])
    with pytest.raises(KeyboardInterrupt):
        fql_trainer.train([*keys, "hydra.run.dir=broken"], callbacks=[stop])
    resumed = fql_trainer.resume("broken", callbacks=[lambda step, metrics, policy: None])
    actions = [fql_trainer.load_policy(run).act(np.ones(OBSERVATION), seed=0) for run in (whole, resumed, plain)]
    assert actions[0] == actions[1] != actions[2]
    live, unaveraged = (load_file(max(Path(run.path, "checkpoints").iterdir())) for run in (whole, plain))
    weights = [name for name in unaveraged if name.startswith("actor.")]
    torch.testing.assert_close([live[f"live_{name}"] for name in weights], [unaveraged[name] for name in weights])
