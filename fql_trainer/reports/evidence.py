"""`evidence.json`: the estimates that `tune`'s verdict rests on."""

import json
from pathlib import Path

from pydantic import ConfigDict

from fql_trainer.ope.fitted_q.doubly_robust import DoublyRobust
from fql_trainer.ope.learned.findings import Check, Response
from fql_trainer.runs.choice import EVIDENCE_FILE
from fql_trainer.support.errors import UserError, first_line
from fql_trainer.support.files import write_output
from fql_trainer.support.schema import Settings

FORMAT = 1


class Simulated(Settings):
    """A `Backtest`, and its `Judgement`. `low` and `high` are the lowest and the highest member's return."""

    model_config = ConfigDict(allow_inf_nan=True)

    mean: float
    low: float
    high: float
    unfamiliar: float
    broken: dict[str, float]
    columns: dict[str, float]
    #: The mean length of a stretch, or 0 if that was not stored.
    steps: float = 0.0
    sure_gain: float = 0.0
    objection: str | None = None
    #: Whether it goes where the model cannot tell a broken limit. For a model that failed its check, that is anywhere.
    leaves_the_data: bool = False
    #: By action column, what it does at each of a stretch's logged observations.
    actions: dict[str, list[float]] = {}


class CandidateEvidence(Settings):
    model_config = ConfigDict(allow_inf_nan=True)

    run: str
    setting: str
    #: Fitted Q evaluation's.
    estimate: float
    simulated: Simulated | None
    doubly_robust: DoublyRobust | None = None


class Evidence(Settings):
    format: int = FORMAT
    logged: CandidateEvidence
    #: The most trusted first.
    candidates: list[CandidateEvidence]
    check: Check | None
    #: What each estimator is worth.
    notes: list[str]
    #: By action column, the labels of its values, if it has any.
    labels: dict[str, list[str]]
    responses: list[Response] = []


def doubly_robust_cells(found: DoublyRobust | None, style: str) -> dict[str, str]:
    """For a row of a table of candidates."""
    if found is None:
        return {}
    return {
        "Doubly robust": f"{found.estimate:{style}} ({found.low:{style}} to {found.high:{style}})",
        "Effective episodes": f"{found.effective_episodes:,.0f}",
    }


def write_evidence(folder: Path, evidence: Evidence) -> None:
    write_output(folder / EVIDENCE_FILE, json.dumps(evidence.model_dump(by_alias=True)).encode())


def read_evidence(folder: Path) -> Evidence | None:
    """There is none if a real simulator decided."""
    if not (file := folder / EVIDENCE_FILE).exists():
        return None
    try:
        return Evidence.parse(json.loads(file.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is damaged ({first_line(error)}). `resume` writes it anew.") from None
