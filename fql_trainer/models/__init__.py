"""The networks. They work in training units: observations as scaled, actions in [-1, 1].

Each is built from the sizes of an observation and of an action. Its `backbone` keywords are as for `MLP`.
"""

from fql_trainer.models.actors import DeterministicActor, GaussianActor, OneStepActor
from fql_trainer.models.backbones import MLP, Backbone, Dense, register_backbone
from fql_trainer.models.critics import CriticEnsemble, SharedTrunkCritic, ValueNetwork
from fql_trainer.models.flow import FlowPolicy
from fql_trainer.models.mixers import IndependentMixer, Mixer, QMixer, VDNMixer
from fql_trainer.models.q_networks import QNetwork, RecurrentQNetwork
from fql_trainer.models.residual import Residual
from fql_trainer.models.settings import NetworkSettings, register_network

__all__ = [
    "MLP",
    "Backbone",
    "CriticEnsemble",
    "Dense",
    "DeterministicActor",
    "FlowPolicy",
    "GaussianActor",
    "IndependentMixer",
    "Mixer",
    "NetworkSettings",
    "OneStepActor",
    "QMixer",
    "QNetwork",
    "RecurrentQNetwork",
    "Residual",
    "SharedTrunkCritic",
    "VDNMixer",
    "ValueNetwork",
    "register_backbone",
    "register_network",
]
