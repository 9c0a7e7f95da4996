"""How much device memory one more run in a stack takes."""

import math

from fql_trainer.algorithms.agent import Agent
from fql_trainer.learner.feed import BLOCK
from fql_trainer.sizes import Sizes

#: A weight, its two Adam moments, its gradient, and at most a target and reduced-precision copies.
COPIES_OF_A_WEIGHT = 6
#: Before and after the activation, after LayerNorm, and their gradients; a critic is passed twice.
COPIES_OF_AN_ACTIVATION = 10


def bytes_a_run(agent: Agent, sizes: Sizes, batch_size: int, online_steps: int = 0) -> int:
    """An upper estimate. `scripts/benchmark --measure memory` prints it beside the measured figure."""
    networks = agent.networks(sizes, seed=0)
    weights = sum(weight.numel() for weight in networks.parameters())
    units = sum(bias.numel() for name, bias in networks.named_parameters() if "bias" in name and "norm" not in name)
    action = sizes.action_size * agent.algorithm.action_steps
    noise = sum(noise.width or action for noise in agent.algorithm.loss(networks).noise.values())
    transition = 2 * (sizes.observation_size + sizes.state_size) + action + 2
    rows = batch_size * sizes.agents * math.prod(agent.algorithm.steps_in_a_row(networks))
    batches = rows * (COPIES_OF_AN_ACTIVATION * units + BLOCK * (transition + noise))
    return 4 * (COPIES_OF_A_WEIGHT * weights + batches + online_steps * sizes.agents * transition)
