"""Runs with one seed do their common work once."""

from pathlib import Path

import pytest
import torch

from fql_trainer.cli.main import main
from fql_trainer.learner.cpu import executable
from fql_trainer.policy.archive import read_archive
from tests.helpers import PENDULUM, TINY, assert_same_state, job, learner, run_state, save, summary, unaccelerated

NETWORKS = {"flow", "actor", "critic", "value", "mixer"}


def jobs_of(common, runs):
    return [job(*common.split(), *run.split()) for run in runs]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("common", "runs", "members", "shared"),
    [
        ("algo=fql", ["algo.alpha=1", "algo.alpha=2", "algo.alpha=3"], 3, {"flow"}),
        ("algo=fql", [f"algo.alpha={a} seed={s}" for a in (1, 2) for s in (0, 1)], 2, {"flow"}),
        ("algo=fql", [f"algo.tau={t} algo.lr={r}" for t in (0.1, 0.2) for r in (1e-3, 1e-2)], 2, {"flow"}),
        ("algo=fql mixer=qmix", ["algo.alpha=1", "algo.discount=0.5"], 2, {"flow"}),
        ("algo=iql", ["algo.weight_temp=1", "algo.weight_temp=9"], 2, {"critic", "value"}),
        ("algo=ifql", ["algo.expectile=0.6", "algo.expectile=0.8"], 2, {"flow"}),
        ("algo=fql algo.max_grad_norm=0.1", ["algo.alpha=1", "algo.alpha=2"], 1, set()),  # one norm joins all networks
        ("algo=fql", ["algo.lr=1e-3", "algo.lr=1e-2"], 1, set()),
        ("algo=rebrac", ["algo.alpha=1", "algo.alpha=2"], 1, set()),
    ],
)
def test_the_graph_decides_what_is_shared_and_each_run_ends_as_it_would_alone(common, runs, members, shared):
    common += " algo.flow_steps=2" * ("fql" in common)
    jobs = jobs_of(common, runs)
    stacks = [learner(*jobs), learner(*jobs_of(f"{common} trainer.compile=false", runs))]  # the second is vmapped
    for stack in stacks:
        assert (stack.layout.members, stack.layout.shared & NETWORKS) == (members, shared)
        stack.advance(6)
    for run, metrics in enumerate(zip(*(stack.metrics() for stack in stacks), strict=True)):
        alone = learner(job(*common.split(), *runs[run].split(), "trainer.debug=true"))
        alone.advance(6)
        for stack in stacks:
            assert_same_state(run_state(stack, run), run_state(alone, 0))
        assert list(metrics) == [pytest.approx(alone.metrics()[0], abs=1e-4)] * 2, jobs[run].name


@pytest.mark.slow
def test_nine_alphas_take_less_than_two_thirds_of_the_arithmetic(monkeypatch):
    paper, alphas = "model.hidden=[512,512,512,512] trainer.batch_size=256", [f"algo.alpha={n}" for n in range(9)]
    assert 11e9 < unaccelerated(job(*paper.split())).flops < 12.5e9
    jobs = jobs_of("model.hidden=[128,128] trainer.compile=false", alphas)
    assert unaccelerated(*jobs).flops / (9 * unaccelerated(jobs[0]).flops) <= 0.65

    schedules, chains_of = [], executable.chains_of
    monkeypatch.setattr(executable, "chains_of", lambda *given: schedules.append(chains_of(*given)) or schedules[-1])
    learner(*jobs_of("model.hidden=[128,128]", alphas))
    products = [(chain.shared, each.cost) for chain in schedules[0] for each in chain.axes if each.kernel == "product"]
    assert (
        sum(cost * (1 if shared else 9) for shared, cost in products) / (9 * sum(cost for _, cost in products)) <= 0.65
    )


@pytest.mark.slow
def test_a_run_that_diverges_harms_none_that_shares_with_it():
    jobs = jobs_of("algo=fql", [f"algo.alpha={alpha} seed={seed}" for alpha in (3e38, 1) for seed in (0, 1)])
    stack, alone = learner(*jobs), learner(jobs[2])
    stack.advance(5)
    alone.advance(5)
    assert (stack.layout.members, stack.finite()) == (2, [False, False, True, True])
    assert_same_state(run_state(stack, 2), run_state(alone, 0))


def test_runs_that_start_from_different_weights_share_nothing():
    starts = {run: {"flow.mlp.head.bias": torch.full([2], float(run))} for run in (0, 1)}
    stack = unaccelerated(*jobs_of("algo=fql", ["algo.alpha=1", "algo.alpha=2"]), starts=starts)
    assert stack.state["flow.mlp.head.bias"].tolist() == [[0, 0], [1, 1]]


@pytest.mark.slow
def test_the_plain_update_moves_a_shared_network_once():
    jobs = jobs_of("algo=fql", ["algo.alpha=1", "algo.alpha=2"])
    plain, traced = unaccelerated(*jobs), learner(*jobs)
    plain.advance(3)
    traced.advance(3)
    assert_same_state(plain.state, traced.state)


@pytest.mark.slow
def test_each_run_has_a_whole_checkpoint_and_the_sweep_resumes_exactly(capsys):
    def checkpoint(run):
        return read_archive(max(Path(run).glob("checkpoints/*")))[0]

    sweep = ["-m", *TINY, save(), *PENDULUM, "algo.flow_steps=2", "algo.alpha=3e38,1,2", "trainer.log_every=2"]
    assert main([*sweep, "trainer.steps=8", "hydra.sweep.dir=whole"]) == 1
    assert "share their flow network" in capsys.readouterr().err
    assert main([*sweep, "trainer.steps=4", "hydra.sweep.dir=parts"]) == 1
    assert main(["resume", "parts", "trainer.steps=8"]) == 1
    assert [summary(f"parts/{run}")["status"] for run in range(3)] == ["diverged", "finished", "finished"]
    torch.testing.assert_close(checkpoint("parts/2"), checkpoint("whole/2"), atol=0, rtol=0)
    assert main(["resume", "parts/1", "trainer.steps=10"]) == main(["resume", "whole", "trainer.steps=10"]) - 1 == 0
    assert_same_state(checkpoint("parts/1"), checkpoint("whole/1"))


@pytest.mark.slow
def test_online_runs_share_nothing(capsys):
    assert main(["-m", *TINY, save(), *PENDULUM, "algo.alpha=1,2", "trainer.steps=2", "trainer.online_steps=2"]) == 0
    assert "networks once" not in capsys.readouterr().err
