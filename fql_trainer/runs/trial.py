"""`trial.json`: the plan of a run's trial and what that trial has shown, for the weights that it is about."""

import json
from pathlib import Path
from typing import Literal

from fql_trainer.support.errors import UserError, first_line
from fql_trainer.support.files import write_output
from fql_trainer.support.schema import Count, Settings

TRIAL_FILE = "trial.json"
FORMAT = 1

Arm = Literal["policy", "incumbent"]
TrialVerdict = Literal["better", "worse", "undecided"]


class StoredTrial(Settings):
    format: int = FORMAT
    #: A digest of the policy's file.
    weights: str
    #: Who gets each episode. It is empty if the user has made their own plan.
    arms: list[Arm] = []
    seed: int | None = None
    #: Where the log has no episodes, the number of steps that count as one.
    block: Count | None = None
    verdict: TrialVerdict = "undecided"
    reason: str = ""


def read_trial(run: Path) -> StoredTrial | None:
    if not (file := run / TRIAL_FILE).exists():
        return None
    try:
        return StoredTrial.parse(json.loads(file.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{file} is damaged ({first_line(error)}). Remove it, and name the trial's plan with --plan when you read "
            "its log."
        ) from None


def write_trial(run: Path, trial: StoredTrial) -> None:
    write_output(run / TRIAL_FILE, f"{trial.model_dump_json()}\n".encode())
