"""The worked example, used from a folder outside the package as its reader would."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fql_trainer import UserError, load_policy
from fql_trainer.algorithms import FQLLoss, register_algorithm
from fql_trainer.algorithms.bc import BC
from fql_trainer.algorithms.fql import FQL
from fql_trainer.cli.main import main
from fql_trainer.models import CriticEnsemble
from fql_trainer.models.backbones import ACTIVATIONS
from tests.helpers import PENDULUM, ROOT, TINY, job, learner, program, python, save, summary

PLUGIN = ["--config-dir", "configs", "plugins=[awac]"]


@pytest.fixture(autouse=True)
def example(tmp_path):
    shutil.copytree(ROOT / "examples/awac", tmp_path, dirs_exist_ok=True)


@pytest.mark.slow
def test_it_sweeps_as_one_stack_and_reloads(capsys):
    script = Path(sys.executable).with_name("fql-trainer")  # unlike `python -m`, it does not look in the working folder
    settings = [*TINY, *PENDULUM, save(), "algo=awac", "seed=0,1", "algo.temperature=3,10", "hydra.sweep.dir=grid"]
    subprocess.run([script, "-m", *PLUGIN, *settings], check=True)
    results = [summary(f"grid/{number}") for number in range(4)]
    assert {result["stacked_runs"] for result in results} == {4}
    assert len({result["eval"]["return_mean"] for result in results}) == 4
    again = json.loads(program("evaluate", "grid/3", "plugins=[awac]", "--json").stdout)
    assert again == pytest.approx(results[3]["eval"], abs=1e-3)
    code = "import awac, fql_trainer; print(fql_trainer.load_policy('grid/0').action_gradient([0, 1, 0], [0.5]).shape)"
    assert python("-c", code).stdout.strip() == "(1,)"

    sys.path.append(str(Path.cwd()))  # it could be imported, but a stored file must never cause that
    with pytest.raises(UserError, match=r"trained with plugins=\[awac\]. Import the module"):
        load_policy("grid/0")
    assert main(["evaluate", "grid/0"]) == 2
    assert "add plugins=[awac]" in capsys.readouterr().err
    assert "awac" not in sys.modules


@pytest.mark.slow
def test_its_network_serves_a_bundled_algorithm_also_in_a_worker_process():
    local = ["hydra/launcher=slurm", "hydra.launcher.cluster=local", "hydra.launcher.gpus_per_node=0"]
    result = program("-m", *PLUGIN, *TINY, save(), "algo=iql", "model/critic=quadratic", *local, "hydra.sweep.dir=grid")
    assert result.returncode == 0, result.stderr
    assert summary("grid/0")["status"] == "finished"


def test_its_config_without_its_module_names_the_remedy(capsys):
    assert main(["--config-dir", "configs", "algo=awac", save()]) == 2
    assert "add plugins=[MODULE]" in capsys.readouterr().err
    assert main([*PLUGIN, "algo=awac", "algo.temperatur=3"]) == 2
    assert "Did you mean algo.temperature" in capsys.readouterr().err


@pytest.mark.parametrize("algorithm", ["fql", "iql", "rebrac"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda q: q[..., None], "no last axis of size 1"), (lambda q: q[0], "critics, \\*batch")],
    ids=["a stray axis", "no axis of critics"],
)
def test_a_critic_of_the_wrong_shape_is_refused(algorithm, spoil, message, monkeypatch):
    forward = CriticEnsemble.forward
    monkeypatch.setattr(CriticEnsemble, "forward", lambda *arguments: spoil(forward(*arguments)))
    with pytest.raises(UserError, match=message):
        learner(job(f"algo={algorithm}"))


def test_a_network_that_draws_random_numbers_is_refused(monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, "gelu", torch.nn.functional.dropout)
    with pytest.raises(UserError, match="draws random numbers"):
        learner(job("algo=bc"))


def test_a_name_cannot_be_taken_over():
    with pytest.raises(UserError, match="'fql' is taken"):
        register_algorithm("fql")(BC)


def test_a_per_run_setting_that_never_reaches_the_loss_is_caught(monkeypatch):
    monkeypatch.setattr(FQL, "loss", lambda self, networks: FQLLoss(*networks.values(), alpha=self.alpha))
    with pytest.raises(UserError, match=r"algo\.discount is marked PerRun"):
        learner(job("algo.alpha=1"), job("algo.discount=0.5"))
