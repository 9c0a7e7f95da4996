"""Which of a grid's runs to keep, and why."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fql_trainer.reports.evidence import Choice
from fql_trainer.reports.statistics import style_for
from fql_trainer.runs.saved import SavedRun
from fql_trainer.tuning.ranking import Ranking, Simulation
from fql_trainer.tuning.verdict import SURE

SHORTLIST = 3
#: Fitted Q evaluation flatters a policy the more, the further it leaves the data. So where it stands alone, the
#: shortlist has those that stray least, among those with this share of the largest estimated gain.
SHARE_OF_THE_GAIN = 1 / 2


def by_simulator(runs: Sequence[SavedRun], tuned: Sequence[Path], logged: Sequence[float] | None, key: str) -> Choice:
    """`tuned` are the runs that do not clone, by their value of the main `key`.

    `logged` are the data's returns, if the simulator's can be compared with them.
    """
    figures = {run.path: run.summary.eval for run in runs if run.summary and run.summary.eval}
    returns = {run: own.return_mean for run, own in figures.items() if own.return_mean is not None}
    best, *others = sorted(returns, key=returns.__getitem__, reverse=True)
    reason, better = f"It has the highest return in the simulator, {returns[best]:,.1f}.", False
    if logged is None:
        reason += " That cannot be compared with the log, whose rewards, limits or episodes are not the simulator's."
    else:
        own, mean = figures[best], float(np.mean(logged))
        chance = math.hypot(
            (own.return_std or 0) / math.sqrt(max(1, own.episodes - 1)), np.std(logged) / math.sqrt(len(logged))
        )
        better = own.episodes > 1 and returns[best] - mean > (SURE + 1) * chance  # one more, for being the best of many
        reason += f" The log has {mean:,.1f}" + (
            ", which it beats by more than chance." if better else ", and it is not surely above that."
        )
    if best not in tuned:
        reason += f" No {key} did better than cloning."
    elif len(tuned) > 1 and best in (tuned[0], tuned[-1]):
        reason += f" It lies at the grid's edge, so a value beyond it may be better still: give {key}=A,B,C."
    return _choice(better, best, reason, others)


def by_estimates(ranking: Ranking, cloning: Sequence[Path], advice: Callable[[], str]) -> Choice:
    """At least one run is `cloning`. `advice` says what would help, if nothing is proven."""
    clones = [run for run in ranking.runs if run in cloning]
    if ranking.simulation is None or ranking.model_fault:
        cause = "has failed its own check" if ranking.simulation else "cannot be had"
        reason = (
            f"A learned simulator {cause} ({ranking.model_fault}), and fitted Q evaluation alone can favour "
            "a harmful policy. So nothing is shown to beat the logged behaviour, and a clone is the safest choice."
        )
        return _choice(False, clones[0], f"{reason} {advice()}", _least_straying(ranking))
    judgements = ranking.simulation.judgements
    top, hopeful = (
        next(iter(ranking.runs)),
        [run for run in ranking.runs if judgements[run].gain > 0 and not judgements[run].objection],
    )
    if judgements[top].better:
        care = "These are estimates, so try it with care, and use your existing controller at unfamiliar steps."
        return _choice(True, top, f"{_figures(ranking.simulation, top)} {care}", hopeful)
    highest = max(judgements, key=lambda run: judgements[run].gain)
    if (own := judgements[highest]).gain <= 0:
        cause = "None even seems to in the learned simulator."
    else:
        doubt = own.objection or "that is within the error of the estimate"
        cause = f"{highest.name} seems to gain {own.gain:,.4g}, but {doubt}."
    reason = (
        f"No candidate is shown to beat the logged behaviour. {cause} The choice is therefore a clone, which may be "
        f"somewhat worse than the behaviour that it copies. {advice()}"
    )
    return _choice(False, clones[0], reason, hopeful)


def _figures(simulation: Simulation, run: Path) -> str:
    own, logged = simulation.backtests[run], simulation.logged.returns.mean()
    style = style_for([logged, own.returns.mean()])
    limits = ", and it keeps the limits at least as well as the log" * bool(own.broken)
    return (
        f"In the learned simulator it returns {own.returns.mean():{style}}, where the log has {logged:{style}}. "
        f"After allowing for errors, its gain is still {simulation.judgements[run].sure_gain:{style}}. "
        f"{own.unfamiliar:.1%} of its steps are unfamiliar (unlike the log){limits}."
    )


def _least_straying(ranking: Ranking) -> list[Path]:
    gains = {
        run: own.estimate - ranking.data.estimate for run, own in ranking.runs.items() if own.surely_above(ranking.data)
    }
    large = [run for run, gain in gains.items() if gain >= SHARE_OF_THE_GAIN * max(gains.values())]
    return sorted(large, key=lambda run: ranking.runs[run].stray)


def _choice(better: bool, chosen: Path, reason: str, hopeful: Sequence[Path]) -> Choice:
    shortlist = list(dict.fromkeys([chosen, *hopeful]))[:SHORTLIST]
    verdict = "better" if better else "unproven"
    return Choice.parse(
        {"verdict": verdict, "chosen": str(chosen), "reason": reason, "shortlist": [*map(str, shortlist)]}
    )
