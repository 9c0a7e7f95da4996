"""What every algorithm must do. A new file in configs/algo is tested by being there."""

import functools
import json
import random
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import fql_trainer
from fql_trainer.algorithms import ValueAlgorithm, with_agent_ids
from fql_trainer.algorithms.base.outputs import is_loss
from fql_trainer.cli.main import main
from fql_trainer.config.location import options
from fql_trainer.envs.simulator import RealSimulator
from fql_trainer.envs.spaces import read_spaces
from fql_trainer.evaluation.rollouts import evaluate
from fql_trainer.learner.objective import loss_tensors, network_of
from fql_trainer.policy.storage import with_weights
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.replay.windows import BatchSpec
from scripts.check_kills import broken, in_folder, outcome
from tests.helpers import (
    TINY,
    assert_same_state,
    job,
    learner,
    python,
    random_arrays,
    replay,
    run_state,
    simulator_for,
    spec_for,
    unaccelerated,
)

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")

ALGORITHMS = [f"algo={name}" for name in options("algo")]
TEAMS = [f"algo={name} mixer={mixer}" for name in ("dqn", "fql") for mixer in options("mixer") if mixer != "none"]
RECURRENT = "algo=dqn mixer=qmix model/critic=recurrent algo.sequence_length=3"
REGULARISED = "algo=sqam model/backbone=residual algo.ema=0.9 algo.weight_decay=0.1 algo.lr_warmup_steps=4"
VARIANTS = ["experiment=td3_bc", REGULARISED]
VARIANTS += [f"algo={name} model/critic=shared_trunk algo.td_steps=3" for name in ("fql", "iql", "ifql", "rebrac")]
CHUNKS = "algo=fql mixer=vdn algo.chunk=2"
VARIANTS += ["algo=dqn mixer=vdn algo.td_steps=3", RECURRENT, CHUNKS]
VARIANTS += [f"algo={name} algo.chunk=2" for name in options("algo") if name not in ("fql", "dqn")]
CONFIGS = [*ALGORITHMS, *TEAMS, *VARIANTS]
every_config = pytest.mark.parametrize("config", CONFIGS)
KINDS = [*ALGORITHMS, CHUNKS, RECURRENT, REGULARISED]
every_kind = pytest.mark.parametrize("config", KINDS)

TRAINS = {"loss_actor": {"actor"}, "loss_flow": {"flow"}, "loss_value": {"value"}}
TRAINS |= dict.fromkeys(["loss_qvalue", "loss_cql", "loss_penalty"], frozenset({"critic", "mixer"}))


@functools.cache
def agent_of(config):
    return job(*config.split()).agent


def loss_and_batch(config, rows):
    agent = agent_of(config)
    loss = agent.algorithm.loss(agent.networks(spec_for(agent), seed=0))
    shape = (rows, *agent.algorithm.sequence_shape(loss.networks))
    batch = replay(spec_for(agent)).read(
        torch.randint(400, shape), BatchSpec(agent.algorithm.window, agent.algorithm.chunk, next_action=True)
    )
    for name, noise in loss.noise.items():
        batch["noise", name] = noise.draw(batch[loss.tensor_keys.action])
    return loss, batch.clone()


@functools.cache
def sweep(config, *more):
    """Two jobs that differ in the seed and in every setting that may differ within a stack."""
    base = [*config.split(), "algo.lr=1e-3", "algo.max_grad_norm=1", *more]
    algorithm = job(*base).agent.algorithm
    if hasattr(algorithm, "flow_steps"):
        base.append("algo.flow_steps=2")
    if hasattr(algorithm, "target_every"):
        base.append("algo.target_every=5")
    changes = [f"algo.{name}={getattr(algorithm, name) / 2 or 0.1}" for name in algorithm.per_run_settings()]
    return job(*base), job(*base, "seed=1", *changes)


def losses_and_gradients(loss, batch):
    losses = loss(batch)
    total = sum(value for name, value in losses.items() if is_loss(name))
    return losses.to_dict(), torch.autograd.grad(total, list(loss.networks.parameters()))


def assert_needs_no_value_from_the_host(graph):
    """Tensors on the meta device have none to read, which is what a CUDA graph demands too."""
    inputs = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    for node in graph.graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", "meta")
    graph.recompile()
    assert graph(*(torch.empty(value.shape, dtype=value.dtype, device="meta") for value in inputs)) is None
    assert not graph.graph.find_nodes(op="get_attr")  # a constant would be copied from the host at each step


@every_config
def test_each_loss_trains_all_of_its_own_network_and_no_other(config):
    loss, batch = loss_and_batch(config, 16)
    weights = {name: value for name, value in loss_tensors(loss).items() if value.requires_grad}
    losses = loss(batch.select(*loss.in_keys, *loss.optional_keys, strict=False))
    assert set(losses.keys()) == set(loss.out_keys)
    for name in filter(is_loss, loss.out_keys):
        gradients = torch.autograd.grad(losses[name], list(weights.values()), allow_unused=True, retain_graph=True)
        reached = {key for key, gradient in zip(weights, gradients, strict=True) if gradient is not None}
        assert reached == {key for key in weights if network_of(key) in TRAINS[name]}
    phases = agent_of(config).algorithm.phases()
    assert sorted({name for phase in phases for name in phase.outputs}) == sorted(loss.out_keys)
    for phase in phases:
        trained = {network for name in filter(is_loss, phase.outputs) for network in TRAINS[name]}
        assert trained & {*loss.networks} == {*phase.networks} & {*loss.networks}


@every_config
def test_a_masked_row_is_no_row_and_a_weight_of_two_is_two_rows(config):
    loss, batch = loss_and_batch(config, 6)
    expected = losses_and_gradients(loss, batch[[0, 0, 1, 2, 3]])
    batch.batch_size = [6]
    batch["priority_weight"] = torch.tensor([2.0, 1, 1, 1, 1, 1])
    for value in batch.values(True, True):
        value[4:] = torch.nan if value.is_floating_point() else False
    batch["collector", "mask"] = torch.arange(6) < 4
    torch.testing.assert_close(losses_and_gradients(loss, batch), expected)


@every_config
def test_actions_stay_in_bounds_and_are_legal(config):
    agent = agent_of(config)
    spec = spec_for(agent)
    wild = {name: 30 * torch.randn_like(value) for name, value in agent.networks(spec, 0).state_dict().items()}
    policy = with_weights(agent, Preprocessor(spec), wild)
    rows = (200, *spec.team)
    observation, noise = 10 * torch.randn(*rows, spec.observation.size), 3 * torch.randn(*rows, policy.noise_size)
    mask = random_arrays(spec, 200).get("action_masks")
    for explore in (False, True):
        policy.reset()
        actions = policy.act(observation, noise=noise, explore=explore, mask=mask)
        if spec.action.discrete:
            assert np.take_along_axis(mask, actions[..., None], -1).all()
        else:
            assert (
                agent.algorithm.act(
                    policy.networks, with_agent_ids(observation) if spec.team else observation, noise, explore
                )
                .abs()
                .max()
                == 1
            )
        policy.reset()
        one = policy.act(observation[0], noise=noise[0], explore=explore, mask=None if mask is None else mask[0])
        np.testing.assert_allclose(one, actions[0], atol=1e-3)


@pytest.mark.slow
@every_config
def test_stacked_equals_alone_and_everything_learns_without_a_value_from_the_host(config, caplog):
    """The stack is vmapped, as on a GPU. One run alone is compiled for the CPU, and the other makes plain updates."""
    caplog.set_level("INFO")
    stack = learner(*sweep(config, "trainer.compile=false"))
    singles = [unaccelerated(sweep(config, "trainer.debug=true")[0]), learner(sweep(config)[1])]
    assert (singles[1].acceleration.compile, "no kernel" in caplog.text) == (True, False)
    start = run_state(stack, 0)
    stack.advance(12)
    for run, (alone, metrics) in enumerate(zip(singles, stack.metrics(), strict=True)):
        alone.advance(12)
        assert_same_state(run_state(stack, run), run_state(alone, 0))
        assert metrics == pytest.approx(alone.metrics()[0], abs=1e-4)
    trained = set().union(*TRAINS.values())
    networks = {name: value for name, value in run_state(stack, 0).items() if network_of(name) in trained}
    assert [name for name, value in networks.items() if torch.equal(value, start[name])] == []
    if "count" in sweep(config)[0].settings.model.networks.get(
        "critic", {}
    ):  # every critic, also where they share a trunk
        assert (networks["critic.mlp.head.weight"] != start["critic.mlp.head.weight"]).flatten(1).any(1).all()
    for graph in singles[1].graphs.values():
        assert_needs_no_value_from_the_host(graph)


@pytest.mark.gpu
@pytest.mark.usefixtures("without_tf32")
@every_kind
def test_captured_equals_eager(config):
    eager, captured = (
        learner(
            *sweep(config, "trainer.precision=float32", f"trainer.compile={on}", f"trainer.cuda_graph={on}"),
            device="cuda",
        )
        for on in (False, True)
    )
    assert (captured.acceleration.compile, captured.acceleration.cuda_graph) == (True, True)
    eager.advance(105)
    captured.advance(105)
    assert_same_state(captured.state, eager.state, atol=1e-4)


@pytest.mark.slow
def test_it_goes_online_and_its_saved_policy_acts_the_same_in_a_new_process():
    """One test for all configs, since starting a process takes longer than training these."""
    runs = {}
    for number, config in enumerate(CONFIGS):
        simulator = simulator_for(agent_of(config))
        content = random_arrays(read_spaces(simulator).spec, 60)
        np.savez(f"{number}.npz", **content | {"actions": abs(content["actions"])})
        env = [f"env.id={simulator.id}", f"env.max_episode_steps={simulator.max_episode_steps}"]
        env += [f"+env.kwargs.{name}={value}" for name, value in simulator.kwargs.items()]
        runs[config] = fql_trainer.train(
            [
                *TINY,
                *env,
                f"dataset.path={number}.npz",
                "trainer.steps=3",
                "trainer.online_steps=103" if config in KINDS else "seed=0",
                *config.split(),
            ]
        )
    code = (
        "import json, sys, numpy, fql_trainer, fql_trainer.cli.main as cli\n"
        "for number, run in enumerate(sys.argv[1:]):\n"
        "    cli.main(['evaluate', run, '--json'])\n"
        "    print(fql_trainer.load_policy(run).act(numpy.load(f'{number}.npz')['observations'], seed=0).tolist())"
    )
    lines = [json.loads(line) for line in python("-c", code, *(run.path for run in runs.values())).stdout.splitlines()]
    for number, (config, evaluation, actions) in enumerate(zip(runs, lines[::2], lines[1::2], strict=True)):
        policy, observations = fql_trainer.load_policy(runs[config].path), np.load(f"{number}.npz")["observations"]
        assert evaluation == runs[config].summary["eval"], config  # which the weights in memory gave
        assert policy.act(observations, seed=0).tolist() == actions, config
        if isinstance(policy.agent.algorithm, ValueAlgorithm):
            actions = np.stack([actions] * policy.chunk, -2) if policy.chunk > 1 else actions
            assert policy.q(observations, actions).shape == (60,), config
        else:
            for call in (policy.q, policy.action_gradient):
                with pytest.raises(fql_trainer.UserError, match=r"has no critic.*algo=fql"):
                    call(observations, actions)


@pytest.mark.slow
@every_kind
def test_a_killed_run_ends_as_an_unbroken_one_and_its_exports_act_as_it_does(config):
    """Two things in one test, to train once."""
    np.savez("data.npz", **(content := random_arrays(spec_for(agent_of(config)), 60)))
    schedule = ["trainer.steps=45", "trainer.log_every=3", "checkpoint.every=3", "algo.lr_schedule=cosine"]
    command = [*TINY, *config.split(), "dataset.path=data.npz", *schedule]
    command += ["algo.flow_steps=2"] * hasattr(agent_of(config).algorithm, "flow_steps")
    assert main(in_folder(command, Path("whole"))) == 0
    assert broken(command, Path("broken"), lines=15, kills=1, rng=random.Random(config)) == 1
    assert outcome(Path("broken")) == outcome(Path("whole"))

    assert main(["export", "whole", "--out", "policy.onnx"]) == main(["export", "whole", "--out", "policy.pt2"]) == 0
    policy, session = fql_trainer.load_policy("whole"), onnxruntime.InferenceSession("policy.onnx")
    program, names = torch.export.load("policy.pt2").module(), [given.name for given in session.get_inputs()]
    assert ("noise" in names, "mask" in names) == ("flow" in policy.networks, policy.spec.action.discrete)
    for count in (1, 7):
        policy.reset()
        rows = (count, *policy.spec.team)
        given = {"hidden": np.zeros((*rows, policy.hidden_size), np.float32)}
        for part in (slice(count), slice(-count, None)):
            given["observation"] = content["observations"][part].astype(np.float32)
            given["noise"] = torch.randn(*rows, policy.noise_size).numpy()
            given["mask"] = content["action_masks"][part] if policy.spec.action.discrete else None
            steps = [
                policy.act(given["observation"], noise=given["noise"], mask=given["mask"]) for _ in range(policy.chunk)
            ]
            expected = np.stack(steps, -2) if policy.chunk > 1 else steps[0]
            in_torch = program(*(torch.from_numpy(given[name]) for name in names))
            action, *hidden = session.run(None, {name: given[name] for name in names})
            np.testing.assert_allclose(action, expected, rtol=0, atol=1e-5)
            np.testing.assert_allclose(in_torch[0] if hidden else in_torch, expected, rtol=0, atol=1e-5)
            given["hidden"] = hidden[0] if hidden else None


@pytest.mark.slow
@every_kind
def test_a_stack_is_evaluated_as_its_runs_are_alone(config):
    agent = agent_of(config)
    simulator = simulator_for(agent)
    spec = read_spaces(simulator).spec
    policies = [with_weights(agent, Preprocessor(spec), agent.networks(spec, seed).state_dict()) for seed in (0, 1)]
    for policy in policies:
        policy.scaling.action_low.zero_()
    simulator = RealSimulator(simulator)
    together, alone = evaluate(policies, [0, 1], simulator, 2)[1], evaluate(policies[1:], [1], simulator, 2)[0]
    assert together.return_mean == pytest.approx(alone.return_mean, abs=1e-3)
