"""How the learned simulator answers a change of the logged actions. Someone who knows the plant can judge that."""

from collections.abc import Callable, Iterator

import numpy as np

from fql_trainer.data.choosing import action_names
from fql_trainer.data.names import without_its_unit
from fql_trainer.ope.changes import labels_of
from fql_trainer.ope.learned.columns import Steps
from fql_trainer.ope.learned.findings import Response
from fql_trainer.ope.learned.model import MEMBERS, Model
from fql_trainer.ope.learned.simulator import LearnedEnvs

#: The logged actions are replayed for this many steps, from this many points in the log.
STEPS, STARTS = 30, 100
#: The size of a step in an action, in its standard deviations.
SIZE = 0.5
#: An effect is named if all members agree on its sign, and it moves its column by this share of its deviation.
NOTICEABLE = 0.03
MOST_RESPONSES, MOST_COLUMNS, MOST_LABELS = 12, 4, 4

#: From a row of logged actions for each episode to those that are played.
Edit = Callable[[np.ndarray], np.ndarray]


def step_responses(model: Model) -> list[Response]:
    """To a step that lasts, in each action by itself. The other actions stay as they were logged."""
    logged = _shown_columns(model, model.columns.logged)
    scales = {name: float(values.std()) for name, values in logged.items() if np.ptp(values)}
    responses = []
    for subject, step, before, after in list(_steps(model))[:MOST_RESPONSES]:
        changed, unchanged = (
            [_shown_columns(model, steps) for steps in _replay(model, edit)] for edit in (after, before)
        )
        effects = {
            name: np.array([_by_member(new[name] - old[name]) for new, old in zip(changed, unchanged, strict=False)])
            for name in scales
        }
        strength = {name: np.abs(effect.mean(1)).max() / scales[name] for name, effect in effects.items()}
        judged = model.columns.judged_names()
        shown = sorted(effects, key=lambda name: (name not in judged, -strength[name]))[:MOST_COLUMNS]
        verbs = {name: verb for name in shown if (verb := _verb(effects[name], scales[name]))}
        clauses = [f"{verb} {without_its_unit(name)}" for name, verb in verbs.items()] or ["has no clear effect"]
        listed = " and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
        curves = {name: effects[name].mean(1).tolist() for name in shown}
        responses.append(Response(step, curves, f"In the model, {subject} {listed}."))
    return responses


def share_within_limits(model: Model, amplitudes: np.ndarray) -> float:
    """The largest of 1, 1/2, 1/4 and 1/8 of that dither with which no limit breaks more often than without it."""
    rng, (low, high) = np.random.default_rng(0), model.dataset.spec.action.bounds

    def breaks(share: float) -> np.ndarray:
        def dithered(actions: np.ndarray) -> np.ndarray:
            moved = actions + share * amplitudes * rng.uniform(-1, 1, actions.shape)
            return np.where((moved >= low) & (moved <= high), moved, actions)

        return np.sum([np.sum([*model.columns.broken(steps).values()], 1) for steps in _replay(model, dithered)], 0)

    if not (amplitudes.any() and model.columns.broken(model.columns.logged)):
        return 1.0
    usual = breaks(0)
    return next((share for share in (1, 1 / 2, 1 / 4) if (breaks(share) <= 1.1 * usual).all()), 1 / 8)


def _steps(model: Model) -> Iterator[tuple[str, str, Edit, Edit]]:
    """For each: its words in a sentence and in a title, and the actions without it and with it."""
    spec, logged = model.dataset.spec, model.columns.logged.action
    for at, full_name in enumerate(action_names(spec.action, spec.joints)):
        name, values = without_its_unit(full_name), logged[:, at]
        if labels := labels_of(spec.action, at):
            first, *others = labels
            for value in others[: MOST_LABELS - 1]:
                words = f"{name} {labels[value]} in place of {labels[first]}"
                yield words, words, _moved(at, 0, first, first), _moved(at, 0, value, value)
        elif np.ptp(values):
            size = max(
                SIZE * values.std(), np.diff(spec.action.levels[at].values).min() if at in spec.action.levels else 0
            )
            low, high = values.min(), values.max()
            yield f"more {name}", f"{full_name} +{size:.2g}", _moved(at, 0, low, high), _moved(at, size, low, high)


def _moved(at: int, by: float, low: float, high: float) -> Edit:
    def edit(actions: np.ndarray) -> np.ndarray:
        actions[:, at] = np.clip(actions[:, at] + by, low, high)
        return actions

    return edit


def _replay(model: Model, edit: Edit) -> Iterator[Steps]:
    """The episodes' newest steps, time after time. Every replay meets the same noise, and lasts as long."""
    pieces = model.stretches.cut(STEPS)
    length = int(np.median(pieces.length))
    pieces = pieces[pieces.length >= length]
    pieces = pieces[:: max(1, len(pieces) // STARTS)][:STARTS]
    envs, first = LearnedEnvs(model, pieces), np.tile(pieces.first, MEMBERS)
    envs.reset(range(len(first)))
    for step in range(length):
        envs.step(edit(model.columns.logged.action[first + step]), np.ones(len(first), bool))
        yield envs.newest.steps


def _by_member(differences: np.ndarray) -> np.ndarray:
    """The mean for each member, of episodes that are numbered as `LearnedEnvs` does."""
    count = len(differences) // MEMBERS
    members = (np.arange(len(differences)) % count + np.arange(len(differences)) // count) % MEMBERS
    return np.bincount(members, differences) / count


def _shown_columns(model: Model, steps: Steps) -> dict[str, np.ndarray]:
    """The numbers that the model predicts. If there are none, the reward stands in for them."""
    columns, encoded = model.columns, model.dataset.spec.observation.encoded
    predicted = zip(columns.names, columns.predicted, strict=False)
    numbers = {name: steps.next_observation[:, at] for name, at in predicted if at not in encoded}
    return numbers or {"the reward": columns.rewards(steps)}


def _verb(effect: np.ndarray, scale: float) -> str | None:
    """For an effect of the shape [steps, members].

    >>> _verb(np.array([[1.0, 2.0], [-1.0, 1.0], [-3.0, -2.0]]), 1.0)
    'first raises and then lowers'
    """
    mean = effect.mean(1)
    is_clear = (np.ptp(np.sign(effect), axis=1) == 0) & (np.abs(mean) > max(NOTICEABLE * scale, np.abs(mean).max() / 5))
    verbs = ["raises" if value > 0 else "lowers" for value in mean[is_clear]]
    if not verbs:
        return None
    return verbs[0] if verbs[0] == verbs[-1] else f"first {verbs[0]} and then {verbs[-1]}"
