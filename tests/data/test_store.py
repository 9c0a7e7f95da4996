"""Data that is mapped from disk trains as data in memory does."""

import shutil
import types
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from fql_trainer import UserError
from fql_trainer.cli.main import main
from fql_trainer.data import formats, store
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.replay import replay
from scripts.check_kills import outcome
from tests import helpers
from tests.cameras import save_watched
from tests.helpers import TINY, arrays, job, save, task, unaccelerated


def cached(folder="cache"):
    return sorted(file.name for file in Path(folder).iterdir() if not file.name.startswith("."))


def vectors_by_key():
    parts = {"observations/a": arrays()["observations"].astype(float), "observations/b": np.arange(60)}
    return [save(observations=None, **parts, **{f"next_{name}": own + 1 for name, own in parts.items()})]


@pytest.mark.parametrize("data", [save_watched, vectors_by_key])
def test_it_ends_the_same_from_disk_and_every_mapped_array_is_fetched_ahead(data, monkeypatch):
    keys = [*TINY, *data(), "algo=iql", "algo.td_steps=2", "model.history=2", "trainer.batch_size=2", "trainer.steps=4"]
    assert main([*keys, "hydra.run.dir=memory"]) == 0
    fetched, fetch = {}, store.fetch_ahead
    monkeypatch.setattr(replay, "free_host_memory", lambda: 0)
    monkeypatch.setattr("fql_trainer.replay.sampler.BUDGET", 1)
    monkeypatch.setattr("fql_trainer.data.column.NUMBERS_IN_A_PART", 28)
    monkeypatch.setattr(
        replay, "fetch_ahead", lambda array, rows: (fetched.setdefault(id(array), []).append(rows), fetch(array, rows))
    )
    assert main([*keys, "dataset.cache=cache", "hydra.run.dir=disk"]) == 0
    assert outcome(Path("disk")) == outcome(Path("memory"))
    assert len(fetched) == len(cached()) > 1
    assert all(len(calls) >= 4 for calls in fetched.values())


def test_each_batch_is_asked_for_one_turn_before_it_is_read_also_across_a_block(monkeypatch):
    monkeypatch.setattr("fql_trainer.replay.sampler.BUDGET", 1)
    monkeypatch.setattr("fql_trainer.replay.replay.free_host_memory", lambda: -1)  # so that all data counts as on disk
    monkeypatch.setattr(helpers, "replay", helpers.replay.__wrapped__)  # not one that an earlier test has made
    monkeypatch.setattr("fql_trainer.learner.feed.MOST_PREPARED", 0)
    made, fetched, read = unaccelerated(job("algo=bc")), [], []
    source = made.feed._sources[0]
    monkeypatch.setattr(source, "fetch_ahead", lambda numbers, spec: fetched.append(numbers))
    monkeypatch.setattr(
        source, "read", lambda numbers, spec, usual=source.read: read.append(numbers) or usual(numbers, spec)
    )
    for step in range(98, 102):
        made.feed.seek(step)
        assert len(fetched) == len(read) + 1
    torch.testing.assert_close(fetched[:-1], read)


def test_the_replay_buffer_holds_no_copy_of_mapped_data():
    dataset = task(*save_watched(), "dataset.cache=cache").dataset
    held = replay.Replay(dataset, Preprocessor(dataset.spec), torch.device("cpu"))
    tensors = [replay.stored_rows(held._buffer)["current", "observation"], *held._frames.cameras.values()]
    mapped = [dataset.rows.observations, *(camera.frames for camera in dataset.rows.cameras)]
    assert [own.data_ptr() for own in tensors] == [own.ctypes.data for own in mapped if store.is_mapped(own)]


def test_the_cache_is_keyed_by_content():
    task(save(), "dataset.cache=cache")
    shutil.copy("data.npz", "copy.npz")
    assert store.is_mapped(task("dataset.path=copy.npz", "dataset.cache=cache").dataset.rows.observations)
    (first,) = cached()
    changed = arrays()["observations"] + np.eye(60, 3, -59, np.float32)
    np.testing.assert_array_equal(
        task(save(observations=changed), "dataset.cache=cache").dataset.rows.observations, changed
    )
    assert len(cached()) == 2
    Path("cache", first).write_bytes(b"cut off")
    found = task("dataset.path=copy.npz", "dataset.cache=cache").dataset.rows.observations
    np.testing.assert_array_equal(found, arrays()["observations"])


def test_a_file_that_is_large_for_the_memory_is_mapped_unasked(monkeypatch):
    assert not store.is_mapped(task(save()).dataset.rows.observations)
    monkeypatch.setattr(formats, "free_host_memory", lambda: Path("data.npz").stat().st_size)
    assert store.is_mapped(task(save()).dataset.rows.observations)


def test_too_little_disk_is_refused_with_the_size_and_a_failed_write_leaves_nothing():
    def broken():
        yield np.zeros((1, 2))
        raise UserError("Frame 1 is damaged.")

    with pytest.raises(UserError, match=r"Decoding needs 4,000,000.0 GB in cache, and .* is free.*dataset.cache"):
        store.stored(Path("cache"), "key", (10**15, 1), np.float32, broken, "Decoding")
    with pytest.raises(UserError, match="damaged"):
        store.stored(Path("cache"), "key", (2, 2), np.float32, broken, "Decoding")
    assert (cached(), list(Path("cache").glob("*.partial"))) == ([], [])
    Path("file").touch()
    with pytest.raises(UserError, match=r"cache .*file cannot be written.*dataset.cache"):
        task(save(), "dataset.cache=file")


@pytest.mark.parametrize(("shape", "dtype"), [((128, 128, 3), "u1"), ((12_288,), "f4")])
def test_data_that_the_disk_cannot_hold_is_refused_before_it_is_read(shape, dtype, monkeypatch):
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("observations", (10**7, *shape), dtype, chunks=(1, *shape))
        for name in ("actions", "rewards", "timeouts"):
            file.create_dataset(name, (10**7,), "f4")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: types.SimpleNamespace(free=10**11))
    with pytest.raises(UserError, match=r"needs 491.5 GB in .*cache"):
        task("dataset.path=data.h5", "dataset.cache=cache")


def test_a_table_with_labels_and_a_clock_may_be_cached():
    lines = [f"2026-01-01 00:{minute:02}:00,{minute},{'ab'[minute % 2]},{minute % 3 / 3},1" for minute in range(30)]
    Path("log.csv").write_text("\n".join(["time,obs_x,obs_mode,action,reward", *lines]))
    keys = ["dataset.path=log.csv", "dataset.clock=day"]
    assert task(*keys, "dataset.cache=cache").dataset.fingerprint == task(*keys).dataset.fingerprint


@pytest.mark.parametrize("damage", [lambda x: x[:-9] + bytes(9), lambda x: x[:-9]], ids=["zeroed", "cut"])
def test_a_damaged_cache_is_made_again_and_a_whole_one_is_not(damage):
    keys = save(), "dataset.cache=cache"
    task(*keys)
    (file,) = (Path("cache", name) for name in cached())
    content, inode = file.read_bytes(), file.stat().st_ino
    task(*keys)
    assert file.stat().st_ino == inode
    file.write_bytes(damage(content))
    task(*keys)
    assert file.read_bytes() == content
