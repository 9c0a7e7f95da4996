"""The command line: exit codes, and messages that name cause and remedy."""

import json
import os
import re
from pathlib import Path

import pytest
import torch

from fql_trainer.cli.main import main
from fql_trainer.learner.learner import Learner
from tests.helpers import PENDULUM, TINY, program, python, save, summary

DATA = "dataset.path=data.npz"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["algo.alpah=3"], "no setting algo.alpah in algo=fql. Did you mean algo.alpha"),
        (["+algo.alpah=3"], "no setting algo.alpah in algo=fql. Did you mean algo.alpha"),
        (["alpha=3"], "Did you mean algo.alpha"),
        (["+alpha=3"], "Did you mean algo.alpha"),
        (["++trainer.step=3"], "Did you mean trainer.steps"),
        (["+trainr.steps=3"], "no setting trainr.steps. Did you mean trainer.steps"),
        (["+model.hiden=[3]"], "Did you mean model.hidden"),
        (["+model.critic.cuont=3"], "Did you mean model.critic.count"),
        (["+model.critc.count=3"], "Did you mean model.critic.count"),
        (["experimnt=quickstart"], "Did you mean experiment"),
        (["env.kwargs.g=3"], r"\+env.kwargs.g=VALUE"),
        (["algo.discount=1.5"], "algo.discount cannot be 1.5: it should be less than or equal to 1"),
        (["algo.lr=0"], "algo.lr cannot be 0: it should be greater than 0"),
        (["algo.alpha=nan"], "algo.alpha cannot be nan: it should be a finite number"),
        (["algo.q_agg=max"], "'mean' or 'min'"),
        (["trainer.steps=2.5"], "trainer.steps cannot be 2.5"),
        (["trainer.compile=maybe"], "'auto', True or False"),
        (["model.hidden=256"], r"should be a list, as in model.hidden=\[256\]"),
        (["model.critic.count=0"], "model.critic.count cannot be 0"),
        (["seed=-1"], "seed cannot be -1"),
        (["~seed"], "seed has no value"),
        (["trainer=3"], "trainer is a group of settings"),
        (["seed=${nothing}"], "nothing"),
        (["seed=1,2"], "needs -m"),
        (["seed", "=", "1"], "no command 'seed'"),
        (["algo=fql", "seed"], "KEY=VALUE"),
        (["env=halfcheeta"], "no env=halfcheeta. Did you mean halfcheetah"),
        (["algo=fq"], "no algo=fq. Did you mean fql"),
        (["model/critic=ensmble"], "Did you mean ensemble"),
        (["algo=bc", "model/critic=shared_trunk"], "has no critic network"),
        (["algo=bc", "+model/critic=ensemble"], "has no critic network"),
        (["-m", "algo=iql,bc", "algo.discount=0.9"], "no setting algo.discount in algo=bc"),
        (["algo=iql", "experiment=td3_bc"], "in algo=iql.*that experiment is for another algorithm"),
        (["algo=bc", "model.critic.count=3"], "has no critic network"),
        (["algo=fql", "model/actor=gaussian"], "Choose model/actor=one_step"),
        (["algo=iql", "algo.expectile=1"], "less than 1"),
        (["algo=iql", "algo.alpha=3"], "no setting algo.alpha"),
        (["dataset.reward_scale=range"], "above 0, or return_range"),
        (["plugins=[nowhere]"], "no module nowhere.*PYTHONPATH"),
        (["plugins=[mine.py]"], "names of modules"),
        (["env=hopper"], "mujoco/hopper/medium-v0 is not in"),
        (["env=gym"], "env.id=Pendulum-v1"),
        (["env.min_return=0"], "must both be set"),
        (["algo=fql"], "no data to train on.*dataset.path=FILE"),
        (["dataset.path=dtaa.npz"], "dtaa.npz does not exist. Did you mean data.npz"),
        (["dataset.path=empty"], "not a Minari dataset's folder"),
        (["dataset.id=data.npz"], "not a Minari id.*dataset.path"),
        (["dataset.id=no/such-v0"], "could not be downloaded"),
        ([DATA, "dataset.id=no/such-v0"], "Keep one"),
        ([DATA, "device=tpu"], "auto, cpu, cuda or cuda:N"),
        ([DATA, "device=cuda:63"], "device=cuda:63 is not available"),
        ([DATA, "device=cpu", "model.hidden=[4]", "trainer.cuda_graph=true"], "needs a GPU"),
        (
            [DATA, "env=halfcheetah"],
            "has observations of size 3 and actions of size 1, but the simulator has .* 17 and .* 6",
        ),
        ([DATA, "env=gym", "env.id=Pendulm-v1"], "Did you mean Pendulum-v1"),
        ([DATA, "env=gym", "env.id=CartPole-v1"], "does not fit CartPole-v1.*2 choices"),
        ([DATA, *PENDULUM, "+env.kwargs.gravity=3"], "cannot be made.*gravity"),
        ([DATA, "hydra.run.dir=data.npz/run"], "cannot be made.*hydra.run.dir"),
        (["evalute", "run"], "Did you mean evaluate"),
        (["evaluate", "nowhere"], "nowhere does not exist"),
        (["record", "--out", "new"], "needs a simulator"),
        (["record", *PENDULUM, "--out", "new"], "--policy random"),
        (["record", "env=halfcheetah", "--out", "."], "not overwritten"),
        (["record", "env=halfcheetah", "seed=1", "--out", "new"], "takes only env=NAME"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_wrong_input_exits_2_with_one_message_and_leaves_no_run(arguments, message, capsys, monkeypatch):
    monkeypatch.delattr(Learner, "accelerate")  # reaching the compiler would now be a crash
    save()
    Path("empty").mkdir()
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert re.search(f"^Error: .*{message}", err.splitlines()[-1])
    assert "Error executing" not in err
    assert out == ""
    assert not list(Path().glob("outputs/*/*/config.yaml"))
    assert "-m" in arguments or not list(Path().glob("outputs/*/*"))


@pytest.mark.parametrize("arguments", [["--help"], [], ["evaluate", "--help"], ["record", "-h"], ["trainer.steps=0"]])
def test_help_and_early_errors_do_not_wait_for_torch(arguments):
    result = python("-X", "importtime", "-m", "fql_trainer", *arguments)
    imported = {line.rsplit("|", 1)[-1].strip() for line in result.stderr.splitlines()}
    assert "fql_trainer.support.errors" in imported
    assert not {"torch", "wandb", "gymnasium"} & imported
    assert (result.returncode, result.stdout.count("usage:")) == ((2, 0) if "trainer.steps=0" in arguments else (0, 1))


def test_hydras_own_flags_work(capsys):
    with pytest.raises(SystemExit):
        main(["--hydra-help"])
    assert main(["env=halfcheetah", "--cfg", "job", "--resolve"]) == 0
    assert "id: HalfCheetah-v5" in capsys.readouterr().out


def test_relative_paths_count_from_the_launch_folder_even_if_hydra_moves():
    assert main([*TINY, save(), "hydra.job.chdir=true", "hydra.run.dir=run"]) == 0
    assert summary("run")["status"] == "finished"


@pytest.mark.slow
def test_evaluate_repeats_the_runs_last_evaluation():
    assert main([*TINY, *PENDULUM, save(), "seed=3", "hydra.run.dir=run"]) == 0
    assert json.loads(program("evaluate", "run", "--json").stdout) == summary("run")["eval"]


@pytest.mark.slow
def test_evaluate_takes_a_simulator_for_a_run_without_one(capsys):
    assert main([*TINY, save(), "hydra.run.dir=run"]) == 0
    assert main(["evaluate", "run"]) == 2
    assert "env=gym env.id=ID" in capsys.readouterr().err
    assert main(["evaluate", "run", "env=halfcheetah"]) == 2
    assert main(["evaluate", "run", *PENDULUM, "--episodes", "3"]) == 0
    assert re.fullmatch(r"return -[\d.]+ ± [\d.]+ over 3 episodes\n", capsys.readouterr().out)


@pytest.mark.gpu
def test_a_gpu_run_takes_the_fast_path_and_its_policy_loads_on_a_cpu():
    assert main([*TINY, *PENDULUM, save(), "device=auto", "trainer.compile=true", "hydra.run.dir=run"]) == 0
    precision = "bfloat16" if torch.cuda.get_device_capability() >= (8, 0) else "float32"
    assert (
        summary("run")["acceleration"].items() >= {"compile": True, "cuda_graph": True, "precision": precision}.items()
    )
    result = program("evaluate", "run", "--json", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert json.loads(result.stdout) == pytest.approx(summary("run")["eval"], rel=1e-3)


@pytest.mark.slow
def test_inspect_and_report_do_not_wait_for_imports_that_they_do_not_need(run_folder):
    def imported(*arguments):
        result = python("-X", "importtime", "-m", "fql_trainer", *arguments)
        assert result.returncode == 0, result.stderr
        return set(re.findall(r"\| +([\w.]+)$", result.stderr, re.MULTILINE))

    for_inspect = imported("inspect", save(rows=600))
    assert "fql_trainer.ope.exploration" in for_inspect
    assert not {"torch._dynamo", "tensordict", "scipy", "matplotlib"} & for_inspect
    assert "torch" not in imported("report", run_folder, "--out", "report")


@pytest.mark.parametrize(("binder", "collected"), [("nanobind", True), ("pybind11", False)])
def test_the_last_collection_is_skipped_unless_a_library_would_report_leaks(binder, collected):
    code = f"""
import os
from fql_trainer.cli.main import main
Metaclass = type("Metaclass", (type,), {{"__module__": "{binder}"}})
class Bound(metaclass=Metaclass):
    def __del__(self, write=os.write):
        write(2, b"collected")
bound = Bound()
bound.cycle = bound
main()
"""
    assert ("collected" in python("-E", "-c", code, "inspect", "--help").stderr) == collected  # -E skips tests/site
