"""An algorithm together with the settings of its networks: all that it takes to build one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn

from fql_trainer.algorithms.algorithm import ALGORITHMS, Algorithm
from fql_trainer.errors import UserError
from fql_trainer.models.settings import NETWORKS, NetworkSettings, networks_of_kind
from fql_trainer.schema import flatten, unknown_key


@dataclass(frozen=True)
class Agent:
    algorithm: Algorithm
    models: dict[str, NetworkSettings]

    @classmethod
    def parse(cls, algo: Mapping[str, Any], model: Mapping[str, Any]) -> Self:
        """From the `algo` section of a config, and the networks in its `model` section."""
        algorithm = ALGORITHMS.parse(algo, "algo")
        for key, _ in flatten(model):
            if key.split(".")[0] not in algorithm.roles:
                if isinstance(model[extra := key.split(".")[0]], Mapping) and "name" in model[extra]:
                    raise UserError(f"algo={algorithm.name} has no {extra} network. Leave model/{extra} out.")
                known = flatten({role: model.get(role, {}) for role in algorithm.roles}, "model.")
                raise UserError(unknown_key(f"model.{key}", ["model.hidden", *dict(known)], algorithm.name))
        for role in algorithm.roles:
            if not isinstance(model.get(role), Mapping):
                raise UserError(f"algo={algorithm.name} needs a {role} network. Choose one with model/{role}=NAME.")
        models = {role: NETWORKS.parse(model[role], f"model.{role}") for role in algorithm.roles}
        for role, kind in algorithm.roles.items():
            if models[role].kind != kind:
                raise UserError(
                    f"algo={algorithm.name} cannot use the {models[role].name} network as its {role}. "
                    f"Choose model/{role}={' or '.join(networks_of_kind(kind))}."
                )
        return cls(algorithm, models)

    def describe(self) -> dict[str, Any]:
        """The arguments of `parse`."""
        return {"algo": self.algorithm.model_dump(), "model": {role: m.model_dump() for role, m in self.models.items()}}

    def networks(self, observation_size: int, action_size: int, seed: int) -> nn.ModuleDict:
        """Fresh networks on the CPU. Their weights depend on `seed` alone, and the global generator is untouched."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return nn.ModuleDict({role: m.build(observation_size, action_size) for role, m in self.models.items()})
