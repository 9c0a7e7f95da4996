"""How much device memory one more run in a stack takes."""

import math
from typing import NamedTuple

import torch
from torch import nn

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.learner.feed import BLOCK
from fql_trainer.learner.objective import network_of
from fql_trainer.models.encoders import CameraEncoder
from fql_trainer.replay.sampler import BYTES_IN_A_WINDOW
from fql_trainer.specs import TaskSpec
from fql_trainer.support.errors import UserError

#: The rest is left for batches that are gathered ahead, for the compiler's workspaces, and for the estimate's error.
USABLE_MEMORY = 0.75


class Copies(NamedTuple):
    weight: int
    activation: int
    batch: int


#: A weight has two Adam moments, a gradient, and at most a target and reduced-precision copies. A unit is held before
#: and after the activation and after LayerNorm, each with its gradient, and a critic is passed twice. A batch is
#: gathered, scaled, held ahead and joined with each network's other inputs. Further steps come out of the
#: sampler's own budget.
AT_MOST = Copies(weight=6, activation=10, batch=8)
AT_LEAST = Copies(weight=5, activation=2, batch=2)


class Footprint(NamedTuple):
    """In bytes."""

    weights: int
    batches: int
    windows: int
    experience: int
    #: Of one observation or candidate that passes through the widest layer.
    one_row: int


def footprint(agent: Agent, spec: TaskSpec, batch_size: int, online_steps: int, copies: Copies) -> Footprint:
    stored = 2 * (spec.observation.size + spec.state_size) + spec.action.size * agent.algorithm.chunk + 2
    spec = agent.stored_spec(spec)
    frame = sum(image.stored_size * (4 if image.features else 1) for image in spec.observation.images)
    spec = spec.for_networks()
    networks, algorithm = _outline(agent, spec), agent.algorithm
    weights = sum(weight.numel() for weight in networks.parameters())
    biases = {name: bias.numel() for name, bias in networks.named_parameters() if "bias" in name and "norm" not in name}
    layers = [*biases.values()]
    more = sum((algorithm.passes(network_of(name)) - 1) * units for name, units in biases.items())
    layers += [module.units for module in networks.modules() if isinstance(module, CameraEncoder)]
    action = spec.action.size * algorithm.chunk
    noise = sum(noise.copies * (noise.width or action) for noise in algorithm.loss(networks).noise.values())
    transition = 2 * (spec.observation.raw_size + spec.state_size) + action + 2
    rows = batch_size * spec.agents * math.prod(algorithm.sequence_shape(networks))
    return Footprint(
        weights=4 * (copies.weight + bool(algorithm.ema)) * weights,
        batches=4 * rows * (copies.activation * (sum(layers) + more) + copies.batch * transition + BLOCK * (noise + 2)),
        windows=BYTES_IN_A_WINDOW * rows * (algorithm.window - 1),
        experience=online_steps * (4 * spec.agents * stored + frame),
        one_row=4 * AT_LEAST.activation * max(layers, default=action),
    )


def bytes_per_run(agent: Agent, spec: TaskSpec, batch_size: int, online_steps: int = 0) -> int:
    """An upper estimate. `scripts/benchmark --measure memory` prints it beside the measured figure."""
    run = footprint(agent, spec, batch_size, online_steps, AT_MOST)
    return run.weights + run.batches + run.windows + run.experience


def _outline(agent: Agent, spec: TaskSpec) -> nn.ModuleDict:
    """The networks without their numbers, which may be far too many to hold."""
    try:
        with torch.device("meta"):
            return agent.networks(spec, seed=0)
    except (RuntimeError, TypeError) as error:
        if "overflow" in str(error).lower():
            raise UserError("The networks have more weights than can be counted. Lower model.hidden.") from None
        return agent.networks(spec, seed=0)  # a plugin's network may read its first weights
