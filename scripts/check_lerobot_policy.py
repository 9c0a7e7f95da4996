"""Have the real LeRobot write a dataset, train on it, and have LeRobot's own factory load and run the export.

python -m scripts.check_lerobot_policy    # in an environment that has lerobot[dataset] and lerobot_policy_fql too
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.factory import make_policy, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins

import fql_trainer

JOINTS, TASKS, CAMERA = ["pan.pos", "lift.pos", "grip.pos"], ["Pick the cube.", "Drop it."], "observation.images.wrist"
TRAINING = ["model.hidden=[32]", "trainer.steps=50", "trainer.batch_size=16", "logger=none"]
POLICIES = {
    "chunks": "algo=sqam algo.chunk=4 algo.execute=2 dataset.relative_actions=true dataset.image_size=32",
    "history": "algo=flow_bc algo.chunk=3 model.history=2 dataset.keep=successful",
    "no camera": "algo=fql dataset.columns.observation=observation.state",
}


def write(root: Path) -> Any:
    features: dict[str, Any] = {
        CAMERA: {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
    }
    features |= {name: {"dtype": "float32", "shape": (3,), "names": JOINTS} for name in ("observation.state", "action")}
    features["intervention"] = {"dtype": "bool", "shape": (1,), "names": None}
    dataset, rng = LeRobotDataset.create("check/arm", 30, features, root), np.random.default_rng(0)
    for episode in range(4):
        joints = rng.uniform(-50, 50, 3).astype(np.float32)
        for step in range(20):
            frame = rng.integers(256, size=(4, 6, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
            target, human = joints + rng.uniform(-2, 2, 3).astype(np.float32), np.array([episode == 0 and step > 9])
            row = {CAMERA: frame, "observation.state": joints, "action": target, "intervention": human}
            dataset.add_frame(row | {"task": TASKS[episode % 2]})
            joints = target
        dataset.save_episode()
    dataset.finalize()
    return LeRobotDataset("check/arm", root, video_backend="pyav")


def loaded(folder: Path, dataset: Any) -> Any:
    return make_policy(PreTrainedConfig.from_pretrained(folder), ds_meta=dataset.meta)


def difference(run: Path, folder: Path, dataset: Any) -> float:
    """The largest between LeRobot's actions and those of `act`, over two episodes."""
    ours, theirs, largest = fql_trainer.load_policy(run), loaded(folder, dataset), 0.0
    overrides = {"device_processor": {"device": "cpu"}, "rename_observations_processor": {"rename_map": {}}}
    before, after = make_pre_post_processors(theirs.config, folder, preprocessor_overrides=overrides)
    for row in map(dataset.__getitem__, range(40)):
        if row["frame_index"] == 0:
            ours.reset()
            theirs.reset()
        seen = {name: row[name] for name in (CAMERA, "observation.state", "task")}
        noise = torch.randn(1, ours.noise_size)
        with torch.inference_mode():
            action = after(theirs.select_action(before(dict(seen)), noise=noise))[0].numpy()
        seen[CAMERA] = (255 * seen[CAMERA]).round().byte().numpy()
        named: Any = seen if ours.spec.observation.names else seen["observation.state"]
        largest = max(largest, np.abs(action - ours.act(named, task=row["task"], noise=noise[0])).max())
    return largest


def main(scratch: Path) -> bool:
    register_third_party_plugins()
    dataset, passed = write(scratch / "arm"), True
    (scratch / "labels.csv").write_text("episode_index,success\n0,1\n1,1\n2,0\n3,1\n")
    data = [f"dataset.path={scratch}/arm", f"dataset.success={scratch}/labels.csv", f"dataset.cache={scratch}/cache"]
    for name, keys in POLICIES.items():
        run = fql_trainer.train([*TRAINING, *data, *keys.split(), f"hydra.run.dir={scratch}/runs/{len(keys)}"]).path
        folder = fql_trainer.export(run, scratch / name, format="lerobot").path
        loaded(folder, dataset).save_pretrained(again := scratch / f"{name} again")
        for file in folder.glob("policy_*.json"):
            shutil.copy(file, again)
        largest = max(difference(run, each, dataset) for each in (folder, again))
        print(f"{name}: the largest difference is {largest:g}")
        passed &= bool(largest <= 1e-4)
    shutil.copy(scratch / "history/model.safetensors", scratch / "chunks")
    try:
        loaded(scratch / "chunks", dataset)
    except ValueError as error:
        print(f"Other weights are refused: {error}")
        return passed
    return False


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        raise SystemExit(not main(Path(folder)))
