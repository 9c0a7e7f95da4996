"""`choice.json` and the link `best`: what `tune` decided, and the weights that this holds for."""

import contextlib
import hashlib
import json
import shlex
from pathlib import Path
from typing import Any, Literal

from fql_trainer.runs.folder import run_around
from fql_trainer.runs.trial import StoredTrial, read_trial
from fql_trainer.support.errors import UserError, first_line
from fql_trainer.support.files import BEST, CHOICE, POLICY_FILE, write_output
from fql_trainer.support.schema import Settings

CHOICE_FILE, EVIDENCE_FILE = "choice.json", "evidence.json"

Verdict = Literal["better", "promising", "unproven"]


class Explanation(Settings):
    """Sentences about the run that the verdict is about, or else the one that came closest."""

    run: str
    #: For each action, from the log to the policy.
    changes: list[str]
    #: Whether the policy was in control of the learned simulator for those. Otherwise it was shown logged steps.
    in_the_model: bool = False
    #: What the learned simulator thinks that each action does.
    effects: list[str] = []
    #: How to get a log that shows more.
    plan: list[str] = []

    @property
    def heading(self) -> str:
        return f"From the log to {self.run}, {'in the model' if self.in_the_model else 'at the logged steps'}"


class Decision(Settings):
    """Runs are named by their folders."""

    verdict: Verdict
    #: The run that the verdict is about. There is none if it is `unproven`.
    chosen: str | None
    reason: str
    shortlist: list[str]
    #: A digest of each judged run's policy file, by the name of its folder. Earlier releases stored none.
    weights: dict[str, str] | None = None
    explanation: Explanation | None = None
    #: Whether a trial has given the verdict.
    trial: bool = False

    def changed_runs(self, folder: Path) -> list[str]:
        """The names of the runs in `folder` whose weights are no longer those that were judged."""
        now = {name: digest_of_policy(folder / name) for name in self.weights or {}}
        return [name for name, digest in (self.weights or {}).items() if now[name] not in (digest, None)]


def digest_of_policy(run: Path) -> str | None:
    if not (file := run / POLICY_FILE).is_file():
        return None
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def write_choice(folder: Path, choice: Decision) -> None:
    write_output(folder / CHOICE_FILE, f"{choice.model_dump_json(indent=2)}\n".encode())
    if (folder / BEST).is_symlink():
        (folder / BEST).unlink()
    if choice.verdict == "better" and choice.chosen:
        (folder / BEST).symlink_to(Path(choice.chosen).name, target_is_directory=True)


def with_trials(choice: Decision, folder: Path) -> Decision:
    """What a trial has measured of a candidate counts for more than any estimate."""
    trials = {name: trial for name in choice.weights or () if (trial := _decided_trial(folder / name))}
    chosen, worse = (
        choice.chosen and Path(choice.chosen).name,
        {name for name in trials if trials[name].verdict == "worse"},
    )
    shortlist = [run for run in choice.shortlist if Path(run).name not in worse]
    if better := sorted(trials.keys() - worse, key=lambda name: (name != chosen, name)):
        run, verdict = str(folder / better[0]), "better"
        update: dict[str, Any] = {
            "chosen": run,
            "shortlist": [run],
            "reason": f"A trial has measured that. {trials[better[0]].reason}",
        }
    elif chosen in worse:
        verdict, reason = "unproven", f"A trial has found {chosen} to be worse. {trials[chosen].reason}"
        update = {
            "chosen": None,
            "shortlist": [],
            "reason": f"{reason} The others rest on the same estimates.",
        }
    else:
        return choice.model_copy(update={"shortlist": shortlist})
    return choice.model_copy(update={**update, "verdict": verdict, "trial": True})


def _decided_trial(run: Path) -> StoredTrial | None:
    trial = read_trial(run)
    return trial if trial and trial.verdict != "undecided" and trial.weights == digest_of_policy(run) else None


def read_choice(folder: Path) -> Decision | None:
    """None unless `tune` has chosen in that folder."""
    if not (folder / CHOICE_FILE).exists():
        return None
    try:
        choice = Decision.parse(json.loads((folder / CHOICE_FILE).read_bytes()))
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{CHOICE_FILE} in {folder} is damaged ({first_line(error)}). `resume` writes it anew."
        ) from None
    if choice.weights is not None:
        return choice
    # The releases that stored no weights chose a clone when nothing was shown, and never asked about confounding.
    if choice.verdict == "unproven":
        return choice.model_copy(update={"chosen": None})
    return choice.model_copy(update={"verdict": "promising"}) if (folder / EVIDENCE_FILE).exists() else choice


def withdraw_choice(folder: Path) -> None:
    for name in (BEST, CHOICE_FILE, EVIDENCE_FILE, CHOICE):
        if name != BEST or (folder / name).is_symlink():
            (folder / name).unlink(missing_ok=True)


def prepare_to_train(run: Path, with_its_sweep: bool) -> None:
    """A verdict must not outlive its weights. `tune` chooses anew after training, so its verdict is only withdrawn."""
    if (choice := _choice_beside(run)) is None:
        return
    if with_its_sweep:
        withdraw_choice(run.parent)
    elif choice.chosen and Path(choice.chosen).name == run.name:
        raise UserError(
            f"tune's verdict is about {run} as it is now, so it is not trained further by itself. Train all candidates "
            f"further and choose again with `fql-trainer resume {shlex.quote(str(run.parent))} trainer.steps=N`, or "
            "copy this run to another folder and resume the copy."
        )


def verdict_on(place: Path) -> Verdict | None:
    """For a run's folder or a file in it. It is None unless the run is a candidate of `tune`, or has had a trial."""
    place = place.resolve()
    run = run_around(place, POLICY_FILE) or place
    if place in (run, run / POLICY_FILE) and (trial := _decided_trial(run)):
        return "better" if trial.verdict == "better" else "unproven"
    if (choice := _choice_beside(run)) is None:
        return None
    judged = (choice.weights or {}).get(run.name)
    if place not in (run, run / POLICY_FILE) or (choice.weights is not None and judged != digest_of_policy(run)):
        return "unproven"
    return choice.verdict if choice.chosen and Path(choice.chosen).name == run.name else "unproven"


def _choice_beside(run: Path) -> Decision | None:
    """A file of that name which is not ours, or is damaged, says nothing about the run."""
    with contextlib.suppress(UserError, OSError):
        choice = read_choice(run.parent)
        return choice if choice and (choice.weights is None or run.name in choice.weights) else None
    return None
