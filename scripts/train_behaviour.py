"""Train a behaviour policy to bundle with a preset, by soft actor-critic (Haarnoja et al. 2018).

    python scripts/train_behaviour.py HalfCheetah-v5 fql_trainer/envs/behaviours/halfcheetah.safetensors

Only the policy's mean is kept, in the layout that `fql_trainer.envs.behaviour` reads.
"""

import argparse
import copy
import json
import math

import gymnasium as gym
import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

WIDTH, BATCH, RANDOM_STEPS = 256, 256, 5_000
DISCOUNT, TAU = 0.99, 0.005


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs)
    )


def smallest_q(critics: nn.ModuleList, observation: Tensor, action: Tensor) -> Tensor:
    pair = torch.cat([observation, action], -1)
    return torch.minimum(critics[0](pair), critics[1](pair))[:, 0]


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()


class SAC:
    def __init__(self, observation_size: int, action_size: int) -> None:
        self.action_size = action_size
        self.actor = mlp(observation_size, 2 * action_size)
        self.critics = nn.ModuleList(mlp(observation_size + action_size, 1) for _ in range(2))
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = torch.zeros((), requires_grad=True)
        self.actor_adam = torch.optim.Adam(self.actor.parameters(), 3e-4, fused=True)
        self.critic_adam = torch.optim.Adam(self.critics.parameters(), 1e-3, fused=True)
        self.alpha_adam = torch.optim.Adam([self.log_alpha], 1e-3)

    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """A squashed Gaussian action and its log-density."""
        mean, raw = self.actor(observation).chunk(2, -1)
        log_std = -5 + 3.5 * (raw.tanh() + 1)
        noise = torch.randn_like(mean)
        action = torch.tanh(mean + log_std.exp() * noise)
        gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        return action, (gaussian - torch.log(1 - action.square() + 1e-6)).sum(-1)

    def update_critics(self, observation: Tensor, action: Tensor, reward: Tensor, alive: Tensor, after: Tensor) -> None:
        with torch.no_grad():
            next_action, log_prob = self.sample(after)
            value = smallest_q(self.targets, after, next_action) - self.log_alpha.exp() * log_prob
            target = reward + DISCOUNT * alive * value
        pair = torch.cat([observation, action], -1)
        descend(self.critic_adam, torch.stack([(q(pair)[:, 0] - target).square().mean() for q in self.critics]).sum())
        for old, new in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            old.lerp_(new.detach(), TAU)

    def update_actor(self, observation: Tensor) -> None:
        action, log_prob = self.sample(observation)
        alpha = self.log_alpha.exp()
        descend(self.actor_adam, (alpha.detach() * log_prob - smallest_q(self.critics, observation, action)).mean())
        descend(self.alpha_adam, -alpha * (log_prob.detach() - self.action_size).mean())

    def mean_weights(self) -> dict[str, Tensor]:
        """The actor without its log-std outputs."""
        weights: dict[str, Tensor] = {}
        for index, layer in enumerate(list(self.actor)[::2]):
            rows = self.action_size if layer is self.actor[-1] else WIDTH
            weights |= {f"{index}.{name}": value.detach()[:rows].clone() for name, value in layer.named_parameters()}
        return weights


def train(env_id: str, steps: int, seed: int) -> SAC:
    torch.manual_seed(seed)
    env = gym.wrappers.RescaleAction(gym.make(env_id), np.float32(-1), np.float32(1))
    observation_size, action_size = gym.spaces.flatdim(env.observation_space), gym.spaces.flatdim(env.action_space)
    agent = SAC(observation_size, action_size)
    replay = [
        torch.zeros(steps, *shape) for shape in [(observation_size,), (action_size,), (), (), (observation_size,)]
    ]
    observation, total = torch.tensor(env.reset(seed=seed)[0]).float(), 0.0
    for step in range(steps):
        with torch.no_grad():
            action = 2 * torch.rand(action_size) - 1 if step < RANDOM_STEPS else agent.sample(observation)[0]
        after, reward, terminated, truncated, _ = env.step(action.numpy())
        for column, value in zip(replay, [observation, action, reward, not terminated, after], strict=True):
            column[step] = torch.as_tensor(value)
        total += float(reward)
        if terminated or truncated:
            print(f"step {step + 1}: return {total:.0f}", flush=True)
            after, total = env.reset()[0], 0.0
        observation = torch.tensor(after).float()
        if step >= RANDOM_STEPS:
            rows = torch.randint(step + 1, (BATCH,))
            batch = [column[rows] for column in replay]
            agent.update_critics(*batch)
            for _ in range(2 * (step % 2)):
                agent.update_actor(batch[0])
    return agent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("env_id")
    parser.add_argument("out")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)  # these networks are too small to gain from more
    agent = train(args.env_id, args.steps, args.seed)
    origin = {"env_id": args.env_id, "algorithm": "SAC", "steps": args.steps, "seed": args.seed}
    save_file(agent.mean_weights(), args.out, metadata={"origin": json.dumps(origin)})


if __name__ == "__main__":
    main()
