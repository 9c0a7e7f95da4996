"""Whether a system has changed: the learned simulator's errors on a newer log, beside those on its held-out data."""

from dataclasses import dataclass

import numpy as np
import scipy.stats
import torch

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.names import without_its_unit
from fql_trainer.ope.learned.model import MOST_CHECKED, Model
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.windows import SINGLE_STEPS

#: Errors of neighbouring steps are alike, so the test ranks the means of blocks of this many steps.
BLOCK, FEWEST_BLOCKS = 50, 5
#: The chance of a false alarm, over all columns.
FALSE_ALARM = 0.01
#: A change matters if the errors grow by this factor, or their mean shifts by this share of their usual size.
LARGER, SHIFTED = 1.15, 0.25


@dataclass(frozen=True)
class Drift:
    #: None if it cannot be told.
    found: bool | None
    #: In a sentence or a few.
    finding: str
    #: By column, the root mean square error of one step on the newer log, as a multiple of that on the held-out data.
    ratios: dict[str, float]


def drift(model: Model, newer: Dataset) -> Drift:
    """`newer` has the columns and the labels of the model's data."""
    encoded, columns = model.dataset.spec.observation.encoded, model.columns
    numbers = [place for place, at in enumerate(columns.predicted) if at not in encoded]
    before = _errors(model, model.dataset, model.held_out.numbers()[:MOST_CHECKED])[:, numbers]
    now = _errors(model, newer, np.arange(len(newer))[-MOST_CHECKED:])[:, numbers]
    if not numbers:
        return Drift(None, "The learned simulator predicts no numbers that could be compared.", {})
    for source, errors in (("this log", now), ("the held-out tenth of the training data", before)):
        if len(errors) < BLOCK * FEWEST_BLOCKS:
            return Drift(None, f"That needs {BLOCK * FEWEST_BLOCKS} steps, and {source} has {len(errors)}.", {})
    level, findings, ratios = FALSE_ALARM / (2 * len(numbers)), [], {}
    for place, old, new in zip(numbers, before.T, now.T, strict=True):
        name, usual = columns.names[place], max(np.sqrt(np.square(old).mean()), 1e-12)
        ratios[name], shift = float(np.sqrt(np.square(new).mean()) / usual), new.mean() - old.mean()
        if abs(shift) > SHIFTED * usual and _chance(new, old, "two-sided") < level:
            side = "above" if shift > 0 else "below"
            findings.append(
                f"{without_its_unit(name)} ends a step {abs(shift):.2g} {side} the model's prediction on average, and "
                f"the model's errors in it are {ratios[name]:.2f} times their usual size."
            )
        elif ratios[name] > LARGER and _chance(np.abs(new), np.abs(old), "greater") < level:
            findings.append(
                f"The model's errors in {without_its_unit(name)} are {ratios[name]:.2f} times their usual size."
            )
    if findings:
        return Drift(True, " ".join(findings[:5]), ratios)
    largest = max(ratios, key=ratios.__getitem__)
    finding = (
        f"The model's errors are not clearly above those on its held-out data. They are largest in "
        f"{without_its_unit(largest)}, at {ratios[largest]:.2f} times their usual size."
    )
    return Drift(False, finding, ratios)


def _errors(model: Model, dataset: Dataset, numbers: np.ndarray) -> np.ndarray:
    """For each of those transitions that has a next observation, how far that lies above the prediction."""
    rows = dataset.index[numbers]
    numbers = numbers[(dataset.has_next_row | dataset.rows.stores_next)[rows]]
    if not len(numbers):
        return np.zeros((0, len(model.columns.predicted)))
    ensemble, steps = model.ensemble("judge"), dataset[numbers]
    replay = Replay(dataset, model.preprocessor, torch.device("cpu"))
    batch = replay.read_raw(torch.from_numpy(numbers), SINGLE_STEPS, ensemble.preprocessor.spec.history)
    prediction = ensemble(batch["observation"], batch["action"][:, 0])
    no_noise = torch.zeros(len(numbers), model.targets.noise_size)
    predicted = model.targets.sample(prediction, torch.from_numpy(steps.observations), no_noise)[0].mean(0)
    return np.asarray(steps.next_observations[:, model.columns.predicted] - predicted.numpy(), float)


def _chance(new: np.ndarray, old: np.ndarray, alternative: str) -> float:
    """That of so large a difference between two logs of one system."""
    blocks = (values[: len(values) // BLOCK * BLOCK].reshape(-1, BLOCK).mean(1) for values in (new, old))
    return float(scipy.stats.mannwhitneyu(*blocks, alternative=alternative).pvalue)
