"""One member of a learned simulator: a distribution over what a step leads to (Chua et al. 2018)."""

from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import Algorithm, Phase
from fql_trainer.algorithms.base.batch import Batch
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import Losses
from fql_trainer.models.backbones import MLP
from fql_trainer.models.settings import NetworkSettings
from fql_trainer.support.schema import Count, Whole

#: The soft bounds of a log-variance, for targets of unit variance.
LOWEST, HIGHEST = -10.0, 0.5


class Prediction(NamedTuple):
    """A Gaussian for each number, and logits [..., choices, classes] for each column that has only a few values."""

    mean: Tensor
    log_variance: Tensor
    logits: Tensor


class DynamicsSettings(NetworkSettings):
    hidden: list[Count]
    numbers: Whole
    choices: Count
    classes: Count
    #: Makes that many networks in one batched product, as for `MLP`.
    copies: Count | None = None

    @property
    def kind(self) -> str:
        return "dynamics"

    def build(self, observation_size: int, action_size: int) -> nn.Module:
        return DynamicsNetwork(observation_size + action_size, self)


class DynamicsNetwork(nn.Module):
    def __init__(self, inputs: int, settings: DynamicsSettings) -> None:
        super().__init__()
        self.widths = [settings.numbers, settings.numbers, settings.choices * settings.classes]
        self.choices = settings.choices
        self.mlp = MLP(inputs, sum(self.widths), settings.hidden, init="torch", copies=settings.copies)

    def forward(self, observation: Tensor, action: Tensor) -> Prediction:
        """Copies share their inputs, unless those have a leading axis of copies."""
        hidden = torch.cat([observation, action], -1)
        for layer in self.mlp.layers:
            hidden = F.silu(layer(hidden))
        mean, log_variance, logits = self.mlp.head(hidden).split(self.widths, -1)
        log_variance = LOWEST + F.softplus(HIGHEST - F.softplus(HIGHEST - log_variance) - LOWEST)
        return Prediction(mean, log_variance, logits.unflatten(-1, (self.choices, -1)))


class DynamicsLosses(Losses):
    loss_dynamics: Tensor


class DynamicsLoss(Loss):
    """The negative log-likelihood, with each number weighted by its deviation (Seitzer et al. 2022).

    Without that weight, a network gives up on the mean wherever it predicts a large variance, as at rare large rewards.
    The batch's next observation holds the targets: the numbers, and then each choice's class. NaN marks an unknown one.
    """

    inputs = ("observation", "action", "next_observation")
    outputs = DynamicsLosses

    def __init__(self, dynamics: nn.Module) -> None:
        super().__init__()
        self.add_network("dynamics", dynamics)

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        mean, log_variance, logits = self.dynamics(batch.observation, batch.action)
        known, widths = ~batch.next_observation.isnan(), [mean.shape[-1], logits.shape[-2]]
        numbers, classes = torch.where(known, batch.next_observation, 0.0).split(widths, -1)
        gaussian = ((mean - numbers).square() * (-log_variance).exp() + log_variance) / 2
        chosen = classes[..., None] == torch.arange(logits.shape[-1], device=logits.device)
        losses = [gaussian * (log_variance.detach() / 2).exp(), -(logits.log_softmax(-1) * chosen).sum(-1)]
        return {"loss_dynamics": (torch.cat(losses, -1) * known).mean(-1)}


class Dynamics(Algorithm):
    """It is not registered: it has no policy, and only the learned simulator trains it."""

    roles: ClassVar = {"dynamics": "dynamics"}

    def loss(self, networks: nn.ModuleDict) -> Loss:
        return DynamicsLoss(networks["dynamics"])

    def phases(self) -> list[Phase]:
        return [Phase(["dynamics"], DynamicsLosses.field_names())]

    def act(self, networks: nn.ModuleDict, observation: Tensor, noise: Tensor, explore: bool) -> Tensor:
        raise TypeError("A dynamics model has no policy.")
