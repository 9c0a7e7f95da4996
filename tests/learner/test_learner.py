"""The scaled update against a plain TorchRL loop, and against itself in other forms."""

import pytest
import torch
from torchrl.objectives import SoftUpdate

from fql_trainer.algorithms.base.algorithm import Phase
from fql_trainer.algorithms.fql import FQL
from fql_trainer.learner.feed import BLOCK
from fql_trainer.learner.objective import loss_tensors
from fql_trainer.specs import TaskSpec
from tests.helpers import ACTION, OBSERVATION, assert_same_state, job, last_batch, learner, run_state

SWEEP = [
    ("seed=3", "algo.alpha=0.5", "algo.lr=1e-3", "algo.max_grad_norm=0.5"),
    ("seed=4", "algo.discount=0.5", "algo.tau=0.1", "algo.max_grad_norm=100"),
    ("seed=3", "algo.alpha=7", "algo.max_grad_norm=2"),
]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [(), ("algo.lr_schedule=cosine", "algo.max_grad_norm=0.5", "algo.q_agg=min")])
def test_it_equals_a_plain_loop_with_torchs_adam(settings):
    spec = job("algo.lr=3e-3", "algo.tau=0.1", "algo.discount=0.9", "trainer.steps=12", *settings)
    trained = learner(spec)
    loss = spec.agent.algorithm.loss(spec.agent.networks(TaskSpec.flat(OBSERVATION, ACTION), seed=0))
    updater, adam = SoftUpdate(loss, tau=0.1), torch.optim.Adam(loss.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 12)
    seen = []
    for _ in range(12):
        trained.advance(1)
        seen.append(loss(last_batch(trained)))
        adam.zero_grad()
        (seen[-1]["loss_flow"] + seen[-1]["loss_actor"] + seen[-1]["loss_qvalue"]).backward()
        if settings:
            torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
        updater.step()
        adam.step()
        if settings:
            schedule.step()
    expected = {name: value.detach() for name, value in loss_tensors(loss).items()}
    assert_same_state({name: trained.state[name][0] for name in expected}, expected, atol=2e-6)
    means = {name: value.mean().item() for name, value in torch.stack(seen).items()}
    assert trained.metrics() == [pytest.approx(means, abs=1e-4)]
    assert trained.metrics() == [{}]


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 2])
def test_two_phases_that_move_one_network_step_one_adam(runs, monkeypatch):
    phases = [Phase(["actor"], ["loss_actor"], every=2), Phase(["actor", "flow"], ["loss_actor", "loss_flow"])]
    monkeypatch.setattr(FQL, "phases", lambda self: phases)
    jobs = [job("algo.lr=1e-2", f"seed={seed}") for seed in range(runs)]
    trained, agent = learner(*jobs), jobs[0].agent
    loss = agent.algorithm.loss(agent.networks(TaskSpec.flat(OBSERVATION, ACTION), seed=0))
    adam = torch.optim.Adam(
        loss.parameters(), 1e-2
    )  # it counts steps for each weight, and skips those with no gradient
    for step in range(1, 6):
        trained.advance(1)
        for phase in (phase for phase in phases if step % phase.every == 0):
            adam.zero_grad()
            outputs = loss(last_batch(trained))
            sum(outputs[name] for name in phase.outputs).backward()
            adam.step()
    expected = {name: value.detach() for name, value in loss_tensors(loss).items()}
    assert_same_state({name: trained.state[name][0] for name in expected}, expected)


@pytest.mark.slow
def test_phases_run_in_order_and_each_at_its_own_pace(monkeypatch):
    phases = [Phase(["critic"], ["loss_qvalue"]), Phase(["actor"], ["loss_actor"], every=2, targets_after=["critic"])]
    monkeypatch.setattr(FQL, "phases", lambda self: phases)
    spec = job("algo.lr=1e-2", "algo.tau=0.1")
    trained = learner(spec)
    loss = spec.agent.algorithm.loss(spec.agent.networks(TaskSpec.flat(OBSERVATION, ACTION), seed=0))
    updater = SoftUpdate(loss, tau=0.1)
    adams = {"loss_qvalue": loss.critic_params, "loss_actor": loss.actor_params}
    adams = {name: torch.optim.Adam(weights.parameters(), 1e-2) for name, weights in adams.items()}
    seen = {name: [] for name in adams}
    for step in range(1, 6):
        trained.advance(1)
        for name in list(adams)[: 2 - step % 2]:
            adams[name].zero_grad()
            seen[name].append(loss(last_batch(trained))[name])
            seen[name][-1].backward()
            adams[name].step()
        if step % 2 == 0:
            updater.step()
    expected = {name: value.detach() for name, value in loss_tensors(loss).items()}
    assert_same_state({name: trained.state[name][0] for name in expected}, expected)
    means = {name: torch.stack(values).mean().item() for name, values in seen.items()}
    assert trained.metrics() == [pytest.approx(means, abs=1e-4)]


@pytest.mark.slow
def test_stacked_equals_alone():
    jobs = [job(*settings) for settings in SWEEP]
    stack = learner(*jobs)
    stack.advance(BLOCK + 5)
    for run, (spec, metrics) in enumerate(zip(jobs, stack.metrics(), strict=True)):
        alone = learner(spec)
        alone.advance(BLOCK + 5)
        assert_same_state(run_state(stack, run), run_state(alone, 0))
        assert metrics == pytest.approx(alone.metrics()[0], abs=1e-4)


@pytest.mark.slow
def test_a_diverged_run_harms_no_neighbour():
    stack, alone = learner(job("algo.lr=1e30"), job()), learner(job())
    stack.advance(5)
    alone.advance(5)
    assert stack.finite() == [False, True]
    assert_same_state(run_state(stack, 1), run_state(alone, 0))


@pytest.mark.slow
def test_only_the_seed_and_the_step_decide_the_random_numbers():
    straight, disturbed, other = learner(job()), learner(job()), learner(job("seed=1"))
    straight.advance(2 * BLOCK + 7)
    other.advance(2 * BLOCK + 7)
    for steps in (3, BLOCK, BLOCK + 4):
        with disturbed.rehearsal():
            disturbed.advance(BLOCK)
        torch.manual_seed(steps)
        disturbed.advance(steps)
    torch.testing.assert_close(disturbed.state, straight.state, atol=0, rtol=0)
    assert disturbed.metrics() == straight.metrics()
    assert not any(torch.equal(last_batch(other)[key], last_batch(straight)[key]) for key in straight.feed.batch)


def test_no_two_steps_get_the_same_batch():
    trained, seen = learner(job()), set()
    for _ in range(2 * BLOCK + 1):
        trained.advance(1)
        seen.add(last_batch(trained)["observation"].numpy().tobytes())
    assert len(seen) == 2 * BLOCK + 1


@pytest.mark.slow
def test_one_compiled_run_equals_eager_and_no_tensor_moves():
    eager, compiled = (learner(job("algo.flow_steps=2", f"trainer.compile={switch}")) for switch in (False, True))
    assert compiled.acceleration.compile
    torch.testing.assert_close(compiled.state, eager.state, atol=0, rtol=0)  # warming up left no trace
    addresses = [value.data_ptr() for value in compiled.state.values()]
    eager.advance(30)
    compiled.advance(30)
    assert_same_state(compiled.state, eager.state)
    assert compiled.metrics() == [pytest.approx(run, abs=1e-4) for run in eager.metrics()]
    assert addresses == [value.data_ptr() for value in compiled.state.values()]


@pytest.mark.gpu
@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("runs", [1, 3])
@pytest.mark.parametrize("compiled", [False, True])
def test_captured_equals_eager(runs, compiled):
    def on_gpu(*switches):
        return learner(*(job(*run, "trainer.precision=float32", *switches) for run in SWEEP[:runs]), device="cuda")

    eager = on_gpu("trainer.compile=false", "trainer.cuda_graph=false")
    captured = on_gpu(f"trainer.compile={compiled}")
    assert (captured.acceleration.compile, captured.acceleration.cuda_graph) == (compiled, True)
    eager.advance(BLOCK + 5)
    captured.advance(BLOCK + 5)
    assert_same_state(captured.state, eager.state, atol=1e-4)


@pytest.mark.gpu
def test_updates_and_refills_never_wait_for_the_gpu():
    trained = learner(job(), job("seed=1"), device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        trained.advance(2 * BLOCK)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trained.finite() == [True, True]
