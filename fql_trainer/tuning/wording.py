"""A ranking as text, as JSON, as a data frame, and as the evidence for a report."""

import dataclasses
import math
import os
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd

from fql_trainer.ope.fitted_q.doubly_robust import FEWEST_EFFECTIVE
from fql_trainer.ope.fitted_q.estimates import COVERAGE, Estimate
from fql_trainer.ope.learned.backtest import Backtest
from fql_trainer.reports.evidence import CandidateEvidence, Evidence, Simulated, doubly_robust_cells
from fql_trainer.reports.statistics import style_for
from fql_trainer.sweeps.table import aligned
from fql_trainer.tuning.ranking import Ranking

LOGGED = "The logged behaviour"


def as_json(ranking: Ranking) -> dict[str, Any]:
    simulation, data = ranking.simulation, ranking.data

    def simulated(run: Path | None) -> dict[str, Any] | None:
        backtest = _simulated(ranking, run)
        return {"return": backtest.mean, **backtest.model_dump(exclude={"mean", "actions"})} if backtest else None

    runs = [
        {"run": str(run), **dataclasses.asdict(estimate), "setting": ranking.settings[run], "model": simulated(run)}
        for run, estimate in ranking.runs.items()
    ]
    about: dict[str, Any] = {
        "data_low": data.low,
        "data_high": data.high,
        "discount": ranking.discount,
        "data_model": simulated(None),
    }
    about["unconfounded"] = ranking.unconfounded is not None
    about["dither"] = [*map(dataclasses.asdict, ranking.dither)]
    about["data_doubly_robust"] = dataclasses.asdict(data)["doubly_robust"]
    about["model_check"] = dataclasses.asdict(simulation.check) if simulation else None
    return {"data": data.estimate, "runs": runs, **about, "note": " ".join(notes(ranking))}


def as_frame(ranking: Ranking) -> pd.DataFrame:
    """The learned simulator's columns are empty where it has nothing to say."""

    def figures(run: Path | None, estimate: Estimate) -> dict[str, Any]:
        backtest = _simulated(ranking, run)
        judged = backtest if run and not ranking.model_fault else None
        simulated = (backtest.mean, backtest.low, backtest.high, backtest.unfamiliar) if backtest else [math.nan] * 4
        return {
            **dict(zip(("return", "return_low", "return_high", "unfamiliar"), simulated, strict=True)),
            "sure_gain": judged.sure_gain if judged else math.nan,
            "objection": judged.objection if judged else None,
            **{name: value for name, value in vars(estimate).items() if name != "doubly_robust"},
            **{
                f"doubly_robust_{name}": value
                for name, value in (dataclasses.asdict(estimate)["doubly_robust"] or {}).items()
            },
        }

    rows = [
        {"run": str(run), "setting": ranking.settings[run], **figures(run, estimate)}
        for run, estimate in ranking.runs.items()
    ]
    frame = pd.DataFrame(rows)
    frame.attrs |= {"logged": figures(None, ranking.data), "note": " ".join(notes(ranking))}
    return frame


def as_evidence(ranking: Ranking) -> Evidence:
    def candidate(run: Path | None, estimate: Estimate) -> CandidateEvidence:
        name, setting = (run.name, ranking.settings[run]) if run else (LOGGED, "")
        return CandidateEvidence(
            run=name,
            setting=setting,
            estimate=estimate.estimate,
            simulated=_simulated(ranking, run),
            doubly_robust=estimate.doubly_robust,
        )

    return Evidence(
        logged=candidate(None, ranking.data),
        candidates=[candidate(*entry) for entry in ranking.runs.items()],
        check=ranking.simulation.check if ranking.simulation else None,
        notes=notes(ranking),
        labels=ranking.labels,
        responses=list(ranking.simulation.responses) if ranking.simulation else [],
    )


def as_text(ranking: Ranking) -> str:
    style = style_for([estimate.estimate for estimate in (ranking.data, *ranking.runs.values())])
    rows = [
        {
            "Run": os.path.relpath(run) if run else LOGGED,
            "Setting": ranking.settings[run] if run else "",
            **_simulated_cells(ranking, run),
            "Estimate": f"{estimate.estimate:{style}}{'' if estimate.settled else ' *'}",
            "Interval": f"{estimate.low:{style}} to {estimate.high:{style}}",
            "Strays by": f"{estimate.stray:.0%}" if run else "",
            **doubly_robust_cells(estimate.doubly_robust, style),
        }
        for run, estimate in [*ranking.runs.items(), (None, ranking.data)]
    ]
    paragraphs = notes(ranking)
    if not all(estimate.settled for estimate in (ranking.data, *ranking.runs.values())):
        paragraphs.append("* This fit was too short, or still moving when it ended. Raise --steps.")
    judgements = ranking.simulation.judgements if ranking.simulation and not ranking.model_fault else {}
    objections = [
        f"{run.name} is ruled out: {judgement.objection}."
        for run, judgement in judgements.items()
        if judgement.objection
    ]
    return "\n\n".join(
        filter(
            None, [aligned(rows), "\n".join(objections), *(textwrap.fill(paragraph, 100) for paragraph in paragraphs)]
        )
    )


def notes(ranking: Ranking) -> list[str]:
    """A paragraph for each method, and one for what both assume."""
    stray = "share of choices that differ from the logged ones"
    if not ranking.discrete:
        stray = "root mean square distance from the logged actions, as a share of their range"
    fitted = (
        "A second method, fitted Q evaluation, estimates the return from the start of the logged episodes, "
        f"discounted by {ranking.discount:g}. Its {COVERAGE:.0%} interval comes from {ranking.fits} fits on "
        "resampled episodes, and does not cover the error of valuing actions that the data never tried. So the "
        f"further a policy strays (the {stray}), the less its estimate is worth."
    )
    if ranking.estimate_fault:
        fitted += f" It has no say in a verdict here, because {ranking.estimate_fault}."
    if ranking.data.doubly_robust:
        fitted += (
            " The doubly robust estimate corrects it by the logged propensities. With fewer than about "
            f"{FEWEST_EFFECTIVE} effective episodes it corrects little, and its interval is too narrow."
        )
    return [f"These are estimates, and not measurements. {_about_the_model(ranking)}", fitted, _assumption(ranking)]


def _assumption(ranking: Ranking) -> str:
    assumed = "Every figure for a policy assumes that whoever acted saw nothing that the log lacks."
    tests = " ".join(map(str, ranking.dither))
    if any(test.outcome == "failed" for test in ranking.dither):
        return f"{assumed} This log shows otherwise, so none of them can be trusted. {tests}"
    if tests:
        return f"{assumed} A dither can test that, but only for its own action. {tests}"
    if ranking.unconfounded:
        return f"{assumed} That is taken to hold, because {ranking.unconfounded}."
    return (
        f"{assumed} Only a dither can test that. If the log is confounded, both methods learn the wrong effect of "
        "an action, and may agree that a harmful policy is the best. See dataset.unconfounded."
    )


def _about_the_model(ranking: Ranking) -> str:
    if not (simulation := ranking.simulation):
        return f"No simulator can be learned from this data, because {ranking.model_fault}."
    check, logged = simulation.check, simulation.logged
    text = (
        "The model is a simulator that was learned from the data, and its returns are undiscounted. Its rollouts start "
        f"from {logged.returns.size:,} points in the log, and last {logged.steps:,.0f} steps on average. Sure gain is "
        "the gain over the log, less an allowance for that simulator's errors and for steps that are unlike the log's. "
    )
    if check.fault:
        return f"{text}This simulator has failed its own check, and has no say in the order: {check.fault}."
    return (
        f"{text}On held-out steps, the simulator leaves {check.mean_error:.1%} of the variance unexplained. As a "
        f"check, the logged actions were replayed in it for {check.piece:,} steps at a time. Their mean reward was "
        f"{check.replayed_reward:.4g}, against {check.logged_reward:.4g} in the log."
    )


def _simulated(ranking: Ranking, run: Path | None) -> Simulated | None:
    """For no run, the log's own figures."""
    if not (simulation := ranking.simulation):
        return None
    backtest: Backtest = simulation.backtests[run] if run else simulation.logged
    judged = simulation.judgements[run]._asdict() if run else {}
    judged = {name: value for name, value in judged.items() if name in Simulated.model_fields}
    if run and ranking.model_fault:
        judged |= {"objection": None, "leaves_the_data": True}
    returns = backtest.returns.mean(1)
    figures = {name: getattr(backtest, name) for name in ("unfamiliar", "steps", "broken", "columns", "actions")}
    return Simulated(mean=returns.mean(), low=returns.min(), high=returns.max(), **figures, **judged)


def _simulated_cells(ranking: Ranking, run: Path | None) -> dict[str, str]:
    if not (ranking.simulation and (figures := _simulated(ranking, run))):
        return {}
    style = style_for([backtest.returns.mean() for backtest in ranking.simulation.backtests.values()])
    return {
        "Return in the model": f"{figures.mean:{style}}",
        "Sure gain": f"{figures.sure_gain:+{style}}" if run and not ranking.model_fault else "",
        "Unfamiliar": f"{figures.unfamiliar:.1%}",
    }
