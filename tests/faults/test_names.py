"""Users' names stay text, and a column is matched by its whole name."""

import csv
import random
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer.cli.main import main
from fql_trainer.config.compose import compose, values_of
from fql_trainer.config.text import spelled
from fql_trainer.policy.archive import read_archive, write_archive
from fql_trainer.support.schema import with_values
from tests.helpers import TINY, save, summary

NAMES = ["cost_$5_$6", "a${b}", "${seed}", "${oc.env:HOME}", r"a\${b", "a,b", "it's (1) 100%", "温度 {x}", "[1]"]


@pytest.mark.curves
@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_file_trains_resumes_and_is_repeated_by_the_reports_command(name, capsys):
    data = save(f"{name}.npz")
    assert main([*TINY, "algo=bc", data, "hydra.run.dir=run"]) == 0
    assert main(["resume", "run", "trainer.steps=25", data]) == main(["report", "run"]) == 0
    assert "WARNING" not in capsys.readouterr().err
    (row,) = csv.DictReader(Path("run/results.csv").read_text().splitlines())
    assert main([*shlex.split(row["command"])[1:], "hydra.run.dir=again"]) == 0
    assert summary("again")["dataset"]["name"] == str(Path(f"{name}.npz").resolve())
    assert Path("again/curves.png").exists()


@pytest.mark.curves
@pytest.mark.slow
def test_a_sweep_and_tune_work_in_and_into_folders_with_such_names(monkeypatch):
    Path("in ${here}").mkdir()
    monkeypatch.chdir("in ${here}")
    settings = [*TINY, save("cost_${a}_$b$.npz")]
    assert main([*settings, "hydra.run.dir=run_${x}"]) == 0
    assert main(["-m", *settings, "seed=0,1", "hydra.sweep.dir=sweep_${x}"]) == 0
    assert main(["tune", *settings, "algo.alpha=1", "hydra.sweep.dir=tuned_${x}", "--steps", "2"]) == 0
    assert all(Path(name, "curves.png").exists() for name in ("run_${x}", "sweep_${x}/1", "tuned_${x}/bc"))


def test_interpolations_still_work(monkeypatch):
    monkeypatch.setenv("DATA", "/logs")
    config, folder = compose(["dataset.path=${oc.env:DATA}/${algo.name}.npz", "hydra.run.dir=${seed}_${x}"])
    assert (config["dataset"]["path"], folder) == ("/logs/fql.npz", "0_${x}")
    assert compose(["dataset.columns.reward=Cost ${USD}"])[0]["dataset"]["columns"]["reward"] == "Cost ${USD}"


def test_a_folder_that_looks_like_a_number_keeps_its_name():
    assert [compose([f"hydra.run.dir={name}"])[1] for name in ("1e3", "0.10", "7")] == ["1e3", "0.10", "7"]


def test_any_text_survives_its_spelling():
    rng, pieces = random.Random(0), [*"\\'\"{}[](),:= \n$%*é1", "${", "${seed}", "null"]
    names = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(500)]
    word = f"dataset.columns.observation={spelled(names)}"
    for config in (compose([word])[0], with_values({}, values_of([word]))):
        assert config["dataset"]["columns"]["observation"] == names


@pytest.fixture
def arm():
    names = ["action.elbow", "action.wrist", "observation.elbow", "observation.wrist", "reward"]
    log = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (60, 5)), columns=names).assign(episode=0)
    return log, fql_trainer.train([*TINY, "algo=iql"], data=log).path / "policy.safetensors"


@pytest.mark.slow
@pytest.mark.parametrize("stored_earlier", [False, True])
def test_observations_are_read_and_not_their_namesakes(arm, stored_earlier):
    log, file = arm
    if stored_earlier:
        tensors, description = read_archive(file)
        write_archive(file, tensors, {key: value for key, value in description.items() if key != "observation_prefix"})
    policy, seen = fql_trainer.load_policy(file), log[["observation.elbow", "observation.wrist"]]
    expected = policy.act(seen.to_numpy())
    crowded = log.assign(**{"next.elbow": 5.0, "target.wrist": 5.0}).iloc[:, ::-1]
    for given in (log, crowded, seen.set_axis(["elbow", "wrist"], axis=1), seen.rename(columns=str.upper)):
        np.testing.assert_array_equal(policy.act(given), expected)
    np.testing.assert_array_equal(policy.q(log, log), policy.q(seen.to_numpy(), log.iloc[:, :2].to_numpy()))
    with pytest.raises(fql_trainer.UserError, match=r"have no (observation\.)?elbow"):
        policy.act(log.drop(columns="observation.elbow"))
    with pytest.raises(fql_trainer.UserError, match=r"could be any of left.elbow, right.elbow|no observation\.elbow"):
        policy.act({"left.elbow": 0, "right.elbow": 0, "wrist": 0})


def test_the_whole_name_wins_over_its_end(arm):
    log, file = arm
    policy = fql_trainer.load_policy(file)
    np.testing.assert_array_equal(policy.act(log.assign(elbow=5.0)), policy.act(log))
