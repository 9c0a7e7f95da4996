"""The algorithms. Each loss is a TorchRL `LossModule` that also works in your own training loop."""

from fql_trainer.algorithms.fql import FQLLoss, FQLLosses
from fql_trainer.algorithms.outputs import Losses

__all__ = ["FQLLoss", "FQLLosses", "Losses"]
