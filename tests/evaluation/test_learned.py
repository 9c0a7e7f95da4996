import json
from pathlib import Path

import numpy as np
import pytest
import torch

from fql_trainer.cli.main import main
from fql_trainer.envs.rollout import play
from fql_trainer.ope import fits
from fql_trainer.ope.learned.backtest import check, logged_backtest
from fql_trainer.ope.learned.columns import Columns
from fql_trainer.ope.learned.model import MEMBERS, Model
from fql_trainer.ope.learned.simulator import LearnedEnvs, PracticeEnvs
from fql_trainer.ope.learned.stretches import Stretches
from fql_trainer.policy.archive import read_archive
from fql_trainer.specs import TaskSpec
from tests.helpers import TINY, assert_same_state, random_arrays, save, settings, summary, task
from tests.tuning import tank


def model_of(*keys, steps):
    return Model(task(*keys).dataset, settings(*keys).dataset, torch.device("cpu"), steps)


@pytest.fixture
def tank_log():
    (log := tank.log(2_000)).to_csv("tank.csv", index=False)
    return log


def always(value):
    return lambda observation, mask: np.full((len(observation), 1), value)


@pytest.mark.slow
def test_it_finds_the_hidden_state_replays_the_weather_and_predicts_other_actions(tank_log):
    model = model_of(*tank.KEYS, steps=1_000)
    checked = check(model)
    assert (checked.history, checked.fault, list(checked.errors)) == (6, None, ["Level", "Power"])
    assert max(checked.errors.values()) < 0.02
    steps = list(play(LearnedEnvs(model), always(0.3), range(MEMBERS)))
    first = model.stretches.first[0]
    rain = model.columns.logged.observation[first : first + len(steps), 1]
    assert [step.before.observation[0, 1] for step in steps] == rain.tolist()
    level = (0.5 * 0.3 / 0.7 + 0.2 * 0.3) / 0.3
    assert np.mean([step.outcome.observation[:, 0] for step in steps[15:]]) == pytest.approx(level, abs=0.1)


@pytest.mark.slow
def test_terminations_and_rare_rewards_are_learned_and_a_whole_state_needs_no_history():
    rng, rows, place = np.random.default_rng(0), [], 0.0
    while len(rows) < 2_000:
        step = rng.uniform(-0.1, 0.3)
        rows.append((place, step, place + step, ended := place + step > 1))
        place = 0.0 if ended else place + step
    before, actions, after, ended = np.array(rows).T[..., None]
    np.savez(
        "walk.npz", observations=before, actions=actions, next_observations=after, rewards=10 * ended, terminals=ended
    )
    model = model_of("dataset.path=walk.npz", steps=1_000)
    steps = list(play(LearnedEnvs(model), always(0.22), range(50)))
    assert check(model).history == 1
    assert np.mean(sum(step.running for step in steps)) == pytest.approx(5, abs=0.3)
    assert np.mean(sum(step.outcome.reward * step.running for step in steps)) == pytest.approx(10, abs=1.5)


@pytest.mark.slow
def test_a_model_that_has_learnt_nothing_fails_its_check_and_is_fitted_only_once(tank_log, monkeypatch):
    first = check(model_of(*tank.KEYS, steps=1))
    assert "unexplained" in first.fault
    with monkeypatch.context() as patch:
        patch.delattr(fits, "Learner")
        assert check(model_of(*tank.KEYS, steps=1)) == first
    (file,) = Path("minari").rglob("*-judge.safetensors")
    file.write_bytes(b"damaged")
    assert check(model_of(*tank.KEYS, steps=1)) == first


def test_the_played_stretches_have_the_mean_return_of_the_whole_log():
    returns = np.random.default_rng(0).normal(0, 1, 200)
    model = model_of(save(rows=40_200, length=201, rewards=returns.repeat(201), terminals=np.zeros(40_200)), steps=1)
    played = logged_backtest(model).returns
    assert (played.size, played.mean() / 200) == (50, pytest.approx(returns.mean(), abs=0.03))


@pytest.mark.parametrize(
    ("key", "noisy"),
    [
        ("dataset.limits=['Level>0']", False),
        ("dataset.limits=['Power<1']", True),
        ("dataset.reward='-10*(Power>0.5)'", True),
    ],
)
@pytest.mark.slow
def test_an_outcome_keeps_its_noise_where_a_limit_or_a_threshold_reads_it(tank_log, key, noisy):
    envs = LearnedEnvs(model := model_of(*tank.KEYS, key, steps=1))
    next(play(envs, always(0.5), [0, MEMBERS * len(model.stretches)]))  # one member and start, with other noise
    first, second = envs.newest.steps.outcomes[:, 1]
    assert (abs(first - second) > 1e-4) == noisy


@pytest.mark.parametrize(("rewards", "unit"), [(np.ones(100), 0.2), (100.0 * (np.arange(100) == 99), 2)])
def test_constant_and_sparse_rewards_get_a_unit_from_their_returns(rewards, unit):
    data = save(rows=400, length=100, rewards=np.tile(rewards, 4), terminals=np.arange(400) % 100 == 99)
    assert model_of(data, steps=1).reward_unit == pytest.approx(unit)


@pytest.mark.slow
def test_ending_costly_episodes_too_soon_counts_as_optimism():
    data = save(rows=6_000, length=300, rewards=np.full(6_000, -5.0), terminals=np.arange(6_000) % 300 == 299)
    assert check(model_of(data, steps=300)).optimism > 1


@pytest.mark.slow
def test_practice_has_other_members_and_pays_for_broken_limits(tank_log):
    model, kept = (model_of(*tank.KEYS, f"dataset.limits=['{limit}']", steps=1) for limit in ("Valve<0", "Valve<1"))
    judge, practice = (model.ensemble(role).network.mlp.head.weight for role in ("judge", "practice"))
    assert torch.cdist(judge.flatten(1), practice.flatten(1)).min() > 0.1
    rewards = [next(play(PracticeEnvs(own, penalty=2), always(0.5), [7])).outcome.reward for own in (model, kept)]
    assert rewards[1] - rewards[0] == pytest.approx(2 * model.dataset[:].rewards.std(), rel=1e-4)


def test_rewards_and_limits_are_read_from_observations_actions_and_outcomes(tank_log):
    keys = [*tank.KEYS, "dataset.limits=['Valve<0.5','Power<=1 and Rain<2']"]
    dataset = task(*keys).dataset
    columns = Columns(dataset, settings(*keys).dataset)
    assert columns.names == ["Level", "terminated", "Power"]
    np.testing.assert_allclose(columns.rewards(columns.logged), dataset[:].rewards, atol=1e-6)
    opened = columns.logged._replace(action=np.ones_like(columns.logged.action))
    assert [own.mean() for own in columns.broken(opened).values()] == [1, 0]


@pytest.mark.parametrize(("rows", "length", "count"), [(60, 20, 3), (60, 60, 1), (6_001, 6_001, 50), (4_004, 1_001, 4)])
def test_stretches_cover_the_log_once_and_some_are_held_out(rows, length, count):
    dataset = task(save(rows=rows, length=length)).dataset
    stretches = Stretches.of(dataset)
    assert (len(stretches), sorted(stretches.numbers())) == (count, list(range(len(dataset))))
    assert 0 < len(stretches.held_out().numbers()) < len(dataset) / 2


@pytest.mark.slow
def test_it_evaluates_and_fine_tunes_a_stack_as_it_does_one_run(tank_log, capsys):
    keys = [*TINY, *tank.KEYS, "env=learned", "env.kwargs.steps=5", "trainer.online_steps=110", "algo.flow_steps=2"]
    assert main(["-m", *keys, "seed=0,1", "hydra.sweep.dir=both"]) == main([*keys, "seed=1", "hydra.run.dir=one"]) == 0
    states = [read_archive(Path(run, "checkpoints/step_0000000130.safetensors"))[0] for run in ("both/1", "one")]
    assert_same_state(*states, atol=1e-3)
    assert len(states[0]["online.reward"]) == 110
    capsys.readouterr()
    assert main(["evaluate", "one", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["return_mean"] == pytest.approx(summary("one")["eval"]["return_mean"], rel=1e-4)
    assert "are estimates" in err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([*tank.KEYS, "dataset.columns.external=Power"], "dataset.columns.external names Power, which"),
        ([*tank.KEYS, "dataset.limits=['Levl>0']"], "dataset.limits names Levl, which it does not have. Did you mean"),
        ([*tank.KEYS, "dataset.limits=[Level]"], "a limit is a comparison"),
        ([*tank.KEYS, "dataset.limits=[Level>=0,Power<1]"], "\"dataset.limits=['Level>=0','Power<1']\""),
        (["dataset.path=team.npz", "mixer=vdn", "env=learned"], "it is a team's data"),
        (["env=learned", "trainer.steps=0", "trainer.online_steps=5"], "Add dataset.path=FILE"),
        ([*tank.KEYS, "env=learned", "env.kwargs.penalty=-1"], "env.kwargs.penalty cannot be -1"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tank_log, keys, message, capsys):
    np.savez("team.npz", **random_arrays(TaskSpec.flat(3, 2, agents=2), rows=80))
    assert main([*TINY, *keys]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().rglob("summary.json"))
