"""The `config.json` of an exported folder."""

from dataclasses import dataclass, field
from typing import NoReturn

from lerobot.configs import PreTrainedConfig

NO_TRAINING = "LeRobot only runs this policy. Train it with fql-trainer, and export it with --format lerobot."


@PreTrainedConfig.register_subclass("fql")
@dataclass
class FQLConfig(PreTrainedConfig):
    """It describes the weights, whichever of fql_trainer's algorithms made them, and is checked against them."""

    chunk_size: int = 1
    n_action_steps: int = 1
    state_feature_names: list[str] | None = None
    #: LeRobot puts a robot's joints in this order.
    action_feature_names: list[str] | None = None
    tasks: list[str] = field(default_factory=list)
    weights_checksum: str = ""

    @property
    def observation_delta_indices(self) -> None:
        return None

    @property
    def action_delta_indices(self) -> list[int]:
        return list(range(self.chunk_size))

    @property
    def reward_delta_indices(self) -> None:
        return None

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError(NO_TRAINING)

    def get_scheduler_preset(self) -> None:
        return None

    def validate_features(self) -> None:
        if not self.weights_checksum:
            raise ValueError(NO_TRAINING)
