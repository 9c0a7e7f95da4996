"""A policy's episodes in the learned simulator, beside the logged ones that began in the same way."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from fql_trainer.data.missing import longest_run
from fql_trainer.envs.rollout import Act, play
from fql_trainer.ope.changes import usages
from fql_trainer.ope.learned.columns import Steps
from fql_trainer.ope.learned.findings import Backtest, Check
from fql_trainer.ope.learned.model import MEMBERS, Model
from fql_trainer.ope.learned.simulator import LearnedEnvs
from fql_trainer.ope.learned.stretches import Stretches
from fql_trainer.policy.acting import with_last_action
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.session import Session, seeded_noise
from fql_trainer.policy.supervisor import is_fallback

#: Each member plays this many stretches. Short ones are cheap, so more are played until they have that many steps.
EPISODES, MOST_EPISODES, STEPS = 50, 500, 10_000
#: An unfamiliar step is counted as earning no more than this quantile of the logged rewards.
POOR = 0.05
#: Beside whole stretches, logged actions are replayed in pieces of these lengths.
PIECES = (100, 10)
#: How far their return may miss the logged one, in standard deviations of the logged rewards for each step.
TOLERANCE = 0.1
#: The share of the variance that one step's prediction may leave, on average over the predicted quantities.
MOST_ERROR = 0.8
FEWEST_HELD_OUT = 100
#: How much of one stretch is kept for a report.
SHOWN_STEPS, SHOWN_COLUMNS = 200, 6


def played_stretches(model: Model) -> Stretches:
    """They are spread evenly over the logged returns, so that their mean is close to the whole log's."""
    every, dataset = model.stretches, model.dataset
    count = min(len(every), int(np.clip(STEPS // every.horizon.max(), EPISODES, MOST_EPISODES)))
    by_return = every.sums(dataset.rows.rewards[dataset.index]).argsort()
    return every[by_return[((np.arange(count) + 0.5) * len(every) / count).astype(int)]]


def logged_backtest(model: Model) -> Backtest:
    """What the log itself did. Its limits count in all of it."""
    stretches, columns, dataset = played_stretches(model), model.columns, model.dataset
    steps = Steps(*(values[stretches.numbers()] for values in columns.logged))
    returns = stretches.sums(dataset.rows.rewards[dataset.index])[None]
    unfamiliar = model.preprocessor.unfamiliar(*map(torch.from_numpy, steps[:2])).numpy()
    return Backtest(
        returns=returns,
        cautious=returns,
        unfamiliar=float(unfamiliar.mean()),
        excursion=longest_run(unfamiliar),
        steps=float(stretches.length.mean()),
        actions=_by_column(model, columns.logged.action[_shown(model)]),
        broken={limit: float(broken.mean()) for limit, broken in columns.broken(columns.logged).items()},
        columns={name: float(values.mean()) for name, values in columns.reward_columns(steps).items()},
    )


def backtest(model: Model, policy: Policy, fallback: Policy | None = None) -> Backtest:
    """Every policy meets the same noise. With a `fallback`, its supervisor hands some steps to that."""
    stretches, columns = played_stretches(model), model.columns
    envs, count = LearnedEnvs(model, stretches), len(stretches)
    poor = np.quantile(model.dataset.rows.rewards[model.dataset.index], POOR)
    poor = min(poor, 0) if model.dataset.terminations else poor  # the episode might have ended there
    sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(MEMBERS * count))
    in_a_row, excursion = np.zeros(MEMBERS * count, int), 0
    session, actions, running = Session([policy], seeded_noise(0)), [], []
    for step in play(envs, _supervised(session, fallback) if fallback else session, range(MEMBERS * count)):
        actions.append(envs.newest.steps.action)
        running.append(step.running)
        newest, reward = envs.newest, step.outcome.reward
        in_a_row = (in_a_row + 1) * (newest.unfamiliar & step.running)
        excursion = max(excursion, int(in_a_row.max()))
        figures = {"steps": np.ones(1), "return": reward, "unfamiliar": newest.unfamiliar}
        figures["handed_over"] = is_fallback(session.reasons).cpu().numpy() if fallback else np.zeros(1)
        figures["cautious"] = np.where(newest.unfamiliar, np.minimum(reward, poor), reward)
        groups = {"": figures, "broken": columns.broken(newest.steps), "columns": columns.reward_columns(newest.steps)}
        for group, values in groups.items():
            for name, value in values.items():
                sums[group, name] += np.where(step.running, value, 0)

    def shares(group: str) -> dict[str, float]:
        return {
            name: float(total.sum() / sums["", "steps"].sum()) for (kind, name), total in sums.items() if kind == group
        }

    def by_member(name: str) -> np.ndarray:
        turns = (np.arange(MEMBERS)[:, None] - np.arange(count)) % MEMBERS
        return np.take_along_axis(sums["", name].reshape(MEMBERS, count), turns, 0)

    played, act = np.stack(running, 1), Session([policy], seeded_noise(0))
    follows = (played & (np.arange(len(running)) > 0))[played]
    proposed = np.concatenate([act(columns.logged.observation[[number]], None) for number in _shown(model)])
    return Backtest(
        returns=by_member("return"),
        cautious=by_member("cautious"),
        unfamiliar=shares("")["unfamiliar"],
        steps=float(sums["", "steps"].mean()),
        broken=shares("broken"),
        columns=shares("columns"),
        actions=_by_column(model, proposed),
        excursion=excursion,
        usages=usages(model.dataset.spec, np.stack(actions, 1)[played], follows),
        handed_over=shares("")["handed_over"],
    )


def _supervised(session: Session, fallback: Policy) -> Act:
    other = Session([fallback], seeded_noise(1))

    def act(observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        action = session(observation, mask, other(observation, mask).reshape(len(observation), -1))
        taken = torch.tensor(action, dtype=torch.float32, device=fallback.device).reshape(len(action), -1)
        other.state = with_last_action(other.state, taken)
        return action

    return act


def _shown(model: Model) -> np.ndarray:
    return model.held_out[model.held_out.length.argmax(0, keepdims=True)].numbers()[:SHOWN_STEPS]


def _by_column(model: Model, actions: np.ndarray) -> dict[str, list[float]]:
    columns = np.nan_to_num(actions).reshape(len(actions), -1).T[:SHOWN_COLUMNS].astype(float)
    return dict(zip(model.dataset.spec.action.columns, columns.tolist(), strict=False))


def check(model: Model) -> Check:
    ensemble, rewards = model.ensemble("judge"), model.dataset.rows.rewards[model.dataset.index]
    errors = {
        name: float(error)
        for name, error in zip(model.columns.names, model.errors(ensemble), strict=True)
        if np.isfinite(error)
    }
    held_out = model.held_out[: len(played_stretches(model))]
    logged, longest = float(rewards[held_out.numbers()].mean()), int(held_out.length.max())
    fault, optimism = None, 0.0
    # An unstable system, such as a runner, falls over under replayed actions even in its true simulator.
    for piece in [longest, *(length for length in PIECES if length < longest)]:
        replayed = _replayed_reward(model, held_out.cut(piece))
        optimism = max(optimism, replayed - logged)
        if abs(replayed - logged) <= TOLERANCE * model.reward_unit:
            break
    else:
        fault = f"it predicts a mean reward of {replayed:.4g} for the logged actions, where the log has {logged:.4g}"
    history, steps = ensemble.preprocessor.spec.history.steps, int(held_out.length.sum())
    found = Check(errors, history, steps, logged, replayed, piece, fault, model.reward_unit, piece == longest, optimism)
    if steps < FEWEST_HELD_OUT:
        return replace(found, fault=f"fewer than {FEWEST_HELD_OUT} steps could be held out to check it")
    if found.mean_error > MOST_ERROR:
        return replace(
            found, fault=f"its predictions leave {found.mean_error:.0%} of the held-out variance unexplained"
        )
    return found


def _replayed_reward(model: Model, pieces: Stretches) -> float:
    """The mean reward for each logged step. What follows a termination that the log lacks earns nothing."""
    first, last = np.tile(pieces.first, MEMBERS), np.tile(pieces.first + pieces.length - 1, MEMBERS)
    numbers = (np.minimum(first + step, last) for step in range(int(pieces.length.max())))
    steps = play(
        LearnedEnvs(model, pieces), lambda *seen: model.columns.logged.action[next(numbers)], range(len(first))
    )
    return float(sum(step.outcome.reward[step.running].sum() for step in steps) / (MEMBERS * pieces.length.sum()))
