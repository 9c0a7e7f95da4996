"""What playing in the learned simulator finds: about a policy, and about the simulator itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

if TYPE_CHECKING:  # a report does not wait for torch
    from fql_trainer.ope.changes import Usage


@dataclass(frozen=True)
class Backtest:
    """Returns are undiscounted, and [members, stretches]. The log has one row of them. Shares are of all steps."""

    returns: np.ndarray
    #: With each unfamiliar step counted as a poor one.
    cautious: np.ndarray
    unfamiliar: float
    #: The mean length of a stretch.
    steps: float
    #: By limit, the share of the steps that break it.
    broken: dict[str, float]
    #: The mean of each column that the reward reads.
    columns: dict[str, float]
    #: By action column, what it does at each logged observation of one held-out stretch.
    actions: dict[str, list[float]]
    #: The most unfamiliar steps in a row.
    excursion: int = 0
    #: How it uses each number of an action.
    usages: "Sequence[Usage]" = ()
    #: With a supervisor, the share of the steps that go to the fallback.
    handed_over: float = 0.0


@dataclass(frozen=True)
class Response:
    """To a step in one action."""

    step: str
    #: By column, how far it lies above its course without that step, at each time after it.
    curves: dict[str, list[float]]
    sentence: str


@dataclass(frozen=True)
class Check:
    """How good the model is, on the stretches that it was not trained on."""

    #: By predicted column, the share of its variance that one step's prediction leaves.
    errors: dict[str, float]
    #: How many steps of history the model sees.
    history: int
    held_out_steps: int
    #: The mean logged reward, and the model's for the logged actions, replayed for `piece` steps at a time.
    logged_reward: float
    replayed_reward: float
    piece: int
    #: Why it is not to be trusted, if it is not.
    fault: str | None
    reward_deviation: float
    #: Whether those pieces are whole stretches.
    whole: bool = True
    #: The most that any replay added to the mean reward, as a model does that ends costly episodes too soon.
    optimism: Annotated[float, Field(alias="flattery")] = 0.0  # the alias is its key in `evidence.json`

    @property
    def mean_error(self) -> float:
        return float(np.mean(list(self.errors.values()) or [1]))
