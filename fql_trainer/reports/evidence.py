"""`choice.json` and `evidence.json`: what `tune` decided, and what that rests on."""

import json
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict

from fql_trainer.errors import UserError, first_line
from fql_trainer.evaluation.learned.findings import Check
from fql_trainer.files import write_output
from fql_trainer.schema import Settings

CHOICE_FILE, EVIDENCE_FILE, FORMAT = "choice.json", "evidence.json", 1


class Choice(Settings):
    """Runs are named by their folders."""

    verdict: Literal["better", "unproven"]
    chosen: str
    reason: str
    shortlist: list[str]


class Simulated(Settings):
    """A `Backtest`, and its `Judgement`. `low` and `high` are the lowest and the highest member's return."""

    model_config = ConfigDict(allow_inf_nan=True)

    mean: float
    low: float
    high: float
    unfamiliar: float
    broken: dict[str, float]
    columns: dict[str, float]
    sure_gain: float = 0.0
    objection: str | None = None
    #: Whether it goes where the model cannot tell a broken limit. For a model that failed its check, that is anywhere.
    leaves_the_data: bool = False
    #: By action column, what it does at each of a stretch's logged observations.
    actions: dict[str, list[float]] = {}  # noqa: RUF012


class Candidate(Settings):
    model_config = ConfigDict(allow_inf_nan=True)

    run: str
    setting: str
    #: Fitted Q evaluation's.
    estimate: float
    simulated: Simulated | None


class Evidence(Settings):
    format: int = FORMAT
    logged: Candidate
    #: The most trusted first.
    candidates: list[Candidate]
    check: Check | None
    #: What each witness is worth.
    notes: list[str]
    #: By action column, the labels of its values, if it has any.
    labels: dict[str, list[str]]


def write_choice(folder: Path, choice: Choice, evidence: Evidence | None) -> None:
    (folder / EVIDENCE_FILE).unlink(missing_ok=True)
    write_output(folder / CHOICE_FILE, f"{choice.model_dump_json(indent=2)}\n".encode())
    if evidence:
        write_output(folder / EVIDENCE_FILE, json.dumps(evidence.model_dump()).encode())


def read_choice(folder: Path) -> tuple[Choice, Evidence | None] | None:
    """None unless `tune` has chosen in that folder. There is no evidence if a real simulator decided."""
    if not (folder / CHOICE_FILE).exists():
        return None
    try:
        choice, file = Choice.parse(json.loads((folder / CHOICE_FILE).read_bytes())), folder / EVIDENCE_FILE
        return choice, Evidence.parse(json.loads(file.read_bytes())) if file.exists() else None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{CHOICE_FILE} or {EVIDENCE_FILE} in {folder} is damaged ({first_line(error)}). `resume` writes them anew."
        ) from None
