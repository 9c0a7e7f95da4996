"""Whether logged actions vary by more than their situation explains. Only then can a critic compare actions.

What is left may be exploration, or the work of a cause that the log lacks. Nothing in the log tells those apart.
"""

import torch
from torch import Tensor

from fql_trainer.data.choosing import action_names
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.ope.quick_fit import examples, held_out_residuals
from fql_trainer.preprocessing.fitting import fit_preprocessor, fit_thumbnails, is_held_out
from fql_trainer.preprocessing.parts import ACTION, HAS_ACTION
from fql_trainer.specs import NO_JOINTS, History, Levels

#: A controller with an integrator or a hysteresis is predictable only from its own last actions.
HISTORY = History(steps=4, actions=True)
FEWEST_ROWS, MOST_ROWS, MOST_NUMBERS = 300, 20_000, 2**23
#: An action with less than this share of its variance left is taken to follow a fixed rule.
TOO_LITTLE = 0.05
#: The share of steps in which a held action changes, and how much of those changes must be left unexplained.
RARELY, UNFORESEEN = 0.2, 0.8
#: The usual change of a held action is at least this share of its standard deviation.
LARGE_STEP = 1 / 3
#: An action with fewer values is a switch or a choice, and not a rounded number.
FEWEST_ROUNDED_VALUES = 5


def unexplained_shares(dataset: Dataset, settings: DatasetSettings) -> dict[str, float]:
    """For each action column, the error of a small network on held-out rows, as a share of the column's variance.

    It is empty if there are too few rows.
    """
    plain = settings.for_a_fit()
    preprocessor = fit_preprocessor(dataset, plain, HISTORY, fit_thumbnails(dataset))
    spec = preprocessor.network_spec
    width = spec.agents * (spec.observation.size + spec.action.size)
    if (count := min(len(dataset), MOST_ROWS, MOST_NUMBERS // width)) < FEWEST_ROWS:
        return {}
    generator = torch.Generator().manual_seed(0)
    numbers = torch.randperm(len(dataset), generator=generator)[:count]
    history, logged = examples(dataset, preprocessor, numbers)
    inputs, actions = preprocessor.observation_in(history), preprocessor.action_vector(logged)
    if spec.team:
        inputs = torch.cat([inputs, torch.eye(spec.agents).expand(count, -1, -1)], -1)
    held_out = is_held_out(numbers, len(dataset))
    inputs, actions = (values.reshape(count, spec.agents, -1) for values in (inputs, actions))
    errors = held_out_residuals(inputs, actions, held_out, generator).square().mean(0)
    variances = actions.flatten(0, 1).var(0)
    # Step tests hold each random action for long. If its changes cannot be foreseen, only they are counted.
    before = preprocessor.action_vector(history[ACTION][..., -1, :]).clamp(-1, 1).reshape(actions.shape)[held_out]
    known = history[HAS_ACTION][..., -1, :].reshape(count, spec.agents, 1)[held_out]
    changes = ((actions[held_out] - before) * known).flatten(0, 1).square()
    held = ((changes > 1e-8).float().mean(0) < RARELY) & (errors > UNFORESEEN * changes.mean(0)) & changes.any(0)
    # A rounded signal also changes rarely, but by little. A test's steps are large.
    usual_change = torch.where(changes > 1e-8, changes, torch.nan).nanmedian(0).values.sqrt()
    resolution = _resolutions(actions.flatten(0, 1))
    held &= (usual_change > LARGE_STEP * variances.sqrt()) & (usual_change > 1.5 * resolution)
    variances = torch.where(held, changes.mean(0), variances)
    errors = torch.where(~held & (errors < (resolution / 2) ** 2), 0.0, errors)  # rounding alone causes as much

    action = dataset.spec.action
    sizes = {
        at: len(part.values) for at, part in action.levels.items() if isinstance(part, Levels) and not part.ordered
    }
    widths = [action.size] if action.discrete else [sizes.get(at, 1) for at in range(action.size)]
    columns = zip(action_names(action, NO_JOINTS), errors.split(widths), variances.split(widths), strict=True)
    return {
        name: min(1.0, float(error.sum() / variance.sum())) if variance.sum() > 1e-12 else 0.0
        for name, error, variance in columns
    }


def _resolutions(actions: Tensor) -> Tensor:
    """For each column, the smallest step between its values. It is 0 for a column that has only a few."""
    steps = [column.unique().diff() for column in actions.T]
    return torch.tensor([float(rises.min()) if len(rises) + 1 >= FEWEST_ROUNDED_VALUES else 0.0 for rises in steps])


def exploration_warnings(unexplained: dict[str, float]) -> list[str]:
    if not (fixed := [f"{name} ({share:.1%})" for name, share in unexplained.items() if share < TOO_LITTLE]):
        return []
    listed = ", ".join(fixed[:10]) + (f" and {len(fixed) - 10} more" if len(fixed) > 10 else "")
    return [
        f"The log has almost no exploration: the observation and its history leave under {TOO_LITTLE:.0%} of the "
        f"variance of {listed} unexplained. So the data cannot show what other actions would have done. Behaviour "
        "cloning can copy the controller, but a policy that claims to do better is guessing. To improve on it, log it "
        "with some noise added to its actions."
    ]
