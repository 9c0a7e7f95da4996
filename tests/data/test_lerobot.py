"""What a LeRobot folder says about itself: its list of episodes, its joints and its depth cameras."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.data.task import load_task
from fql_trainer.specs import Joints
from tests.cameras import frames, frames_of
from tests.data.test_cameras import LENGTH, smooth, write_lerobot
from tests.helpers import TINY, settings, task

TOP = "observation.images.top"


def describe(features):
    info = json.loads(Path("robot/meta/info.json").read_text())
    for name, entries in features.items():
        info["features"][name] |= entries
    Path("robot/meta/info.json").write_text(json.dumps(info))


@pytest.mark.parametrize("version", [2, 3])
def test_an_episode_that_is_struck_from_the_list_is_left_out_with_its_frames(version):
    path, kept = write_lerobot(version), np.r_[:LENGTH, 2 * LENGTH : 3 * LENGTH]
    if version == 2:
        Path("robot/meta/episodes.jsonl").write_text('{"episode_index": 0}\n{"episode_index": 2}\n')
        Path(f"robot/videos/chunk-000/{TOP}/episode_000001.mp4").write_bytes(b"damaged")
    else:
        pq.write_table(pq.read_table(file := "robot/meta/episodes/chunk-000/file-000.parquet").take([0, 2]), file)
    dataset = task(path).dataset
    np.testing.assert_array_equal(frames_of(dataset)["images.wrist"], frames(18)[kept])
    np.testing.assert_allclose(frames_of(dataset)["images.top"], smooth(18).astype(int)[kept], atol=3)
    assert len(dataset.returns) == 2


def test_an_episode_that_is_listed_but_missing_or_short_is_named():
    path = write_lerobot(2)
    lengths = enumerate([LENGTH, LENGTH + 1, LENGTH, LENGTH])
    lines = [json.dumps({"episode_index": number, "length": length}) for number, length in lengths]
    Path("robot/meta/episodes.jsonl").write_text("\n".join(lines))
    assert "lists 2 episodes that the files hold with another length" in str(task(path).dataset.warnings)


def test_joints_may_be_renamed_and_are_put_in_the_policys_order():
    keys = [*TINY, "algo=bc", write_lerobot(3), "dataset.columns.observation=state", "dataset.actions=continuous"]
    describe({"action": {"shape": [2], "names": {"motors": ["pan", "lift"]}}})
    first = fql_trainer.train(keys)
    assert fql_trainer.load_policy(first).spec.joints.action == ("pan", "lift")
    describe({"action": {"names": ["pan.pos", "lift.pos"]}})
    assert fql_trainer.train([*keys, f"trainer.init_from={first.path}"]).summary["status"] == "finished"
    describe({"action": {"names": ["lift", "pan"]}})
    second = fql_trainer.train([*keys, f"trainer.init_from={first.path}"])
    swapped = task(*keys).dataset.rows.actions[:, ::-1]
    assert fql_trainer.load_policy(second).spec.joints.action == ("pan", "lift")
    assert second.summary["dataset"]["fingerprint"] != first.summary["dataset"]["fingerprint"]
    chosen = settings(*keys)
    reordered = load_task(chosen.dataset, chosen.env, joints=Joints(action=("pan", "lift"))).dataset
    assert np.array_equal(reordered.rows.actions, swapped)
    assert reordered.fingerprint == second.summary["dataset"]["fingerprint"]
    shutil.rmtree(first.path)
    assert fql_trainer.resume(second, ["trainer.steps=30"]).summary["dataset"]["fingerprint"] == reordered.fingerprint
    describe({"action": {"names": ["lift", "roll"]}})
    with pytest.raises(UserError, match="has pan, lift in its action, but this data has them in the order lift, roll"):
        fql_trainer.train([*keys, f"trainer.init_from={second.path}"])


@pytest.mark.parametrize("flag", ["is_depth_map", "video.is_depth_map"])
def test_depth_is_not_taken_for_a_colour_camera(flag):
    path = write_lerobot(3)
    describe({TOP: {"info": {flag: True}}})
    for keys in ([], ["dataset.columns.observation=['observation.*']"]):
        dataset = task(path, *keys).dataset
        assert [image.name for image in dataset.spec.observation.images] == ["images.wrist"]
        assert f"does not see {TOP}: it holds depth" in dataset.warnings[0]


@pytest.mark.slow
def test_a_run_that_was_trained_on_a_depth_video_goes_on_seeing_it():
    keys = [*TINY, "algo=bc", "trainer.steps=2", write_lerobot(3), "dataset.actions=continuous"]
    run = fql_trainer.train(keys)
    describe({TOP: {"info": {"is_depth_map": True}}})
    assert fql_trainer.resume(run, ["trainer.steps=4"]).summary["step"] == 4
