"""Small inputs and ways to run the program, shared by the tests."""

import copy
import dataclasses
import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from fql_trainer.config.compose import compose
from fql_trainer.config.jobs import make_job
from fql_trainer.data.actions import read_actions
from fql_trainer.data.column import column
from fql_trainer.data.dataset import assemble
from fql_trainer.data.episodes.find import find_episodes
from fql_trainer.data.intake import to_rows
from fql_trainer.data.task import load_task
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.learner import acceleration, streams
from fql_trainer.learner.learner import Learner
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.replay.replay import Replay
from fql_trainer.specs import TaskSpec

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data files in ../shared/data are missing")

TINY = [
    "model.hidden=[16]",
    "trainer.batch_size=32",
    "trainer.steps=20",
    "eval.episodes=2",
    "logger=none",
    "device=cpu",
]
PENDULUM = ["env=gym", "env.id=Pendulum-v1", "env.max_episode_steps=20"]
OBSERVATION, ACTION = 3, 2


@functools.cache
def _config(*overrides):
    """Composing takes a quarter of a second, and most tests ask for the same few."""
    return compose([*TINY, *overrides])


def job(*overrides):
    return make_job(*copy.deepcopy(_config(*overrides)), Path.cwd())


def settings(*overrides):
    return job(*overrides).settings


def task(*overrides):
    chosen = settings(*overrides)
    return load_task(chosen.dataset, chosen.env)


def transitions(*rows, seed=0):
    generator = torch.Generator().manual_seed(seed)

    def normal(width):
        return torch.randn(*rows, width, generator=generator)

    terminated, truncated = normal(1) > 0.8, normal(1) > 0.5
    after = {"observation": normal(OBSERVATION), "reward": normal(1), "terminated": terminated}
    after |= {"done": terminated | truncated, "action": normal(ACTION).tanh()}
    return TensorDict(observation=normal(OBSERVATION), action=normal(ACTION).tanh(), next=after, batch_size=rows)


def noisy(loss, *rows):
    """`transitions`, with the noise that `loss` wants."""
    batch = transitions(*rows)
    for seed, (name, noise) in enumerate(loss.noise.items()):
        batch["noise", name] = noise.draw(batch["action"], torch.Generator().manual_seed(seed))
    return batch


def run_state(trained, run):
    return {name: value.to("cpu", copy=True) for name, value in trained.of_run(run).items()}


def last_batch(trained):
    feed = trained.feed
    return TensorDict(
        {key: feed.ahead[key][(trained.step - 1) % feed.steps_ahead, 0].clone() for key in feed.batch}, [32]
    )


def assert_same_state(first, second, atol=1e-5):
    torch.testing.assert_close(first, second, atol=atol, rtol=1e-4)


def spec_for(agent):
    """A task that the agent can train on. A team has three agents and a global state."""
    team = {"agents": 3, "state_size": 5} if agent.mixer else {}
    return TaskSpec.flat(OBSERVATION, 4 if agent.algorithm.discrete else ACTION, agent.algorithm.discrete, **team)


def simulator_for(agent):
    """A real simulator of the agent's kind."""
    if agent.mixer:
        kwargs = {"continuous_actions": not agent.algorithm.discrete}
        return SimulatorSpec(id="mpe/simple_spread-v4", kwargs=kwargs, max_episode_steps=5)
    return SimulatorSpec(id="CartPole-v1" if agent.algorithm.discrete else "Pendulum-v1", max_episode_steps=10)


def identity(dataset):
    """A preprocessor that leaves the dataset's numbers as they are."""
    spec = dataset.spec
    return Preprocessor(
        TaskSpec.flat(spec.observation.size, spec.action.size, spec.action.discrete, spec.agents, spec.state_size)
    )


def random_arrays(spec, rows=500):
    """Short episodes of any kind of task. Choices have masks, and each agent its own reward."""
    rng, lead = np.random.default_rng(0), (rows, *spec.team)
    content = {
        "observations": rng.normal(size=(*lead, spec.observation.size)),
        "actions": np.tanh(rng.normal(size=(*lead, spec.action.size))),
        "rewards": rng.normal(size=lead),
        "terminals": rng.random(rows) < 0.2,
        "timeouts": rng.random(rows) < 0.15,
    }
    if spec.action.discrete:
        content["action_masks"] = content["actions"] >= np.minimum(content["actions"].max(-1, keepdims=True), -0.3)
        content["actions"] = content["actions"].argmax(-1)
    return content | ({"states": rng.normal(size=(rows, spec.state_size))} if spec.state_size else {})


@functools.cache
def replay(spec, device="cpu"):
    rows = to_rows({name: column(name, array) for name, array in random_arrays(spec).items()}, settings().dataset)
    actions = read_actions("data", rows, settings().dataset, None)
    return Replay(
        assemble("data", rows, find_episodes(rows, settings().dataset), actions),
        Preprocessor(spec),
        torch.device(device),
    )


def unaccelerated(*jobs, device="cpu", starts=None):
    data = replay(spec_for(jobs[0].agent), device)
    return Learner([j.agent for j in jobs], [j.settings.seed for j in jobs], data, jobs[0].settings.trainer, starts)


def learner(*jobs, **options):
    made = unaccelerated(*jobs, **options)
    made.accelerate()
    return made


def as_on_a_gpu(patch):
    """Has the CPU train with a GPU's choices: the whole stack's graph, padded, and compiled by Inductor if at all."""

    def choose(settings, *others):
        chosen = acceleration.choose(settings, *others)
        return dataclasses.replace(chosen, tuned_products=True, streams=settings.streams is True)

    patch.setattr("fql_trainer.learner.learner.choose", choose)
    patch.setattr("fql_trainer.learner.program.Builder._for_the_cpu", lambda builder, compiled: False)
    patch.setattr(streams, "on_streams", lambda graph, subgraphs, device: streams.in_turn(graph, subgraphs))


def arrays(rows=60, length=20, observation=3, action=1, **changes):
    """Flat arrays in Pendulum's shapes. A change to None leaves that array out."""
    rng = np.random.default_rng(0)
    content = {
        "observations": rng.normal(size=(rows, observation)).astype(np.float32),
        "actions": rng.uniform(-2, 2, (rows, action)).astype(np.float32),
        "rewards": rng.normal(size=rows).astype(np.float32),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % length == length - 1,
    }
    return {name: value for name, value in (content | changes).items() if value is not None}


def save(path="data.npz", **changes):
    """Writes `arrays`, and returns the setting that names the file."""
    np.savez(path, **arrays(**changes))
    return f"dataset.path={path}"


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def metrics(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def program(*arguments, **options):
    return python("-m", "fql_trainer", *arguments, **options)
