"""What a policy does differently from the log, action by action."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fql_trainer.data.choosing import action_names
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.names import unit_in, without_its_unit
from fql_trainer.ope.learned.stretches import Stretches
from fql_trainer.ope.proposals import continues, proposals
from fql_trainer.policy.policy import Policy
from fql_trainer.specs import ActionSpec, TaskSpec

DAY = 86_400
#: A policy is shown about this many logged steps.
STEPS = 5_000
#: An action counts as unchanged if it lies within this share of its standard deviation of the logged one.
SAME = 0.05
#: An action that is 0 in this share of the steps is a dose, of which the sum says more than the mean.
MOSTLY_ZERO = 0.8
MOST_LABELS = 8


@dataclass(frozen=True)
class Usage:
    """How one number of an action is used."""

    mean: float
    low: float
    high: float
    #: The mean size of its change from one step to the next. For labels, it is the share of the steps that switch.
    move: float
    #: By label, its share of the steps.
    shares: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    action: str
    logged: Usage
    policy: Usage
    #: Whether the policy's action differs from the logged one in the same situation.
    differs: bool
    #: For a dose, the number of steps in a day.
    steps_in_a_day: float | None = None

    def __str__(self) -> str:
        old, new, name, unit = self.logged, self.policy, without_its_unit(self.action), unit_in(self.action)
        if old.shares:
            labels = sorted(old.shares, key=lambda label: -abs(old.shares[label] - new.shares[label]))[:MOST_LABELS]
            shares = ", ".join(f"{label} {old.shares[label]:.0%} → {new.shares[label]:.0%}" for label in sorted(labels))
            return f"{name}: {shares}. It switches in {old.move:.1%} → {new.move:.1%} of the steps."
        unit, style = f" {unit}" if unit else "", _style(max(old.high, new.high) - min(old.low, new.low))
        mean = f"mean {old.mean:{style}} → {new.mean:{style}}{unit}"
        if self.steps_in_a_day:
            before, after = (usage.mean * self.steps_in_a_day for usage in (old, new))
            daily = _style(max(abs(before), abs(after)))
            mean = f"{before:{daily}} → {after:{daily}}{unit} a day"
        return (
            f"{name}: {mean}, range {old.low:{style}} to {old.high:{style}} → {new.low:{style}} to {new.high:{style}}, "
            f"move per step {old.move:{style}} → {new.move:{style}}."
        )


def _style(size: float) -> str:
    """A number format that shows three digits of that size.

    >>> _style(12.0), _style(0.5)
    ('z,.1f', 'z,.3f')
    """
    return f"z,.{max(0, 2 - math.floor(math.log10(size))) if size > 0 else 2}f"


def labels_of(action: ActionSpec, at: int) -> dict[float, str]:
    """By value, for a choice, a switch or a label at that place. It is empty for a quantity."""
    if action.discrete:
        values = range(action.start, action.start + action.size)
        return dict(zip(values, action.labels or map(str, values), strict=True))
    if (levels := action.levels.get(at)) and (levels.labels or not levels.ordered):
        return dict(zip(levels.values, levels.labels or (f"{value:g}" for value in levels.values), strict=True))
    return {}


def usages(spec: TaskSpec, actions: np.ndarray, follows: np.ndarray) -> list[Usage]:
    """For each number of an action. `follows` says which rows are the step after the row before them."""
    found = []
    for at, values in enumerate(np.moveaxis(actions.astype(float), -1, 0)):
        moves, labels = np.abs(np.diff(values, axis=0))[follows[1:]], labels_of(spec.action, at)
        move = float((moves > 0 if labels else moves).mean()) if len(moves) else 0.0
        shares = {label: float((values == value).mean()) for value, label in labels.items()}
        found.append(Usage(float(values.mean()), float(values.min()), float(values.max()), move, shares))
    return found


def changes_of(policy: Policy, dataset: Dataset, in_control: Sequence[Usage] = ()) -> list[Change]:
    """At some of the logged steps. How the policy acts `in_control`, if known, stands beside the whole log."""
    stretches = Stretches.of(dataset)
    numbers = stretches[: int(np.searchsorted(stretches.length.cumsum(), STEPS)) + 1].numbers()
    found = changes_between(dataset, numbers, proposals(policy, dataset, numbers))
    if not in_control:
        return found
    logged = usages(dataset.spec, dataset.actions.values[dataset.index], continues(dataset, np.arange(len(dataset))))
    return [
        Change(change.action, old, new, change.differs, change.steps_in_a_day)
        for change, old, new in zip(found, logged, in_control, strict=True)
    ]


def changes_between(dataset: Dataset, numbers: np.ndarray, proposed: np.ndarray) -> list[Change]:
    """From the actions of those transitions to the `proposed` ones."""
    spec, logged, follows = dataset.spec, dataset[numbers].actions, continues(dataset, numbers)
    step, found = spec.timing.usual_step if spec.timing else 0, []
    both = zip(usages(spec, logged, follows), usages(spec, proposed, follows), strict=True)
    for at, (name, (old, new)) in enumerate(zip(action_names(spec.action, spec.joints), both, strict=True)):
        values, distance = logged[..., at], np.sqrt(np.square(proposed[..., at] - logged[..., at]).mean())
        is_a_dose = 0 < step < DAY and old.low == 0 and (values == 0).mean() >= MOSTLY_ZERO
        differs = distance > SAME * values.std() + 1e-6 * abs(old.mean)
        found.append(Change(name, old, new, bool(differs), DAY / step if is_a_dose else None))
    return found
