"""How much device memory one more run in a stack takes."""

import torch

from fql_trainer.algorithms.agent import Agent
from fql_trainer.learner.feed import BLOCK

#: A weight, its two Adam moments, its gradient, and at most a target and reduced-precision copies.
COPIES_OF_A_WEIGHT = 6
#: Before and after the activation, after LayerNorm, and their gradients; a critic is passed twice.
COPIES_OF_AN_ACTIVATION = 10


def bytes_a_run(agent: Agent, observation_size: int, action_size: int, batch_size: int) -> int:
    """An upper estimate. `scripts/benchmark --measure memory` prints it beside the measured figure."""
    with torch.device("meta"):
        networks = agent.networks(observation_size, action_size, seed=0)
    weights = sum(weight.numel() for weight in networks.parameters())
    units = sum(bias.numel() for name, bias in networks.named_parameters() if "bias" in name and "norm" not in name)
    inputs = 2 * observation_size + 4 * action_size + 3  # a transition and its noise
    return 4 * (COPIES_OF_A_WEIGHT * weights + batch_size * (COPIES_OF_AN_ACTIVATION * units + BLOCK * inputs))
