"""Ordering the policies of some runs by what the estimators say of them, with no real simulator."""

import logging
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from fql_trainer.data.dataset import Dataset
from fql_trainer.ope.changes import Change, changes_of
from fql_trainer.ope.dither import DitherTest, dither_tests
from fql_trainer.ope.dither_plan import dither_amplitudes
from fql_trainer.ope.fitted_q.estimates import Estimate, default_steps, estimate_values, why_not_trusted
from fql_trainer.ope.learned.backtest import backtest, check, logged_backtest
from fql_trainer.ope.learned.findings import Backtest, Check, Response
from fql_trainer.ope.learned.model import Model, why_not_learnable
from fql_trainer.ope.learned.responses import share_within_limits, step_responses
from fql_trainer.specs import History
from fql_trainer.support.device import pick_device
from fql_trainer.support.progress import progress_bar
from fql_trainer.training.console import fit_progress
from fql_trainer.tuning.memo import Memo
from fql_trainer.tuning.subjects import Subjects
from fql_trainer.tuning.verdict import Judgement, judge, with_its_supervisor

log = logging.getLogger(__name__)

FITS = 4


@dataclass(frozen=True)
class Simulation:
    """What the learned simulator says."""

    check: Check
    logged: Backtest
    backtests: dict[Path, Backtest]
    judgements: dict[Path, Judgement]
    #: For the runs that beat their error alone, the same with their supervisor.
    supervised: dict[Path, Backtest] = field(default_factory=dict)
    responses: Sequence[Response] = ()
    #: The share of the usual dither that keeps the limits.
    dither_scale: float = 1.0


@dataclass(frozen=True)
class Ranking:
    #: Fitted Q evaluation's estimates: of the logged behaviour, and of the runs, with the most trusted run first.
    data: Estimate
    runs: dict[Path, Estimate]
    settings: dict[Path, str]
    discount: float
    fits: int
    discrete: bool
    #: None if no simulator can be learned.
    simulation: Simulation | None
    #: Why each estimator is left out, if it is.
    model_fault: str | None
    estimate_fault: str | None
    #: By action column, the labels of its values.
    labels: dict[str, list[str]]
    #: As a `Task` has it.
    unconfounded: str | None = None
    dither: Sequence[DitherTest] = ()
    changes: Mapping[Path, Sequence[Change]] = field(default_factory=dict)

    def uncovered(self, run: Path) -> list[str]:
        """The actions that the run changes, and that have not passed the test of a dither."""
        passed = {test.action for test in self.dither if test.outcome == "passed"}
        return [change.action for change in self.changes[run] if change.differs and change.action not in passed]


def rank_subjects(
    subjects: Subjects,
    discount: float | None = None,
    steps: int | None = None,
    fits: int | None = None,
    memo: Path | None = None,
) -> Ranking:
    """Finished fits are kept in the folder `memo`, if one is given, and are not made again."""
    dataset, device = subjects.dataset, pick_device(subjects.settings.device)
    discount, fits = subjects.discount if discount is None else discount, fits or FITS
    data, estimates = _estimates(
        subjects, device, discount, steps or default_steps(discount), fits, Memo(memo) if memo else {}
    )
    estimate_fault = why_not_trusted(data, dataset, discount)
    order = sorted(estimates, key=lambda run: -estimates[run].estimate)
    simulation, model_fault = None, why_not_learnable(dataset)
    if not model_fault:
        simulation = _simulate(subjects, device, steps, data, estimates, trusted=not estimate_fault)
        if not (model_fault := simulation.check.fault):
            order.sort(key=lambda run: simulation.judgements[run].trust, reverse=True)
    in_control = (
        {run: played.usages for run, played in simulation.backtests.items()} if simulation and not model_fault else {}
    )
    changes = {
        run: changes_of(candidate.load().to(device), dataset, in_control.get(run, ()))
        for run, candidate in subjects.candidates.items()
    }
    return Ranking(
        data=data,
        runs={run: estimates[run] for run in order},
        settings=subjects.labels,
        discount=discount,
        fits=fits,
        discrete=dataset.spec.action.discrete,
        simulation=simulation,
        model_fault=model_fault,
        estimate_fault=estimate_fault,
        labels=_labels(dataset),
        unconfounded=subjects.unconfounded,
        dither=dither_tests(dataset, subjects.settings.dataset, _longest_history(subjects)),
        changes=changes,
    )


def _estimates(
    subjects: Subjects,
    device: torch.device,
    discount: float,
    steps: int,
    fits: int,
    known: MutableMapping[str, Estimate],
) -> tuple[Estimate, dict[Path, Estimate]]:
    dataset, candidates = subjects.dataset, list(subjects.candidates.values())
    data, *estimates = estimate_values(
        candidates,
        dataset,
        subjects.settings.dataset,
        device,
        discount=discount,
        steps=steps,
        fits=fits,
        known=known,
        reporter=fit_progress,
    )
    return data, dict(zip(subjects.candidates, estimates, strict=True))


def _simulate(
    subjects: Subjects,
    device: torch.device,
    steps: int | None,
    data: Estimate,
    estimates: dict[Path, Estimate],
    trusted: bool,
) -> Simulation:
    """`data` and `estimates` are fitted Q evaluation's, which is `trusted` if it has passed its own check."""
    settings, history = subjects.settings, History(_longest_history(subjects))
    model = Model(
        subjects.dataset, settings.dataset, device, steps, history, settings.env.max_episode_steps, fit_progress
    )
    checked, logged = check(model), logged_backtest(model)
    log.info(f"Playing {len(subjects.candidates)} policies in the learned simulator.")
    backtests = {
        run: backtest(model, candidate.load().to(device))
        for run, candidate in progress_bar(subjects.candidates.items(), unit="policy")
    }

    def judged(run: Path, played: Backtest) -> Judgement:
        return judge(played, logged, checked, (estimates[run], data) if trusted else None)

    judgements = {run: judged(run, played) for run, played in backtests.items()}
    if checked.fault:
        return Simulation(checked, logged, backtests, judgements)
    # The model has no incumbent, so the candidate that strays least from the log stands in for it.
    clone = min(estimates, key=lambda run: estimates[run].stray)
    supervised = {
        run: backtest(model, candidate.load().to(device), subjects.candidates[clone].load().to(device))
        for run, candidate in subjects.candidates.items()
        if judgements[run].beats_its_error and run != clone
    }
    judgements |= {run: with_its_supervisor(judgements[run], judged(run, played)) for run, played in supervised.items()}
    scale = share_within_limits(model, dither_amplitudes(subjects.dataset))
    return Simulation(checked, logged, backtests, judgements, supervised, step_responses(model), scale)


def _longest_history(subjects: Subjects) -> int:
    return max(candidate.history.steps for candidate in subjects.candidates.values())


def _labels(dataset: Dataset) -> dict[str, list[str]]:
    action = dataset.spec.action
    labels = {0: action.labels} | {at: list(part.labels) for at, part in action.levels.items()}
    return {action.columns[at]: words for at, words in labels.items() if words}
