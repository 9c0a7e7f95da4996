"""`algo.ema`: a moving average of the trained weights, which is then the policy.

The learner calls the averages `ema_<name>`. A checkpoint is a policy file too, so there they have the plain names, and
the weights that Adam moves are `live_<name>`.
"""

from collections.abc import Mapping

from torch import Tensor

from fql_trainer.learner.objective import Tensors

AVERAGE, LIVE = "ema_", "live_"


def rate(decay: float, count: Tensor) -> Tensor:
    """The share of step number `count` in the average. Early ones count for more, so the first weights do not count."""
    return (1 - decay) / (1 - decay**count)


def as_stored(state: Mapping[str, Tensor]) -> Tensors:
    """The same tensors, by the names that a policy and a checkpoint have for them."""
    stored = dict(state)
    for name in [name for name in state if AVERAGE + name in state]:
        stored[LIVE + name], stored[name] = state[name], stored.pop(AVERAGE + name)
    return stored


def as_learnt(stored: Mapping[str, Tensor]) -> Tensors:
    """The reverse. Weights that were never averaged begin their average."""
    state = {name: stored.get(LIVE + name, value) for name, value in stored.items()}
    return state | {AVERAGE + name: value for name, value in stored.items()}
