"""What `tune` says beside its verdict: what the policy would do differently, and what to do next."""

import os
import textwrap
from pathlib import Path

from fql_trainer.data.dataset import Dataset
from fql_trainer.ope.changes import changes_of
from fql_trainer.ope.dither_plan import dither_plan
from fql_trainer.policy.storage import load_policy
from fql_trainer.runs.choice import Decision, Explanation
from fql_trainer.support.files import BEST
from fql_trainer.tuning.ranking import Ranking

WIDTH = 100


def explain(choice: Decision, dataset: Dataset, ranking: Ranking | None) -> Explanation | None:
    """About the chosen run, or else the one that came closest."""
    if not (runs := [*map(Path, choice.shortlist), *(ranking.runs if ranking else ())]):
        return None
    if ranking is None:
        changes = changes_of(load_policy(runs[0]), dataset)
        return Explanation(run=runs[0].name, changes=[*map(str, changes)])
    simulation = None if ranking.model_fault else ranking.simulation
    unexplained = max(simulation.check.errors.values(), default=1) if simulation else 1
    plan = dither_plan(dataset, ranking.dither, simulation.dither_scale if simulation else 1, min(1, unexplained))
    return Explanation(
        run=runs[0].name,
        changes=[*map(str, ranking.changes[runs[0]])],
        in_the_model=simulation is not None,
        effects=[response.sentence for response in simulation.responses] if simulation else [],
        plan=plan if choice.verdict == "unproven" else [],
    )


def conclusion(choice: Decision, folder: Path, setting: str | None) -> str:
    """`setting` is that of the chosen run."""
    headline = f"Verdict: {choice.verdict}." + (
        f" Chose {Path(choice.chosen).name} ({setting})." if choice.chosen else ""
    )
    paragraphs = [textwrap.fill(f"{headline} {choice.reason}", WIDTH)]
    if about := choice.explanation:
        paragraphs.append(_listed(f"{about.heading}:", about.changes))
        if about.effects:
            paragraphs.append(_listed("If you know the system, check the sign of each effect:", about.effects))
        if about.plan:
            paragraphs.append(_listed("To get a log that shows more:", about.plan))
    return "\n\n".join([*paragraphs, _next_steps(choice, folder)])


def _listed(heading: str, lines: list[str]) -> str:
    wrapped = (textwrap.fill(line, WIDTH, initial_indent="  ", subsequent_indent="    ") for line in lines)
    return "\n".join([heading, *wrapped])


def _next_steps(choice: Decision, folder: Path) -> str:
    names = ", ".join(Path(run).name for run in choice.shortlist)
    if choice.verdict == "better":
        return f"To try on the real system: {names}\nThe chosen run is linked as {folder / BEST}"
    if choice.verdict == "promising":
        return (
            f"To try on the real system, with your controller ready to take over: {names}\nNo run is linked as best. "
            f"To plan a trial: fql-trainer trial {os.path.relpath(folder)} --plan plan.csv"
        )
    closest = f"\nThese came closest, but may be worse than the logged behaviour: {names}" if names else ""
    return f"Keep what you have. No run is linked as best.{closest}"
