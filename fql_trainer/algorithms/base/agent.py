"""An algorithm together with the settings of its networks: all that it takes to build one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import nn

from fql_trainer.algorithms.base.algorithm import ALGORITHMS, Algorithm, ValueAlgorithm
from fql_trainer.models.encoders import AnyEncoder, EncoderSettings, Small, parse_encoder
from fql_trainer.models.settings import NETWORKS, NetworkSettings, networks_of_kind, parse_network
from fql_trainer.models.widening import add_widening
from fql_trainer.preprocessing.levels import LegalActions
from fql_trainer.replay.shifts import Shift
from fql_trainer.specs import Levels, ObservationSpec, TaskSpec, Vector
from fql_trainer.support.errors import UserError
from fql_trainer.support.schema import flatten, unknown_key


@dataclass(frozen=True)
class Agent:
    algorithm: Algorithm
    models: dict[str, NetworkSettings]
    mixer: NetworkSettings | None = None
    #: It is used only if the task has images.
    encoder: AnyEncoder = field(default_factory=Small)

    @classmethod
    def parse(cls, algo: Mapping[str, Any], model: Mapping[str, Any], mixer: Mapping[str, Any] | None = None) -> Self:
        """From those sections of a config. `model` has the networks, their backbone and the image encoder."""
        algorithm, model = ALGORITHMS.parse(algo, "algo"), dict(model)
        encoder = parse_encoder(None if "encoder" in algorithm.roles else model.pop("encoder", None))
        backbone = model.pop("backbone", "mlp")
        for key, _ in flatten(model):
            if key.split(".")[0] not in algorithm.roles:
                if isinstance(model[extra := key.split(".")[0]], Mapping) and "name" in model[extra]:
                    raise UserError(f"algo={algorithm.name} has no {extra} network. Leave model/{extra} out.")
                known = flatten({role: model.get(role, {}) for role in algorithm.roles}, "model.")
                raise UserError(unknown_key(f"model.{key}", ["model.hidden", *dict(known)], algorithm.name))
        for role in algorithm.roles:
            if not isinstance(model.get(role), Mapping):
                raise UserError(f"algo={algorithm.name} needs a {role} network. Choose one with model/{role}=NAME.")
        models = {role: parse_network(model[role], f"model.{role}", backbone) for role in algorithm.roles}
        for role, kind in algorithm.roles.items():
            if models[role].kind != kind:
                raise UserError(
                    f"algo={algorithm.name} cannot use the {models[role].name} network as its {role}. "
                    f"Choose model/{role}={' or '.join(networks_of_kind(kind))}."
                )
        _require_alike_copies(algorithm, models)
        if mixer is None:
            return cls(algorithm, models, encoder=encoder)
        if not isinstance(mixer, Mapping) or (parsed := NETWORKS.parse(mixer, "mixer")).kind != "mixer":
            raise UserError(f"That is no mixer. Choose mixer={' or '.join(networks_of_kind('mixer'))}.")
        if not algorithm.serves_teams:
            raise UserError(
                f"algo={algorithm.name} trains one agent, and takes no mixer. Leave mixer out, or for a team use "
                "algo=dqn for discrete actions or algo=fql for continuous ones. Independent learners are mixer=iql "
                "with either."
            )
        return cls(algorithm, models, parsed, encoder)

    @property
    def encoder_owner(self) -> str:
        """The network that trains a shared encoder."""
        owner = self.algorithm.encoder_owner
        return owner if owner in self.models else next(iter(self.models))

    def describe(self) -> dict[str, Any]:
        """The arguments of `parse`."""
        models = {role: model.model_dump() for role, model in self.models.items()}
        models |= {} if self.encoder == Small() else {"encoder": self.encoder.model_dump()}
        return {"algo": self.algorithm.model_dump(), "model": models, "mixer": self.mixer and self.mixer.model_dump()}

    def require_fit(self, data: str, spec: TaskSpec) -> None:
        name = self.algorithm.name
        if self.encoder != Small() and not spec.observation.images:
            raise UserError(
                f"model/encoder chooses an encoder for images, but {data} has none: it has {spec}. Leave it out, or "
                "see with `fql-trainer inspect` which of the data's arrays are read."
            )
        if spec.team and self.mixer is None:
            fits = self.algorithm.serves_teams and self.algorithm.discrete == spec.action.discrete
            algorithm = "" if fits else f" with algo={'dqn' if spec.action.discrete else 'fql'}"
            raise UserError(
                f"{data} is a team's data: it has {spec}. Say how their values combine: add mixer=qmix, mixer=vdn or "
                f"mixer=iql{algorithm}. If the arrays' second axis is not agents, say what it is: "
                "dataset.second_axis=environments for parallel environments, time for a row of steps in each episode, "
                "or features for one agent's matrix."
            )
        if self.mixer is not None and not spec.team:
            raise UserError(
                f"mixer={self.mixer.name} is for a team, but {data} has one agent. Leave mixer out, or save the "
                "observations and actions as [rows, agents, size]."
                + (" Implicit Q-learning is algo=iql." if self.mixer.name == "iql" else "")
            )
        if spec.action.discrete and not self.algorithm.discrete:
            quantities = " If the numbers are quantities and not labels, set dataset.actions=continuous."
            raise UserError(
                f"{data} has discrete actions, but algo={name} needs continuous ones. Use algo=dqn, or let "
                f"algo={name} round its action to a choice with dataset.actions=mixed."
                + ("" if spec.action.labels else quantities)
            )
        if self.algorithm.discrete and not spec.action.discrete:
            parts = spec.action.parts
            one_hot = len(parts) > 1 and all(isinstance(part, Levels) and part.values == (0, 1) for part in parts)
            labels = " If the numbers are labels and not quantities, set dataset.actions=discrete."
            kind = "continuous actions" if spec.action.continuous_only else "actions with levels"
            raise UserError(
                f"{data} has {kind}, but algo={name} needs discrete ones. Use algo=fql."
                + (labels if len(parts) == 1 or spec.action.continuous_only else "")
                + (" If each row is a one-hot vector, set dataset.actions=discrete." if one_hot else "")
            )

    def critic_to_guide(self, what: str) -> ValueAlgorithm:
        if not isinstance(self.algorithm, ValueAlgorithm) or self.algorithm.discrete:
            cause = "already takes its best choice" if self.algorithm.discrete else "has no critic"
            raise UserError(
                f"{what} let a critic guide continuous actions, but algo={self.algorithm.name} {cause}. "
                "Leave them out, or use algo=fql."
            )
        return self.algorithm

    def reads_state(self, spec: TaskSpec) -> bool:
        return self.mixer is not None and bool(self.networks(spec, seed=0)["mixer"].reads_state)

    def shift_for(self, spec: TaskSpec) -> Shift | None:
        return (
            self.encoder.augmentation if spec.observation.images and isinstance(self.encoder, EncoderSettings) else None
        )

    def stored_spec(self, spec: TaskSpec) -> TaskSpec:
        """The task, with the features that a pretrained encoder makes of its images."""
        return spec if isinstance(self.encoder, EncoderSettings) else spec.with_features(self.encoder.features)

    def networks(self, spec: TaskSpec, seed: int) -> nn.ModuleDict:
        """Fresh networks on the CPU. Their weights depend on `seed` alone, and the global generator is untouched."""
        spec = self.stored_spec(spec).for_networks()
        trained = self.encoder if spec.observation.images and isinstance(self.encoder, EncoderSettings) else None
        observation = trained.output(spec.observation) if trained else spec.observation
        action = spec.action.chunked(self.algorithm.chunk)
        if spec.team:  # the agents share their networks, which are told which agent they act for
            observation = ObservationSpec((*observation.parts, Vector(spec.agents, "agent_id")))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            networks = nn.ModuleDict({role: m.build_for(observation, action) for role, m in self.models.items()})
            for role in (role for role, model in self.models.items() if model.kind == "critic"):
                if not (action.discrete or action.continuous_only):
                    networks[role].register_forward_pre_hook(LegalActions(action))
            for role, model in self.models.items() if spec.widened else ():
                add_widening(networks[role], model.kind, action.size, getattr(self.algorithm, "flow_steps", 1))
            networks = trained.in_front_of(networks, spec.observation, self.encoder_owner) if trained else networks
            if self.mixer is not None:
                joined = spec.agents * spec.observation.size
                networks["mixer"] = self.mixer.build(spec.state_size or joined, spec.agents)
        return networks


def _require_alike_copies(algorithm: Algorithm, models: Mapping[str, NetworkSettings]) -> None:
    for copy, source in (pair for phase in algorithm.phases() for pair in phase.copies.items()):
        first, second = (models[role.removeprefix("target_")].model_dump(exclude={"init"}) for role in (copy, source))
        if differing := [key for key in first | second if first.get(key) != second.get(key)]:
            raise UserError(
                f"In algo={algorithm.name}, the {copy} begins as a copy of the {source}. Give model.{copy}."
                f"{differing[0]} and model.{source}.{differing[0]} the same value."
            )
