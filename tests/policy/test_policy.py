import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import fql_trainer
from fql_trainer import UserError, load_policy
from fql_trainer.policy import archive
from tests.helpers import TINY, arrays, python, save

OBSERVATIONS = np.array([[0.5, 0.0], [-0.5, 1.0], [0.9, 1.0]])


def test_one_observation_or_a_batch(run_folder):
    policy, noise = load_policy(run_folder), np.array([[0.3], [-1.0], [0.0]])
    actions = policy.act(OBSERVATIONS, noise=noise)
    assert (type(actions), actions.shape) == (np.ndarray, (3, 1))
    np.testing.assert_allclose(policy.act([-0.5, 1.0], noise=[-1.0]), actions[1], atol=1e-6)
    np.testing.assert_allclose(policy.act(OBSERVATIONS[::-1], noise=[0.0])[0], actions[2], atol=1e-6)
    each = policy.q(OBSERVATIONS, actions, reduce=None)
    assert each.shape == (2, 3)
    np.testing.assert_allclose(policy.q(OBSERVATIONS, actions), each.mean(0), atol=1e-6)
    assert policy.q(OBSERVATIONS[0], actions[0]) == pytest.approx(each[:, 0].mean(), abs=1e-6)
    assert policy.act(np.zeros((0, 2))).shape == (0, 1)


def test_noise_is_fresh_unless_it_is_fixed(run_folder):
    policy, observations = load_policy(run_folder), np.zeros((50, 2))
    assert not np.array_equal(policy.act(observations), policy.act(observations))
    np.testing.assert_array_equal(policy.act(observations, seed=1), policy.act(observations, seed=1, explore=True))
    assert not np.array_equal(policy.act(observations, seed=1), policy.act(observations, seed=2))


@pytest.mark.slow
def test_the_units_of_the_data_do_not_matter_and_survive_in_a_new_process():
    plain = arrays()
    other = {"observations": 1000 * plain["observations"] + 300, "actions": 25 * plain["actions"] + 50}
    other["rewards"] = 8 * plain["rewards"] + 40
    first = load_policy(fql_trainer.train([*TINY, save("plain.npz")]).path)
    rescaled = ["dataset.reward_scale=0.125", "dataset.reward_shift=-5"]
    folder = fql_trainer.train([*TINY, save("other.npz", **other), *rescaled]).path
    code = (
        "import json, sys, numpy, fql_trainer; p = fql_trainer.load_policy(sys.argv[1]); d = numpy.load('other.npz'); "
        "print(json.dumps([p.act(d['observations'], seed=0).tolist(), p.q(d['observations'], d['actions']).tolist()]))"
    )
    actions, values = map(np.array, json.loads(python("-c", code, folder).stdout))
    np.testing.assert_allclose(actions, 25 * first.act(plain["observations"], seed=0) + 50, atol=1e-2)
    assert other["actions"].min() <= actions.min() < actions.max() <= other["actions"].max()
    # Nothing terminates, so 40 more a step is worth 40 / (1 − 0.99).
    np.testing.assert_allclose(values, 8 * first.q(plain["observations"], plain["actions"]) + 4000, atol=2e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.act(np.zeros((4, 3))), r"shape \(4, 3\). This policy takes \[2\]"),
        (lambda p: p.act([[0, 1], [np.nan, 0]]), r"NaN or infinity at index \[1, 0\]"),
        (lambda p: p.act({"x": 1}), "not an array of numbers"),
        (lambda p: p.act([0, 0], seed=1, noise=[0]), "Pass one of them"),
        (lambda p: p.q(np.zeros((4, 2)), np.zeros((3, 1))), "same number of rows"),
        (lambda p: p.q([0, 0], [0], reduce="max"), "'mean' or None"),
    ],
)
def test_wrong_input_is_named(run_folder, call, message):
    with pytest.raises(UserError, match=message):
        call(load_policy(run_folder))


def test_a_missing_device_is_named(run_folder):
    with pytest.raises(UserError, match="cuda:63 is not available"):
        load_policy(run_folder, device="cuda:63")


def test_loading_leaves_the_global_generator_alone(run_folder):
    state = torch.get_rng_state()
    load_policy(run_folder)
    assert torch.equal(state, torch.get_rng_state())


def test_files_that_are_not_a_whole_policy_are_refused(run_folder, monkeypatch):
    file = Path(shutil.copy(run_folder / "policy.safetensors", "."))
    content = file.read_bytes()
    tensors, description = archive.read_archive(file)

    def refused(message):
        with pytest.raises(UserError, match=message):
            load_policy(file)

    file.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    refused("does not match its checksum")
    file.write_bytes(content[:-100])
    refused("not a whole safetensors file")
    torch.save(tensors, file.with_suffix(".pt"))
    file.with_suffix(".pt").replace(file)
    refused("not a whole safetensors file")
    safetensors.torch.save_file(tensors, file)
    refused("not written by fql_trainer")
    archive.write_archive(file, tensors, description | {"algo": {"name": "os.system"}})
    refused("known algorithms are")
    with monkeypatch.context() as patch:
        patch.setattr(archive, "_lowest_format", lambda description: 99)
        archive.write_archive(file, tensors, description)
    refused("format 99.*Upgrade")
    file.unlink()
    refused("does not exist")
