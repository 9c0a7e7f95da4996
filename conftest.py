"""Fixtures for the tests and for the examples in docstrings."""

import contextlib
import gc
import os
import socket

import numpy as np
import pytest
import torch

import fql_trainer
from scripts import fork_task
from tests import quick_hydra
from tests.helpers import ROOT, transitions

# Bound and never listening: a download or a W&B login that a test does not serve itself is refused at once.
_closed = socket.socket()
_closed.bind(("127.0.0.1", 0))
for name in [name for name in os.environ if name.startswith(("WANDB_", "MINARI_", "HF_"))]:
    del os.environ[name]
os.environ["HF_ENDPOINT"] = os.environ["WANDB_BASE_URL"] = f"http://127.0.0.1:{_closed.getsockname()[1]}"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests/site"), os.environ.get("PYTHONPATH")]))
if torch.version.cuda is None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # each of its workers would import torch, for a few kernels
os.environ["OMP_NUM_THREADS"] = "1"  # the networks here are too small to gain from more
torch.set_num_threads(1)
# A download that has timed out goes on retrying in the background, and would log into the output of later tests.
os.environ["HF_HUB_VERBOSITY"] = "error"
gc.set_threshold(50_000)  # as the command does
quick_hydra.install()
with contextlib.suppress(ImportError):  # importing it within a test can make absl close pytest's own stream
    import submitit  # noqa: F401


def pytest_runtest_setup(item):
    # Training collects garbage between its stacks. Each time would take a second, if it had to look at all of pytest's
    # and torch's objects.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def pytest_unconfigure():
    gc.unfreeze()  # or libraries that are built with nanobind report their objects as leaks


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    """Keeps the user's credentials and caches out of the tests, and the tests out of them."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NETRC", str(home / "netrc"))
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "HF_HOME", "XDG_CACHE_HOME"):
            patch.setenv(name, str(home / name))
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.delenv("MUJOCO_GL", raising=False)  # a test that films has set it
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _a_fallback_is_a_failure(request, monkeypatch):
    """Unless the test is marked `fallback`, the learner must get all that it chose."""

    def all_or_nothing(wanted, check):
        assert check(wanted) is None
        return wanted

    if not request.node.get_closest_marker("fallback"):
        monkeypatch.setattr("fql_trainer.learner.learner.what_works", all_or_nothing)


@pytest.fixture(autouse=True)
def _curves_only_where_they_are_looked_at(request, monkeypatch):
    """Drawing them takes as long as a tiny run's training."""
    if not request.node.get_closest_marker("curves"):
        monkeypatch.setattr("fql_trainer.runs.record.RunRecord._draw", lambda record: None)


@pytest.fixture
def without_tf32(monkeypatch):
    """For comparing long runs closely on a GPU, where TF32 would amplify every difference in rounding."""
    monkeypatch.setattr("fql_trainer.learner.acceleration.Acceleration.uses_tf32", lambda self, device: False)


@pytest.fixture(scope="session")
def data_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "fork.npz"
    np.savez(path, **fork_task.dataset(episodes=200, seed=0))
    return path


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory, data_file):
    """A finished run, which no test may change."""
    folder = tmp_path_factory.mktemp("run")
    settings = ["model.hidden=[16]", "trainer.steps=20", "logger=none", "device=cpu"]
    return fql_trainer.train([f"dataset.path={data_file}", f"hydra.run.dir={folder}", *settings]).path


@pytest.fixture(autouse=True)
def _names_in_examples(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update({name: request.getfixturevalue(name) for name in ("data_file", "run_folder")})
        doctest_namespace["batch"] = transitions(8)
