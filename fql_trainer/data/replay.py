"""The dataset, scaled and on the device, under TorchRL's keys."""

import torch
from tensordict import TensorDict
from torch import Tensor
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
            "done": tensor(dataset.last)[:, None],
        },
        batch_size=[len(dataset)],
    )
    return ReplayBuffer(storage=TensorStorage(transitions.to(device), device=device))


def read_windows(replay: ReplayBuffer, rows: Tensor, length: int = 1, next_action: bool = False) -> TensorDict:
    """The transitions that start at `rows` and span up to `length` steps, but never an episode's end.

    Under `next` stand the window's rewards [..., length], padded with zeros, and what its last step led
    to. They are not discounted here, because stacked runs may differ in γ. The next action means nothing
    where `done` is set.
    """
    data = replay[:]  # `replay[rows]` would copy the indices to the host, and so wait for the device
    batch, last = data[rows], rows
    if length > 1:
        window = (rows[..., None] + torch.arange(length, device=rows.device)).clamp(max=len(replay) - 1)
        done = data["next", "done"][window, 0].long()
        inside = done.cumsum(-1) == done  # no end lies before this step
        steps = inside.sum(-1)
        last = rows + steps - 1
        batch["next"] = data["next"][last]
        batch["next", "reward"] = data["next", "reward"][window, 0] * inside
        batch["steps_to_next_obs"] = steps
    if next_action:
        batch["next", "action"] = data["action"][torch.where(batch["next", "done"][..., 0], last, last + 1)]
    return batch
