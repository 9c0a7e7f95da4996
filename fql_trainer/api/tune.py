"""Training a grid of candidates, and choosing one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from fql_trainer.api.arguments import gather, naming_env, working
from fql_trainer.api.rank import Effort
from fql_trainer.config.clusters import chosen_cluster
from fql_trainer.envs.given import EnvOrFactory
from fql_trainer.runs.choice import Verdict
from fql_trainer.runs.given import Given
from fql_trainer.runs.run import Run
from fql_trainer.tuning.grid import make_grid
from fql_trainer.tuning.tune import Tuned, train_and_choose
from fql_trainer.tuning.wording import as_frame


@dataclass(frozen=True, eq=False)
class Tuning:
    """What `tune` returns. It prints as the verdict with its reasons, and `report` and `resume` take it.

    Args:
        path: The folder that holds the candidates.
        verdict: `"better"` if the chosen policy is shown to beat the logged behaviour, `"promising"` if only a trial
            can tell whether its gain is real, and otherwise `"unproven"`.
        reason: Why, in a few sentences.
        chosen: The run that the verdict is about, or None if that is `"unproven"`.
        shortlist: Up to three runs that came out best.
        runs: Every candidate.
        ranking: As `rank` returns it, or None if a real simulator decided.
        text: What the command prints.

    Example:
        >>> tuning = tune([f"dataset.path={data_file}", "trainer.steps=5000"])  # doctest: +SKIP
        >>> tuning.ranking[["setting", "return", "sure_gain"]]  # doctest: +SKIP
    """

    path: Path
    verdict: Verdict
    reason: str
    chosen: Run | None
    shortlist: list[Run]
    runs: list[Run]
    ranking: pd.DataFrame | None
    text: str

    @classmethod
    def of(cls, outcome: Tuned, given: Given) -> Self:
        runs, choice = {str(run.path): run.for_the_user(given) for run in outcome.runs}, outcome.choice
        return cls(
            path=outcome.folder,
            verdict=choice.verdict,
            reason=choice.reason,
            chosen=runs[choice.chosen] if choice.chosen else None,
            shortlist=[runs[name] for name in choice.shortlist],
            runs=list(runs.values()),
            ranking=as_frame(outcome.ranking) if outcome.ranking else None,
            text=outcome.text,
        )

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return self.text


def tune(
    overrides: Sequence[str] = (), data: Any = None, *, env: EnvOrFactory | None = None, steps: int | None = None
) -> Tuning:
    """Train a grid of candidates, and say whether one of them beats the logged behaviour.

    Args:
        overrides: The settings, as for `train`. `"algo.alpha=A,B,C"` sets the grid.
        data, env: As for `train`.
        steps: The most updates for each of the models that judge the candidates where there is no simulator.

    Example:
        >>> tuning = tune([f"dataset.path={data_file}", "trainer.steps=5000"])  # doctest: +SKIP
        >>> tuning.verdict, tuning.shortlist  # doctest: +SKIP
    """
    given, steps = gather(data, env), Effort.parse({"steps": steps}).steps
    with working(given):
        overrides = naming_env(overrides, given)
        return Tuning.of(train_and_choose(make_grid(overrides), steps, chosen_cluster(overrides), given), given)
