"""Offline reinforcement learning with Flow Q-learning.

The names in `__all__` here, in `fql_trainer.algorithms` and in `fql_trainer.models` are public. The rest is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fql_trainer.support.errors import DivergedError, StopTraining, UserError

if TYPE_CHECKING:
    from fql_trainer.api.evaluate import evaluate
    from fql_trainer.api.export import Export, export
    from fql_trainer.api.inspect import Inspection, inspect
    from fql_trainer.api.rank import rank
    from fql_trainer.api.record import Recording, record
    from fql_trainer.api.report import report
    from fql_trainer.api.resume import resume
    from fql_trainer.api.serve import serve
    from fql_trainer.api.shadow import Shadow, shadow
    from fql_trainer.api.train import sweep, train
    from fql_trainer.api.trial import Trial, trial
    from fql_trainer.api.tune import Tuning, tune
    from fql_trainer.evaluation.figures import Evaluation
    from fql_trainer.policy.policy import Policy
    from fql_trainer.policy.storage import load_policy
    from fql_trainer.reports.page import Report
    from fql_trainer.runs.run import Run

__all__ = [
    "DivergedError",
    "Evaluation",
    "Export",
    "Inspection",
    "Policy",
    "Recording",
    "Report",
    "Run",
    "Shadow",
    "StopTraining",
    "Trial",
    "Tuning",
    "UserError",
    "evaluate",
    "export",
    "inspect",
    "load_policy",
    "rank",
    "record",
    "report",
    "resume",
    "serve",
    "shadow",
    "sweep",
    "train",
    "trial",
    "tune",
]

# Imported on first use: torch takes seconds, and `--help` needs none of it.
_HOMES = {
    **{name: f"api.{name}" for name in ("evaluate", "export", "inspect", "rank", "record", "report", "resume", "tune")},
    **{"shadow": "api.shadow", "Shadow": "api.shadow", "trial": "api.trial", "Trial": "api.trial"},
    **{"train": "api.train", "sweep": "api.train", "serve": "api.serve", "load_policy": "policy.storage"},
    **{"Export": "api.export", "Inspection": "api.inspect", "Recording": "api.record", "Tuning": "api.tune"},
    **{"Evaluation": "evaluation.figures", "Policy": "policy.policy", "Report": "reports.page", "Run": "runs.run"},
}


def __dir__() -> list[str]:
    """So that a notebook completes these names before they are imported."""
    return [*globals(), *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
