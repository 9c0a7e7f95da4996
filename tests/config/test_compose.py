import shutil
from pathlib import Path

import hydra
import pytest

from fql_trainer.config.compose import compose
from fql_trainer.config.jobs import make_job
from fql_trainer.config.location import options
from fql_trainer.envs.settings import BY_ID
from fql_trainer.envs.spaces import read_spaces
from tests.helpers import job, save, task


def test_later_settings_win():
    def alpha(*overrides):
        return compose(overrides)[0]["algo"]["alpha"]

    assert alpha("algo=fql") == 10
    assert alpha("env=halfcheetah") == 100
    assert alpha("experiment=fork", "env=halfcheetah") == 0.03
    assert alpha("algo.alpha=7", "experiment=fork", "env=halfcheetah") == 7


def test_tuned_values_reach_only_their_own_algorithm():
    def settings(*overrides):
        config = compose(overrides)[0]
        return config["algo"].get("alpha"), config["trainer"]["steps"], config["dataset"]["reward_scale"]

    assert settings("env=hopper", "algo=fql") == (300, 1e6, 1)
    assert settings("env=hopper", "algo=rebrac") == (0.01, 1e6, 1)
    assert settings("env=hopper", "algo=iql") == (None, 5e5, "return_range")
    assert settings("env=hopper", "experiment=td3_bc") == (0.4, 1e6, 1)
    assert settings("env=pen_expert", "algo=fql") == (3000, 5e5, 1)
    assert settings("env=pen_expert", "algo=rebrac") == (0.01, 1e6, 1)


@pytest.mark.parametrize("algorithm", ["fql", "iql", "ifql", "rebrac", "bc", "flow_bc"])
@pytest.mark.parametrize(
    "data", ["", "dataset.recorded=true dataset.path=x", "dataset.recorded=true dataset.id=a/b-v0"]
)
def test_values_tuned_on_recorded_data_reach_no_other(algorithm, data):
    def settings(*overrides):
        config = compose([f"algo={algorithm}", *overrides])[0]
        config["algo"] |= {"alpha": None, "alpha_critic": None}  # each task has its own
        return [config[group] for group in ("algo", "model", "dataset", "trainer", "eval")]

    assert settings("env=halfcheetah", *data.split()) == settings("env=hopper", *data.split())
    recorded = compose([f"algo={algorithm}", "env=halfcheetah", "dataset.recorded=true"])[0]
    assert (recorded["model"]["hidden"], recorded["eval"]["episodes"]) == ([256, 256], 30)


@pytest.mark.slow
@pytest.mark.parametrize("tuned", [*options("tuned/env"), *options("tuned/experiment")])
def test_every_tuned_file_is_used_and_valid(tuned):
    algorithm = max((name for name in options("algo") if tuned.endswith(f"_{name}")), key=len)
    preset = tuned.removesuffix(f"_{algorithm}")
    group = "env" if preset in options("env") else "experiment"
    settings = [
        f"{group}={preset}",
        f"algo={algorithm}",
    ]
    settings += ["env.id=antsoccer-arena-navigate-singletask-v0"] * (preset == "ogbench")
    settings += ["dataset.recorded=true"] * (preset == "halfcheetah")
    config, folder = compose(settings)
    make_job(config, folder, Path.cwd())
    assert config != compose([*settings, f"~tuned/{group}"])[0]


@pytest.mark.parametrize(
    "preset",
    [
        "hopper",
        "walker2d",
        "ant",
        "pendulum",
        "door",
        "pen_cloned",
        "hammer",
        "relocate_expert",
        "antmaze_large_diverse",
    ],
)
def test_a_presets_simulator_can_be_made(preset):
    assert read_spaces(job(f"env={preset}").settings.env.simulator()).spec.action.size >= 1


def test_the_defaults_are_the_papers():
    made = make_job(*compose(["algo=fql"]), Path.cwd())
    algorithm, trainer = made.agent.algorithm, made.settings.trainer
    assert (algorithm.lr, algorithm.discount, algorithm.tau, algorithm.flow_steps) == (3e-4, 0.99, 0.005, 10)
    assert (algorithm.q_agg, algorithm.normalize_q_loss, trainer.batch_size) == ("mean", False, 256)
    networks = {role: (model.hidden, model.layer_norm) for role, model in made.agent.models.items()}
    assert networks == {"flow": ([512] * 4, False), "actor": ([512] * 4, False), "critic": ([512] * 4, True)}


def test_one_network_can_differ_from_the_rest():
    models = job("model.hidden=[8,8]", "model.critic.hidden=[4]", "model.critic.count=5").agent.models
    assert (models["actor"].hidden, models["critic"].hidden, models["critic"].count) == ([8, 8], [4], 5)


def test_a_count_may_be_written_as_a_float():
    made = job("trainer.steps=1e6", "eval.every=2.5e4")
    assert repr((made.settings.trainer.steps, made.settings.eval.every)) == "(1000000, 25000)"


@pytest.mark.parametrize("choice", [f"{group}={name}" for group in ("env", "experiment") for name in options(group)])
def test_every_preset_is_valid(choice):
    made = job(choice, *["env.id=Pendulum-v1"] * (choice.removeprefix("env=") in BY_ID))
    assert made.settings.env.name == (choice[4:] if choice.startswith("env=") else "auto")


@pytest.mark.parametrize("name", ["logs (1).npz", "données d'été.npz", "a=b.npz", "2024", "with space.npz", "~/x.npz"])
def test_a_path_needs_no_quotes_for_hydra(name, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    save()
    shutil.move("data.npz", Path(name).expanduser())
    assert task(f"dataset.path={name}").dataset.name == str(tmp_path / Path(name).expanduser())


def test_two_launches_never_share_a_folder():
    folders = {make_job(*compose([]), Path.cwd()).folder for _ in range(4)}
    assert len(folders) == 4
    assert all(folder.is_relative_to(Path.cwd() / "outputs") for folder in folders)


def test_it_works_inside_another_hydra_application(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert job("seed=3").settings.seed == 3
        assert hydra.compose("theirs").answer == 42
