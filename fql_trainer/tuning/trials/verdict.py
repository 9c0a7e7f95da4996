"""The answer of a trial so far."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fql_trainer.reports.statistics import style_for
from fql_trainer.runs.trial import Arm, TrialVerdict
from fql_trainer.support.plurals import amount
from fql_trainer.tuning.trials.episodes import Outcomes
from fql_trainer.tuning.trials.schedule import pairs_of
from fql_trainer.tuning.trials.sequential import interval, odds_of_a_rise, pairs_to_show

#: Of the interval, on both sides together.
ERROR_RATE = 0.05
#: The odds at which a steady loss, or a limit that breaks more often, counts as harm. A gain needs stronger evidence.
HARMFUL_ODDS = 6
#: Fewer pairs may simply have missed the policy's bad episodes.
FEWEST_PAIRS = 8
#: A policy is not better while it breaks a limit more often by this factor, or its episodes stop sooner by it.
MARKEDLY = 1.1


@dataclass(frozen=True)
class Comparison:
    verdict: TrialVerdict
    reason: str
    pairs: int
    #: The mean return of the policy less that of the incumbent, with its interval. Too few pairs give None.
    gain: float | None = None
    low: float | None = None
    high: float | None = None


def compare(arms: Sequence[Arm], outcomes: Outcomes, departure: str | None) -> Comparison:
    """`departure` says how the log is not that of a randomised trial. It can then show harm, but no gain."""
    pairs = pairs_of(arms)
    if not len(pairs):
        return Comparison("undecided", "The log has no episode of each arm yet. Go on with the trial.", 0)

    def differences(values: np.ndarray) -> np.ndarray:
        return np.asarray(values[pairs[:, 0]] - values[pairs[:, 1]])

    gains, (policy, incumbent) = differences(outcomes.returns), outcomes.returns[pairs].mean(0)
    (low, high), style = interval(gains, ERROR_RATE), style_for([policy, incumbent])
    figures = (
        f"In {amount(len(pairs), 'pair')} of episodes, the policy returns {policy:{style}} on average, and the "
        f"incumbent {incumbent:{style}}."
    )
    if is_finite := np.isfinite(low):
        figures += f" With {1 - ERROR_RATE:.0%} confidence, the gain lies between {low:+{style}} and {high:+{style}}."
    if outcomes.are_scaled and not departure:
        own, other = outcomes.steps[pairs].mean(0)
        if other > MARKEDLY * own:
            departure = f"the policy's episodes stop after {own:.0f} steps, and the incumbent's after {other:.0f}"
    shares = {limit: broken[pairs].mean(0) for limit, broken in outcomes.broken.items() if broken[pairs].any()}
    breaches = [
        f"The policy breaks {limit} in {100 * own:.2g}% of its steps, and the incumbent in {100 * other:.2g}%."
        for limit, (own, other) in shares.items()
    ]
    in_doubt = [limit for limit, (own, other) in shares.items() if own > MARKEDLY * other]
    loses_steadily = gains.mean() < 0 and odds_of_a_rise(-gains) >= HARMFUL_ODDS

    verdict: TrialVerdict = "undecided"
    if any(odds_of_a_rise(differences(outcomes.broken[limit])) >= HARMFUL_ODDS * len(shares) for limit in in_doubt):
        verdict, advice = "worse", "Stop the trial."
    elif loses_steadily or high < 0:
        verdict, advice = "worse", f"The policy has lost {(gains < 0).sum():,} of those pairs. Stop the trial."
    elif departure:
        advice = ""
    elif low > 0 and len(pairs) >= FEWEST_PAIRS and not in_doubt:
        verdict, advice = "better", ""
    else:
        advice = _how_to_go_on(gains, low > 0 and bool(in_doubt))
    flaw = f"This log cannot show a gain, because {departure}." if departure else ""
    reason = " ".join(filter(None, [figures, *breaches, flaw, advice]))
    return Comparison(verdict, reason, len(pairs), float(gains.mean()), *((low, high) if is_finite else (None, None)))


def _how_to_go_on(gains: np.ndarray, only_a_limit_is_in_doubt: bool) -> str:
    if only_a_limit_is_in_doubt:
        return "Go on with care, until it is clear whether the limits break more often only by chance."
    needed = pairs_to_show(gains.mean(), gains.std(), ERROR_RATE, max(FEWEST_PAIRS, len(gains) + 1))
    if needed is None or len(gains) < FEWEST_PAIRS:
        return "Go on with the trial, or stop it and keep the incumbent."
    return f"At this rate, a gain would be shown after about {amount(2 * (needed - len(gains)), 'more episode')}."
