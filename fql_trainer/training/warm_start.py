"""`trainer.init_from`: a new run from another's weights and scaling."""

import logging
from dataclasses import replace

import torch

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.learner.objective import Tensors, network_of
from fql_trainer.models.encoders import Small
from fql_trainer.models.settings import MLPSettings
from fql_trainer.policy.compatibility import require_same_spec
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import read_policy
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.support.errors import UserError
from fql_trainer.support.schema import flatten
from fql_trainer.training.wider_bounds import with_wider_bounds

log = logging.getLogger(__name__)


def warm_start(source: str, agent: Agent, fitted: Preprocessor) -> tuple[Tensors, Preprocessor]:
    """The first weights and targets, and the preprocessor. `fitted` is the one that the new data would have got."""
    policy, what = read_policy(source)[0], f"trainer.init_from={source}"
    require_same_spec(what, policy.spec, fitted.spec)
    if (history := policy.spec.history) != fitted.spec.history:
        keys = f"model.history={history.steps} model.history_actions={str(history.actions).lower()}"
        raise UserError(f"{what} has {keys}. Set the same here.")
    if policy.spec.relative != fitted.spec.relative:
        pairs = ",".join(f"{at}:{place}" for at, place in policy.spec.relative.items())
        has = f"learns offsets, by the places {{{pairs}}}" if pairs else "has dataset.relative_actions=false"
        raise UserError(f"{what} {has}. Set the same dataset.relative_actions here.")
    if fitted.spec.observation.images and (before := _encoder(policy.agent)) != _encoder(agent):
        keys = " ".join(
            f"model.encoder.{key}={str(value).replace(' ', '')}" for key, value in before.items() if key != "kind"
        )
        raise UserError(f"{what} has model/encoder={before['kind']} {keys}. Set the same here.")
    shared = _shared_networks(policy.agent, agent, what)
    weights = {name: value for name, value in policy.networks.state_dict().items() if network_of(name) in shared}
    weights |= _shared_encoder(policy, agent)
    log.info(f"Starting from the scaling and these networks of {source}: {', '.join(shared)}.")

    preprocessor = policy.scaling
    preprocessor.spec = replace(preprocessor.spec, max_change=fitted.spec.max_change)
    preprocessor.endless.copy_(fitted.endless)
    preprocessor = with_wider_bounds(weights, preprocessor, fitted, agent)
    if not any(agent.models[role].kind in ("critic", "value", "q_network") for role in shared if role in agent.models):
        preprocessor.reward_scale, preprocessor.reward_shift = fitted.reward_scale, fitted.reward_shift
    if not all(
        torch.equal(getattr(preprocessor, name), getattr(fitted, name)) for name in ("reward_scale", "reward_shift")
    ):
        log.warning(
            f"{what} keeps that run's reward scale ({preprocessor.reward_scale:g}) and shift "
            f"({preprocessor.reward_shift:g}), in which its critic has learnt. dataset.reward_scale, "
            "dataset.reward_shift and dataset.normalize_rewards are not used."
        )
    return weights | {f"target_{name}": value for name, value in weights.items()}, preprocessor


def _encoder(agent: Agent) -> dict[str, object]:
    return agent.encoder.model_dump(exclude={"shift", "shift_probability"})


def _shared_encoder(policy: Policy, agent: Agent) -> Tensors:
    """Another algorithm may have another network own it, but all networks that are taken over read its features."""
    if not (policy.spec.observation.images and isinstance(agent.encoder, Small)):
        return {}
    encoder = policy.networks.get_submodule(f"{policy.agent.encoder_owner}.encoder")
    return dict(encoder.state_dict(prefix=f"{agent.encoder_owner}.encoder."))


def _backbone(network: object) -> dict[str, str]:
    return {"backbone": network.backbone} if isinstance(network, MLPSettings) else {}


def _shared_networks(source: Agent, agent: Agent, what: str) -> list[str]:
    def by_role(owner: Agent) -> dict[str, dict[str, object]]:
        networks = owner.models | ({"mixer": owner.mixer} if owner.mixer else {})
        return {role: {**each.model_dump(exclude={"init"}), **_backbone(each)} for role, each in networks.items()}

    if (chunk := source.algorithm.chunk) != agent.algorithm.chunk:
        remedy = f"algo={source.algorithm.name} algo.chunk={chunk}" if chunk > 1 else "algo.chunk=1"
        raise UserError(f"{what} plans {chunk} action(s) at a time, and so must this run. Use {remedy}.")
    before, now = by_role(source), by_role(agent)
    shared = [role for role in now if role in before and before[role]["name"] == now[role]["name"]]
    if not shared:
        kinds = " ".join(f"model/{role}={network.name}" for role, network in source.models.items())
        raise UserError(f"{what} has no network that this run could use. It had algo={source.algorithm.name} {kinds}.")
    for role in shared:
        for key, value in flatten(before[role]):
            if value != dict(flatten(now[role])).get(key):
                name = f"{role if role == 'mixer' else f'model.{role}'}.{key}"
                common = (
                    f" (model.{key} sets it for every network)" if key in ("hidden", "activation", "backbone") else ""
                )
                raise UserError(f"{what} has {name}={str(value).replace(' ', '')}. Set the same here{common}.")
    return shared
