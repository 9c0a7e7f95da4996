"""Networks as configs and stored policies name them."""

from collections.abc import Callable
from typing import TypeVar

from torch import nn

from fql_trainer.models.mlp import Activation
from fql_trainer.schema import Count, Registry, Settings


class NetworkSettings(Settings):
    """One entry under `model`. Every field but `name` is a keyword argument of the network's class."""

    name: str

    def build(self, observation_size: int, action_size: int) -> nn.Module:
        return _CLASSES[self.name](observation_size, action_size, **self.model_dump(exclude={"name"}))


class MLPSettings(NetworkSettings):
    hidden: list[Count]
    activation: Activation
    layer_norm: bool


NETWORKS: Registry[NetworkSettings] = Registry("network")
_CLASSES: dict[str, type[nn.Module]] = {}

N = TypeVar("N", bound=type[nn.Module])


def register_network(name: str, settings: type[NetworkSettings] = MLPSettings) -> Callable[[N], N]:
    """A class decorator that lets configs and stored policies ask for the network by `name`."""

    def register(network: N) -> N:
        NETWORKS.classes[name], _CLASSES[name] = settings, network
        return network

    return register
