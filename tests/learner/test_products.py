"""What bfloat16 may round, and what it may not."""

import pytest
import torch

from tests.helpers import as_on_a_gpu, assert_same_state, job, learner, run_state, unaccelerated

BFLOAT16 = "trainer.precision=bfloat16", "model.hidden=[12,12]"
#: The CPU's kernels round by themselves. Otherwise the graph is rewritten, as it is for a GPU.
both_ways = pytest.mark.parametrize("compiled", ["trainer.compile=true", "trainer.compile=false"])


@pytest.mark.slow
@both_ways
def test_values_and_the_state_stay_float32(compiled):
    starts = {0: {f"{name}.mlp.head.bias": torch.tensor(1001.5) for name in ("critic", "target_critic")}}
    exact = learner(job(*BFLOAT16, "trainer.precision=float32"), starts=starts)
    reduced = learner(job(*BFLOAT16, compiled), starts=starts)  # bfloat16 has nothing between 1000 and 1004
    exact.advance(1)
    reduced.advance(1)
    (exact_metrics,), (reduced_metrics,) = exact.metrics(), reduced.metrics()
    assert reduced_metrics["loss_flow"] != exact_metrics["loss_flow"]
    assert reduced_metrics == pytest.approx(exact_metrics, abs=0.1, rel=1e-5)
    assert {value.dtype for value in reduced.state.values()} == {torch.float32}


@pytest.mark.slow
@pytest.mark.parametrize(("runs", "compiled"), [(1, True), (1, False), (2, False)])
@pytest.mark.parametrize("config", ["algo=fql algo.flow_steps=1", "algo=iql", "algo=dqn mixer=qmix"])
def test_observations_reach_a_first_layer_unrounded(config, runs, compiled):
    """Each first layer subtracts 36 from positions between 36 and 36.1, which bfloat16 would all round to 36."""

    def gradients(precision):
        switches = f"trainer.precision={precision}", f"trainer.compile={compiled}"
        jobs = [job(*config.split(), *BFLOAT16, *switches, f"seed={n}") for n in range(runs)]
        made = unaccelerated(*jobs)
        for name, weight in made.state.items():
            if name.endswith("mlp.layers.0.weight") and not name.startswith("adam_"):
                weight[..., 0, :] *= 20
                bias = made.state[name.replace("weight", "bias")]
                bias -= 36 * weight[..., 0, :].reshape(bias.shape)
        made.feed.seek(0)
        for key in (key for key in made.feed.batch if "observation" in key):
            made.feed.ahead[key][..., 0] = 36 + 0.1 * made.feed.ahead[key][..., 0].sigmoid()
        made.accelerate()
        made.advance(1)
        return torch.cat([v.flatten() for name, v in made.state.items() if name.startswith("adam_mean.critic")])

    exact, reduced = gradients("float32"), gradients("bfloat16")
    assert 0 < (reduced - exact).norm() / exact.norm() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("config", ["algo=fql", "algo=iql", "algo=rebrac"])
def test_the_copies_follow_the_weights_through_every_phase(config):
    """A learner that starts anew at each step has fresh copies, and so must give the very same result."""
    spec = job(config, *BFLOAT16, "algo.lr=3e-2", "algo.tau=0.5", "trainer.compile=false")
    straight = learner(spec)
    straight.advance(3)
    restarted = unaccelerated(spec, starts={0: run_state(straight, 0)})
    restarted.step = 3
    restarted.accelerate()
    straight.advance(2)
    restarted.advance(2)
    torch.testing.assert_close(restarted.state, straight.state, atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 2])
def test_padding_changes_no_result(runs, monkeypatch):
    jobs = [
        job("model.hidden=[12,9]", "trainer.batch_size=13", "trainer.compile=false", f"seed={seed}")
        for seed in range(runs)
    ]
    plain = learner(*jobs)
    as_on_a_gpu(monkeypatch)
    padded = learner(*jobs)
    plain.advance(5)
    padded.advance(5)
    assert_same_state(padded.state, plain.state)
