import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.ope import fits
from fql_trainer.runs.choice import verdict_on
from fql_trainer.runs.folder import runs_under
from fql_trainer.specs import TaskSpec
from fql_trainer.sweeps.plan import groups
from fql_trainer.tuning.grid import make_grid
from tests.helpers import PENDULUM, TINY, random_arrays, save, summary
from tests.tuning import tank

QUICK = [*TINY, "algo.flow_steps=2", "hydra.sweep.dir=grid"]
FINE_TUNED = ["learned_alpha_0.001", "learned_alpha_0.01", "learned_alpha_0.1"]


def choice():
    return json.loads(Path("grid/choice.json").read_text())


@pytest.mark.slow
def test_with_a_simulator_the_highest_return_is_left_at_best_until_its_weights_change(capsys):
    data = save(rewards=np.linspace(-99, -100, 60))  # far below anything that the simulator gives
    assert main(["tune", *QUICK, *PENDULUM, data, "algo.alpha=1,0.01", "algo.lr=0.03"]) == 0
    returns = {run.name: summary(run)["eval"]["return_mean"] for run in runs_under(Path("grid"))}
    assert list(returns) == ["alpha_0.01", "alpha_1", "bc", "flow_bc"]
    assert Path("grid/best").resolve().name == max(returns, key=returns.get)
    assert summary("grid/alpha_1")["stacked_runs"] == 2
    assert (choice()["verdict"], Path(choice()["chosen"])) == ("better", Path("grid/best").resolve())
    assert Path("grid/choice.txt").read_text() in capsys.readouterr().out

    Path("grid/best").unlink()
    assert main(["resume", "grid"]) == 0
    assert Path("grid/best").resolve().name == max(returns, key=returns.get)

    other = Path("grid", min(returns, key=returns.get))
    assert [verdict_on(Path(run)) for run in ("grid/best", "grid/best/policy.safetensors", other)] == [
        *("better", "better", "unproven")
    ]
    with pytest.raises(fql_trainer.UserError, match=r"verdict is about .* as it is now"):
        fql_trainer.resume("grid/best", ["trainer.steps=30"])
    shutil.copy(other / "policy.safetensors", "grid/best")
    page = fql_trainer.report("grid").page.read_text()
    assert ("out of date" in page, "Verdict: better" in page, verdict_on(Path("grid/best"))) == (
        True,
        False,
        "unproven",
    )


@pytest.mark.slow
def test_a_real_simulator_checks_the_limits_in_its_episodes():
    data = save(rewards=np.linspace(-99, -100, 60), observations=np.full((60, 3), [0, 0, 1e-6]), power=np.ones(60))
    keys = [*TINY, *PENDULUM, data, "algo=ifql", "algo.candidates=2", "algo.flow_steps=2"]
    kept = fql_trainer.tune([*keys, "dataset.limits=['abs(observations[2])<=8 & abs(actions)<=2']"])
    assert kept.verdict == "better"
    broken = fql_trainer.tune([*keys, "dataset.limits=['abs(next(observations)[2])<0.01']", "hydra.sweep.dir=grid"])
    assert (broken.verdict, broken.chosen, broken.shortlist, Path("grid/best").exists()) == (
        "unproven",
        None,
        [],
        False,
    )
    assert "of its steps, and the log in 0.00%" in broken.reason
    assert "the simulator has no power" in fql_trainer.tune([*keys, "dataset.limits=['power<2']"]).reason


@pytest.mark.slow
def test_a_log_whose_episodes_are_cut_short_is_not_compared_with_the_simulator():
    data = save(rows=60, length=5, terminals=np.arange(60) == 4)
    assert main(["tune", *QUICK, *PENDULUM, data, "algo=ifql", "algo.candidates=2", "env.max_episode_steps=10"]) == 0
    assert (choice()["verdict"], "cannot be compared" in choice()["reason"]) == ("unproven", True)


@pytest.mark.slow
def test_without_one_a_policy_is_called_better_only_if_it_is_and_keeps_the_limits(capsys):
    tank.log(2_000).to_csv("tank.csv", index=False)
    keys = [*tank.KEYS, "algo.alpha=0.03", "algo.discount=0.8", "algo.lr=0.01", "algo.tau=0.05", "model.history=2"]
    assert main(["tune", *QUICK, *keys, "trainer.steps=300", "--steps", "400"]) == 0
    assert "Verdict: promising." in capsys.readouterr().out
    with pytest.raises(fql_trainer.UserError, match="tune has not shown that any policy is better"):
        fql_trainer.load_policy("grid/best")
    files = {"verdict": ""}
    torch.export.load(fql_trainer.export(choice()["chosen"], "policy.pt2").path, extra_files=files)
    assert json.loads(files["verdict"]) == "promising"

    assert main(["resume", "grid", "dataset.unconfounded=true"]) == 0
    assert "Verdict: better." in capsys.readouterr().out
    found = choice()
    assert Path(found["chosen"]) == Path(found["shortlist"][0]) == Path("grid/best").resolve()
    assert tank.score(fql_trainer.load_policy("grid/best")) > tank.score() + 0.1
    names = {run.name for run in runs_under(Path("grid"))}
    assert names == {"alpha_0.03", "bc", "flow_bc", "bc_best", *FINE_TUNED}
    assert summary("grid/learned_alpha_0.1")["step"] == 90 + 400

    assert main(["report", "grid"]) == 0
    page = Path("grid/report.html").read_text()
    assert page.index("Verdict: better") < page.index("Mean Power") < page.index("Learning curves")
    assert all(text in page for text in ("Breaks Level&gt;-9", "never in the model", "dataset.unconfounded says so"))

    # The better policies fill the tank, which this limit forbids more strictly than the log keeps it.
    assert main(["rank", "grid/best", "grid/flow_bc", "dataset.limits=['Level<0.7']", "--steps", "400", "--json"]) == 0
    last = json.loads(capsys.readouterr().out.splitlines()[-1])["runs"][-1]["model"]
    assert last["objection"] == "in the model it breaks Level<0.7 more often than the log"


@pytest.mark.slow
def test_a_team_has_no_learned_simulator_and_no_choice():
    np.savez("team.npz", **random_arrays(TaskSpec.flat(3, 2, agents=2), rows=80))
    assert main(["tune", *QUICK, "dataset.path=team.npz", "mixer=vdn", "algo.alpha=1", "--steps", "5"]) == 0
    assert (choice()["verdict"], choice()["chosen"], Path("grid/best").exists()) == ("unproven", None, False)
    assert "it is a team's data" in choice()["reason"]
    assert main(["report", "grid"]) == 0
    assert "Verdict: unproven" in Path("grid/report.html").read_text()


@pytest.mark.slow
def test_choices_are_tuned_and_fine_tuned_too():
    data = save(actions=np.arange(60) % 3 - 1)
    keys = [*TINY, "hydra.sweep.dir=grid", data, "dataset.actions=discrete", "algo=dqn", "algo.cql_weight=1"]
    assert main(["tune", *keys, "--steps", "5"]) == 0
    assert (choice()["verdict"], summary("grid/cql_weight_1000")["status"]) == ("unproven", "finished")
    assert summary("grid/learned_cql_weight_0.3")["status"] == "finished"


@pytest.mark.slow
def test_a_later_launch_a_resume_and_a_copy_keep_the_whole_choice(monkeypatch):
    keys = ["tune", *QUICK, save("logs.npz"), "--steps", "5"]
    assert main([*keys, "algo.alpha=1"]) == main([*keys, "algo.alpha=3"]) == 0
    text = Path("grid/choice.txt").read_text()
    assert "grid/alpha_1 " in text
    Path("grid/choice.txt").unlink()
    Path("logs.npz").rename("moved logs.npz")
    with monkeypatch.context() as patch:
        patch.delattr(fits, "Learner")  # no fit is repeated
        assert main(["resume", "grid", "dataset.path=moved logs.npz"]) == 0
    assert Path("grid/choice.txt").read_text() == text
    assert main(["resume", "grid", "dataset.path=moved logs.npz", "trainer.steps=25"]) == 0
    assert [summary(f"grid/{name}")["step"] for name in ("bc", "learned_alpha_0.1")] == [25, 10]

    shutil.copytree("grid", "copy")
    names = ["alpha_1", "alpha_3", "bc", "flow_bc", *FINE_TUNED]
    assert {run.name for run in runs_under(Path("copy"))} == set(names)
    with pytest.raises(fql_trainer.UserError, match="such as copy/alpha_1"):
        fql_trainer.load_policy("copy")


@pytest.mark.slow
def test_the_grid_is_one_stack_and_cloning_gets_the_same_budget():
    grid = make_grid(["env=pendulum", "model.hidden=[8]"])
    assert (len(grid.tuned), len(groups(grid.tuned))) == (9, 1)
    assert all(job.agent.algorithm.normalize_q_loss for job in grid.tuned)
    for job in grid.cloning:
        budgets = [run.settings.model_dump(exclude={"algo", "model"}) for run in (job, grid.tuned[0])]
        assert (budgets[0], job.agent.algorithm.lr) == (budgets[1], 1e-3)
        assert [network.hidden for network in job.agent.models.values()] == [[8]]
    for words, sees_actions in (
        (["model.history=3"], True),
        (["model.history=3", "model.history_actions=false"], False),
    ):
        grid = make_grid(words)
        assert [job.settings.model.history_actions for job in grid.jobs[-3:]] == [sees_actions, False, False]
    team = make_grid(["env=simple_spread", "mixer=vdn"])
    assert (len(team.tuned), len(team.cloning), len(groups([*team.tuned, *team.cloning]))) == (9, 1, 1)
    others = [make_grid([word]).tuned[0].setting for word in ("algo=iql", "algo=ifql", "experiment=td3_bc")]
    assert others == ["algo.weight_temp=0.1", "algo.candidates=2", "algo.alpha=0.001"]
    with pytest.raises(fql_trainer.UserError, match="no key to try for algo=bc"):
        make_grid(["algo=bc"])
    with pytest.raises(fql_trainer.UserError, match="may have several values, and not seed=0,1"):
        make_grid(["seed=0,1"])
    assert {job.settings.trainer.init_from for job in make_grid(["trainer.init_from=run"]).cloning} == {None}
