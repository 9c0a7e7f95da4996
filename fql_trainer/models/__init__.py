"""The networks. They work in training units: observations as scaled, actions in [-1, 1]."""

from fql_trainer.models.actors import OneStepActor
from fql_trainer.models.critics import CriticEnsemble
from fql_trainer.models.flow import FlowPolicy

__all__ = ["CriticEnsemble", "FlowPolicy", "OneStepActor"]
