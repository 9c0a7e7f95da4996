"""A run that learns offsets, executes a part of each chunk, and has widened its bounds; and its folder for LeRobot."""

import json
import shutil
from pathlib import Path

import pytest

import fql_trainer
from fql_trainer.policy.archive import stored_checksum
from fql_trainer.serving.lerobot import described

FOLDER = Path(__file__).with_name("format_5")


@pytest.mark.parametrize("name", ["run", "lerobot/model.safetensors"])
def test_the_policy_acts_as_it_did(name):
    policy = fql_trainer.load_policy(FOLDER / name)
    actions = [policy.act([level], noise=[0, 0, 0])[0] for level in (-0.2, 0.1, 0.3)]
    assert actions == pytest.approx([-0.16085, 0.19147, 0.96], abs=1e-4)


def test_the_folder_still_passes_the_plugins_checks():
    config, weights = json.loads((FOLDER / "lerobot/config.json").read_bytes()), FOLDER / "lerobot/model.safetensors"
    facts = described(fql_trainer.load_policy(weights)) | {"weights_checksum": stored_checksum(weights)}
    for key in ("input_features", "chunk_size", "n_action_steps", "weights_checksum"):
        assert config[key] == facts[key]


def test_the_run_resumes():
    shutil.copytree(FOLDER, "copy")
    run = fql_trainer.resume("copy/run", ["dataset.path=copy/log.csv", "trainer.steps=110"])
    assert (run.summary["step"], fql_trainer.load_policy(run).spec.relative) == (110, {0: 0})
