"""Drawing a trial's schedule, and saying how long the trial should take."""

import math
import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.ope.changes import DAY
from fql_trainer.ope.learned.stretches import LONGEST, Stretches
from fql_trainer.reports.evidence import read_evidence
from fql_trainer.reports.statistics import style_for
from fql_trainer.runs.choice import verdict_on
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.trial import StoredTrial
from fql_trainer.support.durations import as_time
from fql_trainer.tuning.trials.episodes import outcomes_of
from fql_trainer.tuning.trials.schedule import draw
from fql_trainer.tuning.trials.sequential import MOST_PAIRS, pairs_to_show, reach
from fql_trainer.tuning.trials.verdict import ERROR_RATE, FEWEST_PAIRS

#: A schedule has at least this many pairs, and this many times as many as should be needed.
FEWEST_PLANNED, SPARE = 100, 4
#: For a policy without an estimate, the plan says which gains trials of so many pairs can show.
EXAMPLES = (10, 50, 250)
#: A log without episodes is tried day by day, if a day has so many steps.
STEPS_OF_A_DAY = range(24, 2_000)


@dataclass(frozen=True)
class Baseline:
    """How the incumbent's episodes went in the log that the policy was trained on."""

    mean: float
    #: Of the difference between two episodes' returns.
    deviation: float
    steps: float
    #: Of an episode, if the log has times.
    seconds: float | None
    #: Where the episodes are too long for a trial, the steps of a block that stands in for one.
    block: int | None

    def duration(self, pairs: int) -> str:
        time = f" ({as_time(2 * pairs * self.seconds)} of operation)" if self.seconds else ""
        return f"{2 * pairs:,} episodes{time}"


def baseline_of(dataset: Dataset, settings: DatasetSettings) -> Baseline:
    episode, block, step = dataset.episode_of_each, None, dataset.spec.timing.usual_step if dataset.spec.timing else 0
    if np.bincount(episode).max() > LONGEST and len(dataset.returns) < 2 * FEWEST_PAIRS and not dataset.terminations:
        is_a_day = step > 0 and round(DAY / step) in STEPS_OF_A_DAY
        block = round(DAY / step) if is_a_day else round(int(Stretches.of(dataset).length.max()), -2)
        episode = np.arange(len(dataset)) // block
    outcomes = outcomes_of(dataset, settings, endless=True, episode=episode)
    steps = float(outcomes.steps.mean())
    seconds = steps * step or None
    return Baseline(float(outcomes.returns.mean()), math.sqrt(2) * float(outcomes.returns.std()), steps, seconds, block)


def estimated_gain(run: Path, baseline: Baseline) -> float | None:
    """For each episode, from `tune`'s evidence or else from the run's own evaluation."""
    evidence = read_evidence(run.parent) if verdict_on(run) else None
    if evidence and evidence.check and not evidence.check.fault and (logged := evidence.logged.simulated):
        own = next((entry.simulated for entry in evidence.candidates if entry.run == run.name), None)
        if own:  # the model's stretches may be shorter than an episode
            return (own.mean - logged.mean) * (baseline.steps / logged.steps if logged.steps else 1)
    evaluated = SavedRun(run).figure("return_mean")
    return None if evaluated is None else evaluated - baseline.mean


def planned(
    weights: str, earlier: StoredTrial | None, seed: int | None, pairs: int | None, block: int | None
) -> StoredTrial:
    """Without a `seed`, an `earlier` schedule is kept and at most extended, since a trial may be following it."""
    wanted = min(MOST_PAIRS, max(FEWEST_PLANNED, SPARE * (pairs or 0)))
    if earlier and earlier.seed is not None and seed in (None, earlier.seed):
        return earlier.model_copy(update={"arms": draw(max(wanted, len(earlier.arms) // 2), earlier.seed)})
    seed = secrets.randbits(32) if seed is None else seed
    trial = earlier or StoredTrial(weights=weights)
    return trial.model_copy(update={"arms": draw(wanted, seed), "seed": seed, "block": block})


def pairs_needed(gain: float | None, baseline: Baseline | None) -> int | None:
    if gain is None or baseline is None:
        return None
    return pairs_to_show(gain, baseline.deviation, ERROR_RATE, FEWEST_PAIRS)


def about_the_duration(gain: float | None, baseline: Baseline) -> str:
    style = style_for([baseline.mean, baseline.deviation])
    if gain is None or (pairs := pairs_needed(gain, baseline)) is None:
        known = "No gain has been estimated"
        if gain is not None:
            known = f"Its estimated gain of {gain:{style}} is too small to show"
        if gain is not None and gain < 0:
            known = f"Take care: it is estimated to lose {-gain:{style}} in each episode"
        examples = ", ".join(
            f"{reach(count, ERROR_RATE) * baseline.deviation:{style}} in {baseline.duration(count)}"
            for count in EXAMPLES
        )
        return f"{known}. A trial can show a gain in each episode's return of about {examples}."
    half = pairs_needed(gain / 2, baseline)
    if_half = f" Half that gain would take about {baseline.duration(half)}." if half and half > pairs else ""
    return f"A gain of {gain:{style}} in each episode should show after about {baseline.duration(pairs)}.{if_half}"
