"""How much device memory one more run in a stack takes."""

import math

from fql_trainer.algorithms.agent import Agent
from fql_trainer.learner.feed import BLOCK
from fql_trainer.sizes import Sizes

#: A weight, its two Adam moments, its gradient, and at most a target and reduced-precision copies.
COPIES_OF_A_WEIGHT = 6
#: Before and after the activation, after LayerNorm, and their gradients; a critic is passed twice.
COPIES_OF_AN_ACTIVATION = 10


def bytes_a_run(agent: Agent, sizes: Sizes, batch_size: int) -> int:
    """An upper estimate. `scripts/benchmark --measure memory` prints it beside the measured figure."""
    networks = agent.networks(sizes, seed=0)
    weights = sum(weight.numel() for weight in networks.parameters())
    units = sum(bias.numel() for name, bias in networks.named_parameters() if "bias" in name and "norm" not in name)
    noise = sum(noise.width or sizes.action_size for noise in agent.algorithm.loss(networks).noise.values())
    inputs = 2 * (sizes.observation_size + sizes.state_size) + sizes.action_size + 2 + noise
    rows = batch_size * sizes.agents * math.prod(agent.algorithm.steps_in_a_row(networks))
    return 4 * (COPIES_OF_A_WEIGHT * weights + rows * (COPIES_OF_AN_ACTIVATION * units + BLOCK * inputs))
