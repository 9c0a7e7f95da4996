"""Every layout that can hold frames gives the same ones."""

import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import av
import gymnasium as gym
import h5py
import numcodecs
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from fql_trainer import UserError
from fql_trainer.cli.main import main
from fql_trainer.data.task import load_task
from tests.cameras import WATCHED, frames, frames_of, save_watched
from tests.helpers import arrays, save, settings, task

FPS, LENGTH = 10, 6


def smooth(rows, offset=0):
    """Frames that survive lossy compression. Each is 10 levels brighter than the one before."""
    return np.broadcast_to((offset + 10 * np.arange(rows, dtype=np.uint8))[:, None, None, None], (rows, 64, 64, 3))


@pytest.mark.parametrize(
    "saved", [lambda own: own.transpose(0, 3, 1, 2), lambda own: own.astype(np.float32), np.asfortranarray]
)
def test_channels_may_come_first_and_pixels_may_be_floats(saved):
    clean, other = task(save(observations=frames())).dataset, task(save(observations=saved(frames()))).dataset
    np.testing.assert_array_equal(frames_of(other)[None], frames())
    assert (other.fingerprint, other.warnings, str(other.spec)) == (
        clean.fingerprint,
        [],
        "frames of 8 × 10 × 3 and actions of size 1",
    )
    assert task(save(observations=frames(seed=1))).dataset.fingerprint != clean.fingerprint


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        (frames() / 255, "multiply them by 255"),
        (frames().astype(int) + 1, "from 0 to 255"),
        (np.full((60, 8, 8, 3), np.nan), "from 0 to 255"),
        (frames(shape=(2, 8, 8, 3)), "several images in each row.*model.history"),
        (frames(shape=(0, 8, 3)), "no pixels"),
        (np.tile(np.array([255, 216, 255, 224], np.uint8), (60, 9)), "Each row of observations is a JPEG"),
    ],
)
def test_what_is_no_frame_is_refused(observations, message):
    with pytest.raises(UserError, match=message):
        task(save(observations=observations))


def test_grey_frames_and_teams_are_told_apart():
    with pytest.raises(UserError, match="A team cannot have cameras"):
        task(save(observations=frames(shape=(2, 8, 10)), actions=np.ones((60, 2, 3))))
    path = save(observations=frames(shape=(4, 4)), action=4)
    assert task(path).dataset.spec.agents == 4
    assert task(path, "dataset.second_axis=features").dataset.spec.observation.images[0].shape == (4, 4, 1)


def test_what_may_be_a_camera_but_is_not_read_as_one_draws_a_warning():
    assert "read as 1,024 separate numbers" in task(save(observations=frames(shape=(32, 32)) / 255)).dataset.warnings[0]
    assert "images looks like a camera" in task(save(images=frames())).dataset.warnings[0]
    dataset = task("dataset.path=data.npz", "dataset.columns.observation=[observations,images]").dataset
    assert (dataset.warnings, dataset.spec.observation.names) == ([], ["observations", "images"])


def test_a_list_of_steps_keeps_its_camera():
    content = arrays(observations=None)
    steps = [
        {"obs": {"top": frame, "at": [row]}} | {name: values[row] for name, values in content.items()}
        for row, frame in enumerate(frames())
    ]
    np.testing.assert_array_equal(
        frames_of(load_task(settings().dataset, settings().env, steps).dataset)["top"], frames()
    )


def test_reset_rows_are_found_from_the_frames_alone():
    """Each episode has five steps, and then the row that resets its environment. The frames brighten within it."""
    step = np.arange(60) % 6
    pictures = (20 * step[:, None, None, None] + frames() // 32).astype(np.uint8)
    dataset = task(save(observations=pictures, rewards=-1.0 * (step < 5), timeouts=step == 4)).dataset
    assert dataset.rows.final[:-1].tolist() == (step == 5)[:-1].tolist()


def test_a_dead_camera_and_copied_episodes_are_noticed():
    assert any("same picture" in own for own in task(save(observations=frames() * 0)).dataset.warnings)
    twice = np.concatenate([frames(40), frames(20)])
    assert any("1 of 3 episodes are duplicates" in own for own in task(save(observations=twice)).dataset.warnings)


@pytest.mark.parametrize(("keys", "shape"), [([], (96, 128, 3)), (["dataset.image_size=[15,20]"], (15, 20, 3))])
def test_large_frames_are_shrunk_as_pillow_would(keys, shape):
    large = frames(20, (480, 640, 3))
    (found,) = frames_of(task(save(rows=20, observations=large), *keys).dataset).values()
    assert found.shape[1:] == shape
    np.testing.assert_allclose(found[3], PIL.Image.fromarray(large[3]).resize(shape[1::-1], PIL.Image.BOX), atol=1.1)


def test_robomimics_next_frames_are_not_stored_again():
    with h5py.File("demos.hdf5", "w") as file:
        for number in range(3):
            demo, pictures = file.create_group(f"data/demo_{number}"), frames(LENGTH + 1, seed=number)
            demo["obs/agentview_image"], demo["next_obs/agentview_image"] = pictures[:-1], pictures[1:]
            demo["obs/eef"], demo["next_obs/eef"] = np.arange(LENGTH)[:, None], 1 + np.arange(LENGTH)[:, None]
            demo["actions"], demo["rewards"], demo["dones"] = np.eye(LENGTH, 2), np.arange(LENGTH), np.zeros(LENGTH)
            demo["states"] = np.zeros((LENGTH, 9))
    dataset = task("dataset.path=demos.hdf5").dataset
    assert (len(dataset), len(dataset.rows.cameras[0].frames), dataset.episodes.gaps.any()) == (18, 21, False)
    np.testing.assert_array_equal(frames_of(dataset, "next")["agentview_image"][-LENGTH:], pictures[1:])
    for key, names in {"eef": ["eef"], "agentview_image": ["agentview_image"]}.items():
        assert (
            task("dataset.path=demos.hdf5", f"dataset.columns.observation={key}").dataset.spec.observation.names
            == names
        )


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("jpeg", [True, False])
def test_minaris_frames_are_those_that_minari_reads(data_format, jpeg):
    space = gym.spaces.Dict(
        colour=gym.spaces.Box(0, 255, (32, 40, 3), np.uint8),
        grey=gym.spaces.Box(0, 255, (32, 32), np.uint8),
        speed=gym.spaces.Box(-1, 1, (1,)),
    )
    Path("set").mkdir()
    storage = MinariStorage.new(
        Path("set/data").resolve(), space, gym.spaces.Box(-1, 1, (1,)), None, data_format, jpeg_encoding=jpeg
    )
    storage.update_metadata({"minari_version": "0.5.4"})
    observations = {
        "colour": frames(5, (32, 40, 3)),
        "grey": smooth(5)[:, :32, :32, 0],
        "speed": np.zeros((5, 1), np.float32),
    }
    flags = {"terminations": np.zeros(4, bool), "truncations": np.arange(4) == 3}
    storage.update_episodes(
        [EpisodeBuffer(observations=observations, actions=np.eye(4, 1, dtype=np.float32), rewards=np.ones(4), **flags)]
    )
    (theirs,), ours = storage.get_episodes([0]), frames_of(task("dataset.path=set").dataset)
    np.testing.assert_array_equal(ours["colour"], theirs["observations"]["colour"])
    np.testing.assert_array_equal(ours["grey"][..., 0], theirs["observations"]["grey"])


def test_a_recording_keeps_its_simulators_frames():
    assert main(["record", *WATCHED, "--policy", "random", "--episodes", "2", "--out", "set"]) == 0
    with h5py.File("set/data/main_data.hdf5") as file:
        first = gym.make("Watched-v0").reset(seed=int(file["episode_0"].attrs["seed"]))[0]
    found = task("dataset.path=set")
    np.testing.assert_array_equal(frames_of(found.dataset)["top"][0], first["top"].transpose(1, 2, 0))
    assert found.simulator.observation_keys == ["position", "top", "wrist"]


def write_zarr(version=2, **options):
    root = zarr.open_group("pusht.zarr", mode="w", zarr_format=version)
    root.create_array("data/img", data=frames().astype(np.float32), chunks=(7, 8, 10, 3), **options)
    for name, values in {"state": arrays()["observations"], "action": arrays()["actions"]}.items():
        root.create_array(f"data/{name}", data=values)
    root.create_array("data/timestamp", data=np.arange(60.0))
    root.create_array("meta/episode_ends", data=np.array([25, 60]))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("zipped", [False, True])
def test_diffusion_policys_zarr(version, zipped):
    write_zarr(version)
    path = shutil.make_archive("pusht", "zip", "pusht.zarr") if zipped else "pusht.zarr"
    dataset = task(f"dataset.path={path}").dataset
    np.testing.assert_array_equal(frames_of(dataset)["img"], frames())
    assert (dataset.spec.observation.names, dataset.episodes.starts.tolist()) == (["state", "img"], [0, 25])
    assert task(f"dataset.path={path}", "dataset.columns.observation=img").dataset.spec.observation.names == ["img"]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", ["img", "action"])
def test_a_zarr_chunk_that_is_cut_or_missing_is_refused(name, version):
    write_zarr(version)
    chunk = max(file for file in Path("pusht.zarr/data", name).rglob("*[0-9]") if file.is_file())
    chunk.write_bytes(chunk.read_bytes()[:-20])
    with pytest.raises(UserError, match=f"A chunk of data/{name} is cut off or damaged"):
        task("dataset.path=pusht.zarr")
    chunk.unlink()
    with pytest.raises(UserError, match=f"data/{name} lacks 1 of its"):
        task("dataset.path=pusht.zarr")


def test_zarr_may_leave_out_the_chunks_in_which_a_sparse_reward_is_zero():
    write_zarr()
    rewards = np.isin(np.arange(60), [20, 55]).astype(float)
    assert (
        zarr.open_group("pusht.zarr").create_array("data/reward", data=rewards, chunks=(10,)).nchunks_initialized == 2
    )
    assert task("dataset.path=pusht.zarr").dataset.returns.tolist() == [1, 1]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung").resolve(),)


def test_a_zarr_file_is_never_unpickled():
    write_zarr(compressors=numcodecs.Blosc())
    description = Path("pusht.zarr/data/img/.zarray")
    description.write_text(json.dumps(json.loads(description.read_text()) | {"compressor": {"id": "pickle"}}))
    Path("pusht.zarr/data/img/0.0.0.0").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match=r"data/img is stored with the codec pickle"):
        task("dataset.path=pusht.zarr")
    assert not Path("sprung").exists()


def write_video(file, pictures, codec, without=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(file, "w") as container:
        stream = container.add_stream(codec, FPS, options={"g": "4"}, width=64, height=64, pix_fmt="yuv420p")
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            frame.pts = number
            container.mux(stream.encode(frame) if number != without else [])
        container.mux(stream.encode())


def png(picture):
    PIL.Image.fromarray(picture).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def write_lerobot(version, codec="libx264", without=None):
    """Three episodes, with the camera `top` in videos and `wrist` in the table."""
    root, count, key = Path("robot"), 3 * LENGTH, "observation.images.top"
    index = np.arange(count)
    table = {"episode_index": index // LENGTH, "frame_index": index % LENGTH, "index": index}
    table |= {"timestamp": (index % LENGTH / FPS).astype(np.float32), "action": np.eye(count, 2).tolist()}
    table |= {"observation.state": np.eye(count, 3).tolist()}
    features = {name: {"dtype": "float32"} for name in table}
    features |= {key: {"dtype": "video"}, "observation.images.wrist": {"dtype": "image"}}
    table["observation.images.wrist"] = [{"bytes": png(own), "path": "frame.png"} for own in frames(count)]
    for folder in ("data/chunk-000", "meta/episodes/chunk-000"):
        (root / folder).mkdir(parents=True)
    pq.write_table(pa.table(table), root / "data/chunk-000/file-000.parquet")
    if version == 3:
        path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        write_video(root / path.format(video_key=key, chunk_index=0, file_index=0), smooth(count), codec, without)
        places = {"chunk_index": [0] * 3, "file_index": [0] * 3, "from_timestamp": np.arange(3) * LENGTH / FPS}
        listing = {"episode_index": [0, 1, 2]} | {f"videos/{key}/{name}": own for name, own in places.items()}
        pq.write_table(pa.table(listing), root / "meta/episodes/chunk-000/file-000.parquet")
    else:
        path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for number, pictures in enumerate(np.split(smooth(count), 3)):
            write_video(root / path.format(video_key=key, episode_chunk=0, episode_index=number), pictures, codec)
    (root / "meta/info.json").write_text(json.dumps({"fps": FPS, "features": features, "video_path": path}))
    return "dataset.path=robot"


@pytest.mark.parametrize(("version", "codec"), [(2, "libx264"), (3, "libx264"), (3, "libsvtav1")])
def test_lerobots_videos_and_pictures(version, codec):
    dataset = task(write_lerobot(version, codec)).dataset
    np.testing.assert_allclose(frames_of(dataset)["images.top"], smooth(18).astype(int), atol=3)
    np.testing.assert_array_equal(frames_of(dataset)["images.wrist"], frames(18))
    assert (dataset.spec.observation.keys, dataset.rows.unread) == ({"state": 3}, ["index", "timestamp"])


def test_lerobots_cameras_can_be_chosen_or_stand_alone():
    path = write_lerobot(3)
    for chosen, names in {"observation.state": ["state"], "*top": ["images.top"], "images.top": ["images.top"]}.items():
        assert task(path, f"dataset.columns.observation=['{chosen}']").dataset.spec.observation.names == names
    shutil.rmtree("robot/videos")
    assert "does not see observation.images.top: the folder has no videos" in task(path).dataset.warnings[0]


def test_lerobots_frames_follow_their_rows_when_those_are_sorted_and_depth_is_refused():
    path, table = write_lerobot(3), pq.read_table(file := "robot/data/chunk-000/file-000.parquet").to_pydict()
    pq.write_table(pa.table(table | {"task_index": np.repeat([0, 1, 0], LENGTH)}), file)
    dataset = task(path, "dataset.columns.episode=[task_index,episode_index]").dataset
    np.testing.assert_array_equal(frames_of(dataset)["images.wrist"], frames(18)[np.r_[:6, 12:18, 6:12]])
    table["observation.images.wrist"][0]["bytes"] = png(np.full((8, 10), 3000, np.uint16))
    pq.write_table(pa.table(table), file)
    with pytest.raises(UserError, match=r"images.wrist .* as a depth camera has"):
        task(path)


def test_a_missing_or_damaged_frame_is_named():
    path = write_lerobot(3, without=8)
    with pytest.raises(UserError, match=r"Frame 2 of observation.images.top in episode 1 is missing.*0.800 s"):
        task(path)
    (video,) = Path("robot/videos").rglob("*.mp4")
    video.write_bytes(video.read_bytes()[:900])
    with pytest.raises(UserError, match=r"Frame 0 of observation.images.top in episode 0 cannot be decoded"):
        task(path)
    video.unlink()
    with pytest.raises(UserError, match=r"video of observation.images.top in episode 0 is missing"):
        task(path)
    table = pq.read_table(file := "robot/data/chunk-000/file-000.parquet").to_pydict()
    table["observation.images.wrist"][7]["bytes"] = png(frames(1)[0])[:60]
    pq.write_table(pa.table(table), file)
    with pytest.raises(UserError, match=r"Frame 7 of observation.images.wrist in data/.* is missing or damaged"):
        task(path, "dataset.columns.observation=['*wrist']")
    assert not list(Path("minari").rglob("*.partial"))


def test_a_video_is_decoded_only_once(monkeypatch):
    path, decoded, open_video = write_lerobot(2), [], av.open
    first = task(path).dataset
    monkeypatch.setattr(
        av, "open", lambda *arguments, **options: decoded.append(1) or open_video(*arguments, **options)
    )
    assert task(path).dataset.fingerprint == first.fingerprint
    assert len(decoded) == 3  # for the size of each episode's first frame


def test_inspect_draws_sample_frames(capsys):
    assert main(["inspect", *save_watched(), "--frames", "sheet.png"]) == 0
    assert "observations of size 2, top of 8 × 10 × 3, wrist of 7 × 5 × 1 and" in capsys.readouterr().out
    assert np.asarray(PIL.Image.open("sheet.png")).std() > 30
    assert main(["inspect", save(rows=400, observations=frames(400))]) == 0
    assert Path("outputs/frames.png").exists()


def test_a_small_file_of_endless_frames_is_refused_at_once():
    with zipfile.ZipFile("data.npz", "w") as archive:
        for name, values in arrays().items():
            with archive.open(f"{name}.npy", "w") as member:
                header = {"descr": "|u1", "fortran_order": False, "shape": (60, 10**6, 10**6, 3)}
                np.lib.format.write_array_header_1_0(member, header) if name == "observations" else np.save(
                    member, values
                )
    with pytest.raises(UserError, match=r"needs 180,000.0 GB of memory.*dataset.cache=FOLDER"):
        task("dataset.path=data.npz")
