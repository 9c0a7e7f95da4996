"""Which run a trial is about, and what its result does to `tune`'s verdict."""

from pathlib import Path

from fql_trainer.runs.choice import digest_of_policy, read_choice, with_trials, write_choice
from fql_trainer.runs.trial import TRIAL_FILE, StoredTrial, read_trial, write_trial
from fql_trainer.support.errors import UserError
from fql_trainer.support.files import CHOICE, POLICY_FILE, write_output


def run_at(place: Path, prefers_a_trial: bool = False) -> Path:
    """A run, or the one that `tune` chose in that folder. With `prefers_a_trial`, one that is on trial comes first."""
    if (place / POLICY_FILE).is_file():
        return place.resolve()
    if (choice := read_choice(place)) is None:
        raise UserError(
            f"{place} holds neither a trained policy nor a verdict of tune. Name the folder of one of them."
        )
    if prefers_a_trial and (trials := list(place.resolve().glob(f"*/{TRIAL_FILE}"))):
        if len(runs := sorted({file.parent.resolve() for file in trials})) > 1:
            raise UserError(
                f"Trials are planned for {' and '.join(run.name for run in runs)} in {place}. Name the folder of "
                "the one that this log is about."
            )
        return runs[0]
    if choice.chosen is None:
        raise UserError(
            f"tune has chosen no run in {place}, because its verdict is unproven. To go on with one of its candidates "
            "all the same, name that candidate's own folder."
        )
    return place.resolve() / Path(choice.chosen).name


def trial_of(run: Path, for_a_new_plan: bool = False) -> StoredTrial:
    """What is stored of the trial of the run's present weights, or else an empty one."""
    weights, stored = digest_of_policy(run) or "", read_trial(run)
    if stored and stored.weights != weights and not for_a_new_plan:
        raise UserError(
            f"The weights of {run} have changed since its trial was planned, so that trial says nothing about them. "
            "Plan a new one with --plan."
        )
    return stored if stored and stored.weights == weights else StoredTrial(weights=weights)


def record(run: Path, trial: StoredTrial, text: str) -> bool:
    """Stores the result. It returns whether the run is a candidate of `tune`, whose verdict then follows it."""
    write_trial(run, trial)
    choice = read_choice(folder := run.parent)
    if choice is None or (choice.weights is not None and run.name not in choice.weights):
        return False
    changed = with_trials(choice.model_copy(update={"weights": choice.weights or {run.name: trial.weights}}), folder)
    if (changed.verdict, changed.chosen) != (choice.verdict, choice.chosen):
        earlier = (folder / CHOICE).read_bytes() if (folder / CHOICE).is_file() else b""
        write_output(folder / CHOICE, earlier + f"\n{text}\n".encode())
    write_choice(folder, changed)
    return True
