"""The algorithms, and the parts for writing another. Each loss is a TorchRL `LossModule`, for your own loop too."""

from fql_trainer.algorithms.base.algorithm import Algorithm, PerRun, Phase, ValueAlgorithm, register_algorithm
from fql_trainer.algorithms.base.batch import Batch, Noise
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.algorithms.base.team import TeamLoss, with_agent_ids
from fql_trainer.algorithms.base.terms import critic_terms
from fql_trainer.algorithms.bc import BC, BCLoss, BCLosses
from fql_trainer.algorithms.dqn import DQN, DQNLoss, DQNLosses
from fql_trainer.algorithms.flow_bc import FlowBC, FlowBCLoss, FlowBCLosses
from fql_trainer.algorithms.fql import FQL, FQLLoss, FQLLosses
from fql_trainer.algorithms.ifql import IFQL, IFQLLoss, IFQLLosses
from fql_trainer.algorithms.iql import IQL, IQLLoss, IQLLosses
from fql_trainer.algorithms.rebrac import ReBRAC, ReBRACLoss, ReBRACLosses
from fql_trainer.algorithms.sqam import SQAM, SQAMLoss, SQAMLosses

__all__ = [
    "BC",
    "DQN",
    "FQL",
    "IFQL",
    "IQL",
    "SQAM",
    "Algorithm",
    "BCLoss",
    "BCLosses",
    "Batch",
    "DQNLoss",
    "DQNLosses",
    "FQLLoss",
    "FQLLosses",
    "FlowBC",
    "FlowBCLoss",
    "FlowBCLosses",
    "IFQLLoss",
    "IFQLLosses",
    "IQLLoss",
    "IQLLosses",
    "Loss",
    "Losses",
    "Noise",
    "PerRun",
    "Phase",
    "ReBRAC",
    "ReBRACLoss",
    "ReBRACLosses",
    "SQAMLoss",
    "SQAMLosses",
    "TeamLoss",
    "ValueAlgorithm",
    "critic_terms",
    "register_algorithm",
    "with_agent_ids",
]
