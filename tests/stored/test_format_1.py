"""Files that format 1 wrote. They are never written again: users hold files like them."""

import json
from pathlib import Path

import numpy as np
import pytest

import fql_trainer

FOLDER = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_checkpoint_acts_and_values_as_it_did(name):
    policy, expected = fql_trainer.load_policy(FOLDER / f"{name}.safetensors"), EXPECTED[name]
    observation, noise = [0.5, -1.0, 2.0], np.linspace(-1, 1.5, policy.noise_size)
    assert policy.act(observation, noise=noise, explore=True).item() == pytest.approx(expected["action"], abs=1e-5)
    if "q" in expected:
        assert policy.q(observation, [0.7]).item() == pytest.approx(expected["q"], abs=1e-4)
