"""The verdict on a grid's runs, and why."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fql_trainer.reports.statistics import style_for
from fql_trainer.runs.choice import Decision, Verdict
from fql_trainer.runs.saved import SavedRun
from fql_trainer.tuning.ranking import Ranking, Simulation
from fql_trainer.tuning.verdict import SURE

SHORTLIST = 3
#: Fitted Q evaluation overrates a policy the more, the further it leaves the data. So where it stands alone, the
#: shortlist has those that stray least, among those with this share of the largest estimated gain.
SHARE_OF_THE_GAIN = 1 / 2

IF_UNCONFOUNDED = (
    "That holds only if whoever acted saw nothing that the log lacks. Otherwise the model has learned the wrong effect "
    "of an action, and this policy may do harm. Only a trial on the real system can tell."
)
HOW_TO_KNOW = (
    "If you know that every action was chosen from the observed columns and chance alone, set "
    "dataset.unconfounded=true. If the log has the noise that was added to actions, name it in dataset.columns.dither."
)
CONFOUNDED = (
    "The log is confounded: whoever acted knew something that it lacks. So a model learns the wrong effect of that "
    "action, and no estimate from this log can be trusted."
)
IF_STABLE = (
    "However, the learned simulator follows the log only for a few steps at a time, so it may not foresee a slow drift "
    "or a fall. The gain is too small to outweigh that, and only a trial on the real system can tell."
)


def by_simulator(
    runs: Sequence[SavedRun],
    tuned: Sequence[Path],
    logged: Sequence[float] | None,
    key: str,
    objection_to: Callable[[Path], str | None],
) -> Decision:
    """`tuned` are the runs that do not clone, by their value of the main `key`.

    `logged` are the data's returns, if the simulator's can be compared with them. `objection_to` checks the limits.
    """
    figures = {run.path: run.summary.eval for run in runs if run.summary and run.summary.eval}
    returns = {run: evaluation.return_mean for run, evaluation in figures.items() if evaluation.return_mean is not None}
    order, objections, kept = sorted(returns, key=returns.__getitem__, reverse=True), [], []
    for run in order:
        if objection := objection_to(run):
            objections.append(f"{run.name} is ruled out: {objection}.")
        else:
            kept.append(run)
        if len(kept) == SHORTLIST:
            break
    if not kept:
        return _choice("unproven", None, f"No candidate is shown to keep the limits. {objections[0]}", [])
    best, better = kept[0], False
    among = " among those that keep the limits" if best != order[0] else ""
    reason = f"{best.name} has the highest return in the simulator{among}, {returns[best]:,.1f}."
    if logged is None:
        reason += " That cannot be compared with the log, whose rewards or episodes are not the simulator's."
    else:
        evaluation, mean = figures[best], float(np.mean(logged))
        chance = math.hypot(
            (evaluation.return_std or 0) / math.sqrt(max(1, evaluation.episodes - 1)),
            np.std(logged) / math.sqrt(len(logged)),
        )
        better = (
            evaluation.episodes > 1 and returns[best] - mean > (SURE + 1) * chance
        )  # one more, for being the best of many
        reason += f" The log has {mean:,.1f}" + (
            ", which it beats by more than chance." if better else ", and it is not surely above that."
        )
    if best != order[0]:
        reason += f" {objections[0]}"
    elif best not in tuned:
        reason += f" No {key} did better than cloning."
    elif len(tuned) > 1 and best in (tuned[0], tuned[-1]):
        reason += f" It lies at the grid's edge, so a value beyond it may be better still: give {key}=A,B,C."
    return _choice("better", best, reason, kept) if better else _choice("unproven", None, reason, kept)


def by_estimates(ranking: Ranking, advice: Callable[[], str]) -> Decision:
    """`advice` says what would help, if nothing is shown."""
    if failed := [str(test) for test in ranking.dither if test.outcome == "failed"]:
        return _choice("unproven", None, " ".join([*failed[:SHORTLIST], CONFOUNDED]), [])
    if ranking.simulation is None or ranking.model_fault:
        cause = "has failed its own check" if ranking.simulation else "cannot be had"
        reason = (
            f"A learned simulator {cause} ({ranking.model_fault}), and fitted Q evaluation alone can favour "
            "a harmful policy. So nothing is shown to beat the logged behaviour."
        )
        return _choice("unproven", None, f"{reason} {advice()}", _least_straying(ranking))
    judgements = ranking.simulation.judgements
    hopeful = [run for run in ranking.runs if judgements[run].gain > 0 and not judgements[run].objection]
    if judgements[top := next(iter(ranking.runs))].beats_its_error:
        figures = _figures(ranking.simulation, top)
        known = ranking.unconfounded
        if ranking.dither and not ranking.uncovered(top):
            known = "every action that the policy changes has passed the test of its dither"
        if not known:
            return _choice("promising", top, f"{figures} {IF_UNCONFOUNDED} {_what_is_untested(ranking, top)}", hopeful)
        if not judgements[top].is_large_enough:
            return _choice("promising", top, f"{figures} {IF_STABLE}", hopeful)
        care = (
            f"This takes it that whoever acted saw nothing that the log lacks, because {known}. These "
            "are estimates, so try it with care, and use your existing controller at unfamiliar steps."
        )
        return _choice("better", top, f"{figures} {care}", hopeful)
    highest = max(judgements, key=lambda run: judgements[run].gain)
    if (judgement := judgements[highest]).gain <= 0:
        cause = "None even seems to in the learned simulator."
    else:
        doubt = judgement.objection or "that is within the error of the estimate"
        cause = f"In the model, {highest.name} gains {judgement.gain:,.4g}, but {doubt}."
    return _choice("unproven", None, f"No candidate is shown to beat the logged behaviour. {cause} {advice()}", hopeful)


def _what_is_untested(ranking: Ranking, run: Path) -> str:
    if not ranking.dither:
        return HOW_TO_KNOW
    tests, names = {test.action: test for test in ranking.dither}, ranking.uncovered(run)
    sentences = [str(tests[name]) for name in names if name in tests][:SHORTLIST]
    if without := [name for name in names if name not in tests]:
        sentences.append(f"The policy changes {', '.join(without[:10])}, for which the log has no dither to test.")
    return " ".join(sentences)


def _figures(simulation: Simulation, run: Path) -> str:
    backtest, logged = simulation.backtests[run], simulation.logged.returns.mean()
    style = style_for([logged, backtest.returns.mean()])
    limits = ", and it keeps the limits at least as well as the log" if backtest.broken else ""
    guarded = ""
    if supervised := simulation.supervised.get(run):
        guarded = (
            f"With its supervisor, which gives {supervised.handed_over:.1%} of the steps to the closest clone, it "
            f"returns {supervised.returns.mean():{style}}. "
        )
    return (
        f"In the learned simulator it returns {backtest.returns.mean():{style}}, where the log has {logged:{style}}. "
        f"{guarded}"
        f"After allowing for errors, its gain is still {simulation.judgements[run].sure_gain:{style}}. "
        f"In the model, {backtest.unfamiliar:.1%} of its steps are unfamiliar (unlike the log){limits}."
    )


def _least_straying(ranking: Ranking) -> list[Path]:
    gains = {
        run: estimate.estimate - ranking.data.estimate
        for run, estimate in ranking.runs.items()
        if estimate.surely_above(ranking.data)
    }
    large = [run for run, gain in gains.items() if gain >= SHARE_OF_THE_GAIN * max(gains.values())]
    return sorted(large, key=lambda run: ranking.runs[run].stray)


def _choice(verdict: Verdict, chosen: Path | None, reason: str, hopeful: Sequence[Path]) -> Decision:
    shortlist = [str(run) for run in dict.fromkeys([chosen, *hopeful]) if run][:SHORTLIST]
    return Decision(verdict=verdict, chosen=str(chosen) if chosen else None, reason=reason, shortlist=shortlist)
