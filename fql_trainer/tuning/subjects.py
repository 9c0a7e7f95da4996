"""The policies that `rank` compares, and the data that it judges them on."""

import contextlib
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fql_trainer.config.overrides import matching
from fql_trainer.config.repeat import what_differs
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.ope.fitted_q.estimates import Candidate
from fql_trainer.policy.compatibility import require_same_spec
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import POLICY_FILE, load_policy, read_policy
from fql_trainer.runs.choice import digest_of_policy
from fql_trainer.runs.folder import RunFolder
from fql_trainer.runs.saved import SavedRun
from fql_trainer.runs.settings import RunSettings
from fql_trainer.runs.stored_data import is_read_anew
from fql_trainer.support.errors import UserError
from fql_trainer.sweeps.listing import read_listing, read_notes
from fql_trainer.tuning.logs import read_data

log = logging.getLogger(__name__)

#: For policies that were trained without one, as cloning is.
DISCOUNT = 0.99


class Subjects(NamedTuple):
    dataset: Dataset
    settings: RunSettings
    candidates: dict[Path, Candidate]
    #: What sets each run apart.
    labels: dict[Path, str]
    #: The highest that any was trained with.
    discount: float
    #: As a `Task` has it.
    unconfounded: str | None


def read_subjects(
    runs: Sequence[Path], changes: Mapping[str, Any], data: Any = None, other_data: Any = None
) -> Subjects:
    """The runs are judged on the data that they were trained on, which is `data` if that was in memory.

    `other_data`, or a dataset that the `changes` to their settings name, takes its place.
    """
    for run in runs:
        if not (run / POLICY_FILE).exists():
            log.warning(f"{run} has saved no policy, and is left out.")
    if not (configs := {run: RunFolder(run).read_settings() for run in runs if (run / POLICY_FILE).exists()}):
        raise UserError("None of these runs has saved a policy yet. Let one reach its first checkpoint.")
    if len({str(config.dataset.image_size) for config in configs.values()}) > 1:
        raise UserError("These runs differ in dataset.image_size. Rank the runs of each size apart.")
    first = min(configs, key=lambda run: configs[run].dataset.keep is not None)
    task, settings = read_data(first, _with_what_all_know(configs[first], configs.values()), changes, data, other_data)
    dataset = task.dataset
    chosen = other_data is not None or bool(matching(changes, "dataset.*"))
    candidates, seeds = {}, {}
    for run, config in configs.items():
        policy, origin = read_policy(run)
        part = _reads_a_part(config.dataset, configs[first].dataset)
        if origin.fingerprint != dataset.fingerprint and not (chosen or part or is_read_anew(SavedRun(run), dataset)):
            raise UserError(
                f"{run} was trained on {origin.dataset} with the fingerprint {origin.fingerprint}, but the data to "
                f"judge it on, {dataset.name}, has {dataset.fingerprint}. Rank the runs of each dataset apart, or add "
                "dataset.path=FILE (or pass data= in Python) to judge all of them on that data."
            )
        try:
            _require_fit(run, policy, dataset)
        except UserError as error:
            if not part:
                raise
            log.warning(f"{run} is left out, because the episodes that it kept are too unlike the others. {error}")
            continue
        name = digest_of_policy(run) or ""
        candidates[run] = Candidate(functools.partial(load_policy, run), policy.chunk, policy.spec.history, name)
        seeds[run] = origin.seed
    labels = _labels({run: configs[run] for run in candidates})
    if len(set(seeds.values())) > 1:
        labels = {run: f"{label} seed={seeds[run]}".strip() for run, label in labels.items()}
    discounts = [value for config in configs.values() for key, value in config.algo if key == "discount"]
    return Subjects(dataset, settings, candidates, labels, max(discounts, default=DISCOUNT), task.unconfounded)


def _with_what_all_know(settings: RunSettings, every: Iterable[RunSettings]) -> RunSettings:
    """The runs may differ in what they say about the system. Every limit and external column counts for all."""
    datasets = [run.dataset for run in every]
    external = dict.fromkeys(name for dataset in datasets for name in dataset.columns.external or ())
    known = {
        "dataset.limits": list(dict.fromkeys(limit for dataset in datasets for limit in dataset.limits)),
        "dataset.unconfounded": all(dataset.unconfounded for dataset in datasets),
        "dataset.columns.external": list(external) or None,
    }
    return settings.replace(known)


def _reads_a_part(run: DatasetSettings, whole: DatasetSettings) -> bool:
    """Whether a run keeps some episodes of the data that the `whole` settings read."""
    same_source = (run.path, run.id, run.recorded) == (whole.path, whole.id, whole.recorded)
    return same_source and run.keep is not None and whole.keep is None


def _labels(configs: dict[Path, RunSettings]) -> dict[Path, str]:
    """The runs of one `tune` keep the short labels that it gave them."""
    folder = next(iter(configs)).parent
    with contextlib.suppress(UserError):
        if read_notes(folder).get("tune") and configs.keys() <= (listing := read_listing(folder)).keys():
            return {run: listing[run].setting for run in configs}
    return dict(zip(configs, what_differs(list(configs.values())), strict=True))


def _require_fit(run: Path, policy: Policy, dataset: Dataset) -> None:
    if policy.chunk > dataset.longest_stretch:
        raise UserError(f"{run} plans {policy.chunk} steps ahead, and no episode is as long. Judge it on other data.")
    require_same_spec(str(run), policy.spec, dataset.spec)
