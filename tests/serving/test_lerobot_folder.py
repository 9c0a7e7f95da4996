"""The folder for LeRobot. `scripts/check_lerobot_policy.py` has the real LeRobot load it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer.cli.main import main
from scripts.camera_reach import dataset
from tests.helpers import TINY, save


def test_it_describes_the_policy_and_holds_no_path(tmp_path):
    arrays = dataset(4) | {"job": np.repeat(["left", "<b>\n# right"], 40)}
    np.savez("private.npz", **arrays)
    keys = ["dataset.path=private.npz", "algo=bc", "algo.chunk=3", "algo.execute=2", "dataset.columns.task=job"]
    run = fql_trainer.train([*TINY, *keys, "trainer.steps=2"])
    assert main(["export", str(run.path), "--out", "robot", "--format", "lerobot"]) == 0
    config = json.loads(Path("robot/config.json").read_bytes())
    assert config["input_features"] == {
        "observation.state": {"type": "STATE", "shape": [2]},
        "observation.images.camera": {"type": "VISUAL", "shape": [3, 32, 32]},
    }
    assert (config["chunk_size"], sorted(config["tasks"])) == (2, ["<b>\n# right", "left"])
    assert "\n# right" not in Path("robot/README.md").read_text()
    for file in Path("robot").iterdir():
        assert not any(word.encode() in file.read_bytes() for word in (tmp_path.name, "private"))
    seen = {name: arrays[f"observations/{name}"][0] for name in ("camera", "position")}
    actions = (fql_trainer.load_policy(each).act_chunk(seen, task="left") for each in (run, "robot/model.safetensors"))
    np.testing.assert_array_equal(*actions)
    with pytest.raises(fql_trainer.UserError, match="is not overwritten"):
        fql_trainer.export(run, "robot", format="lerobot")


def test_a_tables_columns_are_named_in_their_order_also_in_the_working_folder(monkeypatch):
    log = pd.DataFrame(np.random.default_rng(0).random((30, 4)), columns=["obs_b", "obs_a", "action_y", "action_x"])
    run = fql_trainer.train([*TINY, "algo=bc"], log)
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    fql_trainer.export(run, ".", format="lerobot")
    config = json.loads(Path("config.json").read_bytes())
    assert config["state_feature_names"] + config["action_feature_names"] == ["obs_a", "obs_b", "action_x", "action_y"]


def test_choices_are_refused():
    run = fql_trainer.train([*TINY, save(actions=np.arange(60) % 3), "algo=dqn"])
    with pytest.raises(fql_trainer.UserError, match="one robot with continuous actions"):
        fql_trainer.export(run, "robot", format="lerobot")
