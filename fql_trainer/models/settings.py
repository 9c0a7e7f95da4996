"""Networks as configs and stored policies name them."""

from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from pydantic import model_serializer
from torch import nn

from fql_trainer.models.backbones import BACKBONES, Activation, Init
from fql_trainer.specs import ActionSpec, ObservationSpec
from fql_trainer.support.errors import UnregisteredError
from fql_trainer.support.schema import Count, Registry, Settings


class NetworkSettings(Settings):
    """One entry under `model`. Subclass it to give a network of your own its keys.

    Args:
        name: As given to `register_network`. Every further field is a keyword argument of the network's class.

    Example:
        >>> class WideSettings(NetworkSettings):
        ...     width: int
        >>> WideSettings(name="wide", width=1e3).width
        1000
    """

    name: str

    @property
    def kind(self) -> str:
        return _REGISTERED[self.name][1]

    def build_for(self, observation: ObservationSpec, action: ActionSpec) -> nn.Module:
        """Override this for a network that treats the `parts` of its inputs differently.

        The parts reach the network joined and in training units, whereas the spec's bounds are the user's. A chunk of
        actions is one part without a name.
        """
        return self.build(observation.size, action.size)

    def build(self, observation_size: int, action_size: int) -> nn.Module:
        return _REGISTERED[self.name][0](observation_size, action_size, **self.model_dump(exclude={"name"}))


class MLPSettings(NetworkSettings):
    hidden: list[Count]
    activation: Activation
    layer_norm: bool
    init: Init
    backbone: str = "mlp"

    @model_serializer(mode="wrap")
    def _only_another_backbone(self, usual: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """A network of a plugin's own need not take the argument."""
        return {key: value for key, value in usual(self).items() if (key, value) != ("backbone", "mlp")}


NETWORKS: Registry[NetworkSettings] = Registry("network")
_REGISTERED: dict[str, tuple[type[nn.Module], str]] = {}

N = TypeVar("N", bound=type[nn.Module])


def register_network(name: str, settings: type[NetworkSettings] = MLPSettings, kind: str = "") -> Callable[[N], N]:
    """A class decorator that lets configs and stored policies ask for a network by `name`.

    Args:
        name: The value of `name` in its YAML file.
        settings: Its keys. The class is called with the observation's size, the action's size and these.
        kind: What it can stand in for, such as `"critic"` or `"one_step"`. By default, a kind of its own.

    Example:
        >>> @register_network("linear_value", NetworkSettings, kind="value")
        ... class LinearValue(nn.Linear):
        ...     def __init__(self, observation_size, action_size):
        ...         super().__init__(observation_size, 1)
        ...     def forward(self, observation):
        ...         return super().forward(observation).squeeze(-1)
        >>> NetworkSettings(name="linear_value").build(3, 2).in_features
        3
    """

    def register(network: N) -> N:
        NETWORKS.add(name, settings, network)
        _REGISTERED[name] = network, kind or name
        return network

    return register


def networks_of_kind(kind: str) -> list[str]:
    return [name for name, (_, its_kind) in _REGISTERED.items() if its_kind == kind]


def parse_network(values: Mapping[str, Any], section: str, backbone: str) -> NetworkSettings:
    """A network that has a backbone gets the one of that name, unless its own `values` name another."""
    network = NETWORKS.parse(values, section)
    if not isinstance(network, MLPSettings):
        return network
    if (backbone := values.get("backbone", backbone)) not in BACKBONES:
        known = ", ".join(sorted(BACKBONES))
        raise UnregisteredError(f"The backbone of {section} is {backbone!r}, but the known ones are {known}.")
    return network.model_copy(update={"backbone": backbone})
