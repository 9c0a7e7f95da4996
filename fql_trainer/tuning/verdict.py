"""Weighing the estimators: whether a policy beats the logged behaviour by more than the estimates' own error."""

from typing import NamedTuple

import numpy as np

from fql_trainer.ope.fitted_q.estimates import Estimate
from fql_trainer.ope.learned.findings import Backtest, Check

#: How many standard errors of the stretches, and standard deviations of the members, a gain must exceed.
SURE = 2
#: Members share some errors, which nothing measures. These allow for them, in deviations of a step's reward. The second
#: is for a model that follows the log only in short pieces, and so may not foresee a slow drift or a fall.
SHARED_ERROR, SHARED_ERROR_IF_UNSTABLE = 0.1, 0.5
#: With such a model, a sure gain must also be this many deviations for each step, or it is only promising.
LARGE_GAIN = 0.5
#: A policy that spends more of its time in unfamiliar steps is never called better.
MOST_UNFAMILIAR = 0.2
#: The model cannot vouch for a limit far from the data. So with limits, a policy must return to familiar steps within
#: this many, or this share of a shorter stretch. It may always stay away for twice as long as the log did.
LONGEST_EXCURSION, EXCURSION_SHARE = 50, 0.25


class Judgement(NamedTuple):
    """Gains are over the logged behaviour, in the learned simulator's undiscounted return."""

    gain: float
    #: The gain that is left after unfamiliar steps and every error are allowed for.
    sure_gain: float
    #: What rules the policy out, however large its gain.
    objection: str | None
    leaves_the_data: bool
    #: Whether the sure gain is as large as `better` needs, which is more if the model is unstable.
    is_large_enough: bool = True

    @property
    def beats_its_error(self) -> bool:
        return self.sure_gain > 0 and self.objection is None

    @property
    def trust(self) -> tuple[bool, float]:
        """Higher is trusted more."""
        return self.objection is None, self.sure_gain


def judge(played: Backtest, logged: Backtest, check: Check, estimates: tuple[Estimate, Estimate] | None) -> Judgement:
    """`estimates` are fitted Q evaluation's of the policy and of the log, if it has passed its own check."""
    gains = played.cautious - logged.returns
    by_stretch, by_member = gains.mean(0), gains.mean(1)
    chance = by_stretch.std(ddof=1) / np.sqrt(len(by_stretch)) if len(by_stretch) > 1 else np.abs(by_stretch[0])
    shared = SHARED_ERROR if check.whole else SHARED_ERROR_IF_UNSTABLE
    bias = check.optimism + shared * check.reward_deviation
    error = SURE * (chance + by_member.std(ddof=1)) + bias * logged.steps
    gain = float(played.returns.mean() - logged.returns.mean())
    departure = _departure(played, logged)
    objection = _broken_limit(played, logged) or departure or _fitted_q_objection(estimates)
    sure_gain = float(gains.mean() - error)
    is_large = check.whole or sure_gain > LARGE_GAIN * check.reward_deviation * logged.steps
    return Judgement(gain, sure_gain, objection, departure is not None, is_large)


def with_its_supervisor(alone: Judgement, supervised: Judgement) -> Judgement:
    """The user may run the policy either way, so the less favourable figures count."""
    objection = supervised.objection and f"with its supervisor, {supervised.objection}"
    return alone._replace(
        sure_gain=min(alone.sure_gain, supervised.sure_gain),
        objection=alone.objection or objection,
        is_large_enough=alone.is_large_enough and supervised.is_large_enough,
    )


def _broken_limit(played: Backtest, logged: Backtest) -> str | None:
    broken = (limit for limit, share in played.broken.items() if share > logged.broken[limit])
    return next((f"in the model it breaks {limit} more often than the log" for limit in broken), None)


def _departure(played: Backtest, logged: Backtest) -> str | None:
    if played.unfamiliar > MOST_UNFAMILIAR:
        return f"{played.unfamiliar:.0%} of its steps are unfamiliar"
    if played.broken and played.excursion > max(
        2 * logged.excursion, min(LONGEST_EXCURSION, EXCURSION_SHARE * logged.steps)
    ):
        return f"it once leaves the data for {played.excursion:,} steps, in which it might break a limit"
    return None


def _fitted_q_objection(estimates: tuple[Estimate, Estimate] | None) -> str | None:
    if estimates is None:
        return None
    own, logged = estimates
    if own.doubly_robust and logged.doubly_robust and own.doubly_robust.surely_below(logged.doubly_robust):
        return "the doubly robust estimate rates it below the log"
    below = own.settled and logged.surely_above(own)
    return "fitted Q evaluation rates it below the log" if below else None
