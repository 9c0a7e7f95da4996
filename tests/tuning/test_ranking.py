import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.ope import fits
from fql_trainer.ope.fitted_q import estimates
from fql_trainer.ope.fitted_q.counterfactual import Counterfactual
from fql_trainer.policy.policy import Policy
from fql_trainer.preprocessing.fitting import fit_preprocessor
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.windows import BatchSpec
from scripts import fork_task
from scripts.check_rank import fork_value
from tests.helpers import TINY, job, random_arrays, save, spec_for, task


@pytest.mark.slow
def test_on_the_fork_task_a_good_and_a_bad_policy_get_their_true_values(capsys):
    data = fork_task.dataset(1_000, seed=0)
    np.savez("fork.npz", **data)
    settings = [*TINY, "algo.lr=1e-2", "trainer.steps=300", "dataset.actions=continuous"]
    expert = data | {"actions": fork_task.best_action(data["observations"])}
    for name, cloned in {"bad": data, "good": expert}.items():
        fql_trainer.train([*settings, "algo=bc", f"hydra.run.dir=runs/{name}"], data=cloned)
    assert main(["rank", "runs", "dataset.path=fork.npz", "--steps", "800", "--fits", "2", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [run["run"] for run in found["runs"]] == [str(Path("runs", name).resolve()) for name in ("good", "bad")]
    good, bad = found["runs"]
    assert good["estimate"] == pytest.approx(fork_value(Path(good["run"]), 0.99), abs=0.05)
    # Regression lands between the two modes, where the data has no action. There the estimate is rougher.
    assert bad["estimate"] == pytest.approx(fork_value(Path(bad["run"]), 0.99), abs=0.25)
    assert found["data"] == pytest.approx(data["rewards"].reshape(-1, 2).mean(0) @ [1, 0.99], abs=0.1)
    assert all(run["low"] < run["estimate"] < run["high"] or run["high"] == run["estimate"] for run in found["runs"])
    assert good["model"]["low"] <= good["model"]["return"] <= good["model"]["high"]
    assert good["model"]["return"] == pytest.approx(fork_value(Path(good["run"]), 1.0), abs=0.1)
    assert good["model"]["unfamiliar"] < 0.5 < bad["model"]["unfamiliar"]
    assert good["stray"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("config", ["algo=bc", "algo=dqn", "algo=dqn mixer=qmix model/critic=recurrent"])
def test_the_next_actions_are_those_of_playing_each_episode_through(config):
    agent = job(*config.split()).agent
    content = random_arrays(spec := spec_for(agent), rows=80)
    np.savez("data.npz", **content | {"terminals": np.zeros(80, bool)})
    dataset = task("dataset.path=data.npz").dataset
    policy = Policy(agent, fit_preprocessor(dataset, job().settings.dataset))
    source = Counterfactual(dataset, Replay(dataset, policy.scaling, torch.device("cpu")), policy)
    played = []
    for row, observation in enumerate(content["observations"]):
        played.append(policy.act(observation, mask=content["action_masks"][row] if spec.action.discrete else None))
        if content["timeouts"][row]:
            policy.reset()
    expected = torch.from_numpy(np.array(played)[dataset.index + 1])
    expected = torch.eye(4)[expected].flatten(1) if spec.action.discrete else policy.scaling.action_in(expected)
    torch.testing.assert_close(
        source.read(torch.arange(len(dataset)), BatchSpec(next_action=True))["next", "action"], expected
    )


@pytest.mark.slow
def test_the_table_says_what_it_is_and_no_estimate_leaves_what_the_rewards_allow(capsys):
    data = save(rewards=np.linspace(-2, -1, 60))
    assert main(["-m", *TINY, data, "algo=bc", "algo.lr=0.1,1e38", "hydra.sweep.dir=sweep"]) == 1
    capsys.readouterr()
    assert main(["rank", "sweep", "--steps", "30", "--discount", "0.5"]) == 0
    out, err = capsys.readouterr()
    assert "sweep/1 has saved no policy" in err
    assert all(
        words in " ".join(out.split())
        for words in ("logged behaviour", "not measurements", "does not cover", "too short")
    )
    (row,) = (line.replace("*", "").split() for line in out.splitlines() if line.startswith("sweep/0"))
    assert -4 <= float(row[-4]) <= float(row[-5]) <= float(row[-2]) <= -2


def test_runs_on_other_data_are_not_ranked_together_unless_asked(run_folder, capsys):
    shutil.copytree(run_folder, "fork")
    fql_trainer.train([*TINY, save(), "algo=bc", "hydra.run.dir=other"])
    assert main(["rank", "fork", "other"]) == 2
    assert "Rank the runs of each dataset apart" in capsys.readouterr().err
    assert main(["rank", "fork", "other", "dataset.path=data.npz"]) == 2
    assert "observations of size 2" in capsys.readouterr().err


@pytest.mark.slow
def test_a_policy_that_plans_chunks_is_valued_by_whole_chunks(capsys):
    """A step pays its action, so the true value follows from the planned chunks alone."""
    actions = np.random.default_rng(0).uniform(-1, 1, (2_000, 1))
    data = save(rows=2_000, length=50, observations=np.zeros((2_000, 1)), actions=actions, rewards=actions[:, 0])
    run = fql_trainer.train([*TINY, data, "algo.chunk=2", "algo.alpha=0.1", "algo.lr=0.01", "trainer.steps=60"])
    assert main(["rank", str(run.path), "--steps", "400", "--fits", "2", "--discount", "0.5", "--json"]) == 0
    planned = (
        fql_trainer.load_policy(run.path)
        .plan({"vector": torch.zeros(5_000, 1)}, torch.randn(5_000, 2), {}, None)[0]
        .mean(0)
        .ravel()
    )
    truth = (planned[0] + 0.5 * planned[1]).item() / (1 - 0.25)
    found = json.loads(capsys.readouterr().out)
    assert truth > 1
    assert (found["runs"][0]["estimate"], found["data"]) == pytest.approx((truth, 0), abs=0.2)


@pytest.mark.slow
def test_fits_that_do_not_fit_in_memory_are_split_and_give_the_same_estimates(monkeypatch, capsys):
    assert main(["-m", *TINY, "algo=bc", save(), "algo.chunk=1,2", "algo.lr=1e-3,3e-2", "hydra.sweep.dir=grid"]) == 0
    stacks, results = [], []
    monkeypatch.setattr(
        estimates, "fitting", lambda agent, seeds, *rest: stacks.append(len(seeds)) or fits.fitting(agent, seeds, *rest)
    )
    for free in (10**12, 0):
        monkeypatch.setattr(estimates, "free_memory", lambda device, free=free: free)
        capsys.readouterr()
        assert main(["rank", "grid", "--steps", "5", "--fits", "2", "--json"]) == 0
        results.append({run["run"]: run["estimate"] for run in json.loads(capsys.readouterr().out)["runs"]})
    assert stacks == [6, 4, 2, 2, 2, 2, 2]
    assert results[1] == pytest.approx(results[0], abs=1e-3)
    assert len(set(results[0].values())) == 4
