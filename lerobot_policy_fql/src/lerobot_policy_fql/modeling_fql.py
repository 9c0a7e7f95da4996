"""An fql_trainer policy behind LeRobot's interface."""

from collections import deque
from pathlib import Path
from typing import Any, NoReturn

import torch
from lerobot.policies.pretrained import PreTrainedPolicy
from torch import Tensor

import fql_trainer
from fql_trainer.policy.archive import stored_checksum
from fql_trainer.serving.lerobot import WEIGHTS, described
from lerobot_policy_fql.configuration_fql import NO_TRAINING, FQLConfig


class FQLPolicy(PreTrainedPolicy):
    """Get one from `from_pretrained`. It has no networks until then, so it can never act with random weights."""

    config_class = FQLConfig
    name = "fql"
    policy: fql_trainer.Policy

    def __init__(self, config: FQLConfig, **unused: Any) -> None:
        super().__init__(config)
        config.validate_features()
        self._action_queue: deque[Tensor] = deque()

    @classmethod
    def _load_as_safetensor(cls, model: "FQLPolicy", model_file: str, map_location: str, strict: bool) -> "FQLPolicy":
        """Always strictly, whatever LeRobot asks for."""
        policy, config = fql_trainer.load_policy(model_file), model.config
        if stored_checksum(Path(model_file)) != config.weights_checksum:
            raise ValueError(f"{model_file} holds other weights than its config.json describes. Export it again.")
        model._facts = facts = described(policy)
        joints, given = facts["action_feature_names"] or [], config.action_feature_names or []
        if any(mine != theirs and mine in given for mine, theirs in zip(joints, given, strict=False)):
            raise ValueError(f"The weights give the joints in the order {joints}, and not {given}. Keep that order.")
        for key in ("chunk_size", "n_action_steps"):
            if getattr(config, key) != facts[key]:
                raise ValueError(f"The weights have {key}={facts[key]}, and not {getattr(config, key)}. Keep that.")
        model.policy = policy
        return model

    def _save_pretrained(self, save_directory: Path) -> None:
        self.config.weights_checksum = stored_checksum(self.policy.save(save_directory / WEIGHTS))
        self.config._save_pretrained(save_directory)

    def reset(self) -> None:
        self._action_queue.clear()
        self.policy.reset()

    def select_action(self, batch: dict[str, Any], noise: Tensor | None = None) -> Tensor:
        if not self._action_queue:
            self._action_queue.extend(self.predict_action_chunk(batch, noise).unbind(1))
        return self._action_queue.popleft()

    def predict_action_chunk(self, batch: dict[str, Any], noise: Tensor | None = None) -> Tensor:
        """[batch, chunk_size, joints]. Any `noise` is [batch, policy.noise_size]."""
        parts = [_as_a_vector(batch, name, feature) for name, feature in self._facts["input_features"].items()]
        task = batch.get("task") if self._facts["tasks"] else None
        actions = self.policy.act_chunk(
            torch.cat(parts, -1).numpy(),
            task=task if task and any(task) else None,
            noise=None if noise is None else noise.cpu().numpy(),
        )
        return torch.from_numpy(actions).float().to(self.policy.device)

    def forward(self, batch: dict[str, Tensor]) -> NoReturn:
        raise NotImplementedError(NO_TRAINING)

    def get_optim_params(self) -> NoReturn:
        raise NotImplementedError(NO_TRAINING)


def _as_a_vector(batch: dict[str, Any], name: str, feature: dict[str, Any]) -> Tensor:
    """LeRobot's frames have their channels first, and run from 0 to 1. The policy's are bytes, channels last."""
    if name not in batch or list(batch[name].shape[1:]) != feature["shape"]:
        found = f"shape {list(batch[name].shape)}" if name in batch else f"only {', '.join(batch)}"
        raise ValueError(f"The policy needs a batch of {name} with the shape {feature['shape']}, and got {found}.")
    values = batch[name].cpu()
    if feature["type"] == "VISUAL":
        values = ((255 * values.float()).round() if values.is_floating_point() else values).movedim(1, -1)
    return values.flatten(1).float()
