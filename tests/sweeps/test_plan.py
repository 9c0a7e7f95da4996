from pathlib import Path

import pytest
import torch

from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.summary import EvaluationSummary
from fql_trainer.support.device import free_memory
from fql_trainer.sweeps import plan
from fql_trainer.sweeps.table import results_table
from fql_trainer.training.checks import checked_tasks
from tests.helpers import job, save


@pytest.mark.parametrize(
    ("setting", "stacks"),
    [
        *((f"algo.{key}=0.5", 1) for key in ("alpha", "lr", "discount", "tau")),
        ("seed=9", 1),
        ("logger.project=other", 1),
        ("algo.max_grad_norm=1", 2),
        ("algo.flow_steps=3", 2),
        ("algo.lr_schedule=cosine", 2),
        ("model.critic.count=3", 2),
        ("trainer.steps=7", 2),
        ("dataset.reward_scale=2", 2),
        ("env=halfcheetah", 2),
    ],
)
def test_what_shares_a_stack(setting, stacks):
    assert len(plan.groups([job(), job(setting)])) == stacks


def planned(jobs):
    return plan.plan(jobs, checked_tasks(jobs))


def sizes(stacks):
    return [len(stack.jobs) for stack in stacks]


def test_stacks_are_even_and_fit_the_memory(monkeypatch):
    one = job(save())
    assert sizes(planned([one] * 10)) == [10]
    assert sizes(planned([one] * 130)) == [43, 43, 44]
    assert sizes(planned([job(save(), "sweep.stack=4")] * 10)) == [3, 3, 4]
    # At the paper's size a run takes about 140 MB, as `scripts/benchmark --measure memory` shows.
    monkeypatch.setattr(plan, "free_memory_from_outside", lambda device: 1.4e9)
    stacks = sizes(planned([job(save(), "model.hidden=[512,512,512,512]", "trainer.batch_size=256")] * 60))
    assert 4 <= min(stacks) <= max(stacks) < 10
    monkeypatch.setattr(plan, "free_memory_from_outside", lambda device: 0)
    monkeypatch.setattr(plan, "require_room", lambda *stack: None)
    assert sizes(planned([one] * 2)) == [1, 1]


def test_stacks_spread_over_the_devices_by_their_work(monkeypatch):
    monkeypatch.setattr(plan, "pick_devices", lambda name: [torch.device("cpu", 0), torch.device("cpu", 1)])
    jobs = [job(save(), f"trainer.steps={steps}") for steps in (100, 10, 20, 80, 5)]
    assert [stack.device.index for stack in planned(jobs)] == [0, 1, 1, 1, 0]


def test_the_table_never_pools_different_data_or_unfinished_runs(run_folder):
    def run(status, fingerprint, value):
        saved = SavedRun(run_folder)
        saved.summary.status, saved.summary.seed = status, value
        saved.summary.dataset.name, saved.summary.dataset.fingerprint = "d", fingerprint
        saved.summary.eval = EvaluationSummary(
            return_mean=value, return_std=0, episodes=2, normalized_score=None, success_rate=0.5
        )
        return saved

    runs = [*[run("finished", "a", 1)] * 2, run("finished", "a", 3), run("diverged", "a", 99), run("finished", "b", 7)]
    assert results_table([job()] * 6, [*runs, SavedRun(Path())]).splitlines()[2:] == [
        "algo=fql on d (a)  3 finished, 1 diverged  2.0 ± 1.4  50% ± 0%",
        "algo=fql on d (b)  1 finished              7.0        50%",
        "algo=fql           1 not started",
    ]


@pytest.mark.parametrize(
    ("rooms", "runs", "expected"),
    [
        ([1, *[100] * 7], 64, [(64, 1)]),
        ([1, *[20] * 7], 64, [(16, 1), (16, 2), (16, 3), (16, 4)]),
        ([0, 0, 3], 6, [(3, 2), (3, 2)]),
        ([19, 20], 38, [(19, 0), (19, 1)]),
    ],
)
def test_a_busy_gpu_shrinks_no_stack_and_gets_none_that_it_cannot_hold(rooms, runs, expected, monkeypatch):
    monkeypatch.setattr(plan, "pick_devices", lambda name: [torch.device("cpu", index) for index in range(len(rooms))])
    monkeypatch.setattr(plan, "free_memory_from_outside", lambda device: rooms[device.index])
    monkeypatch.setattr(plan, "runs_that_fit", lambda job, dataset, memory: memory)
    monkeypatch.setattr(plan, "require_room", lambda *stack: None)
    assert [(len(stack.jobs), stack.device.index) for stack in planned([job(save())] * runs)] == expected


def test_a_gpu_too_full_to_answer_has_no_room(monkeypatch):
    def out_of_memory(device):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.cuda, "mem_get_info", out_of_memory)
    assert free_memory(torch.device("cuda", 0)) == 0


def test_a_split_keeps_the_runs_of_one_seed_together():
    jobs = [job("sweep.stack=2", f"algo.alpha={alpha}", f"seed={seed}") for alpha in (1, 2) for seed in (0, 1)]
    assert [[each.settings.seed for each in part] for part in plan.split(jobs, 2)] == [[0, 0], [1, 1]]
