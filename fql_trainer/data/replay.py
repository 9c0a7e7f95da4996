"""The dataset, scaled and on the device, under TorchRL's keys."""

import torch
from tensordict import TensorDict
from torchrl.data import ReplayBuffer, TensorStorage

from fql_trainer.data.dataset import Dataset
from fql_trainer.data.scaling import Scaling

#: The FQL authors keep the data's actions this far inside the box.
ACTION_LIMIT = 1 - 1e-5


def make_replay(dataset: Dataset, scaling: Scaling, device: torch.device) -> ReplayBuffer:
    tensor = torch.from_numpy
    transitions = TensorDict(
        observation=scaling.observation_in(tensor(dataset.observations)),
        action=scaling.action_in(tensor(dataset.actions)).clamp_(-ACTION_LIMIT, ACTION_LIMIT),
        next={
            "observation": scaling.observation_in(tensor(dataset.next_observations)),
            "reward": scaling.reward_in(tensor(dataset.rewards))[:, None],
            "terminated": tensor(dataset.terminated)[:, None],
        },
        batch_size=[len(dataset)],
    )
    return ReplayBuffer(storage=TensorStorage(transitions.to(device), device=device))
