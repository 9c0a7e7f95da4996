"""Calling the user's functions at a logged step, and checking what they return."""

import copy
import numbers
from collections.abc import Mapping
from typing import Any

from fql_trainer.evaluation.figures import FIGURES
from fql_trainer.runs.given import extra_arguments
from fql_trainer.runs.record import RunRecord
from fql_trainer.runs.run import Run
from fql_trainer.support.errors import StopTraining, UserError

#: Evaluation writes these, though not at every step.
RESERVED = ("step", *(f"eval/{name}" for name in FIGURES))


def call_back(record: RunRecord) -> bool:
    """Adds the callbacks' metrics to the run's newest line, and returns whether one of them stopped the run."""
    stop = False
    for callback in record.job.given.callbacks:
        metrics, policy = record.metrics, copy.deepcopy(record.policy)  # the record's weights are the learner's own
        policy.origin = record.origin()
        run = Run(record.job.folder, record.summary.as_json(), record.job.given)
        try:
            returned = callback(record.summary.step, dict(metrics), policy, **extra_arguments(callback, run))
        except StopTraining:
            stop = True
        else:
            record.add_metrics(_new_metrics(returned, metrics))
    return stop


def _new_metrics(returned: Any, metrics: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(returned, Mapping | None):
        raise UserError(
            f"A callback returned {returned!r:.60}. Return a dict of metrics or None, and to stop the run, raise "
            "fql_trainer.StopTraining."
        )
    new = {}
    for name, value in (returned or {}).items():
        if name in metrics and value is metrics[name]:  # it has returned what it was given, with more added
            continue
        if not isinstance(name, str) or name in metrics or name in RESERVED:
            raise UserError(f"A callback cannot add a metric named {name!r}. Give it a new name, such as 'my/metric'.")
        number = value.item() if hasattr(value, "shape") and set(value.shape) <= {1} else value
        if not isinstance(number, numbers.Real):
            raise UserError(f"A callback's metric {name} is {value!r:.60}. Reduce it to one number, such as its mean.")
        new[name] = float(number)
    return new
