"""Comparing a few accelerated updates with plain ones, and finding the acceleration at fault if they differ."""

import dataclasses
import functools
import logging
import math
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from fql_trainer.learner.acceleration import Acceleration
from fql_trainer.learner.objective import Tensors, network_of
from fql_trainer.support.device import is_out_of_memory
from fql_trainer.support.errors import NoMemoryError, first_line

log = logging.getLogger(__name__)

#: Each switch and its name in a message, with those first that the later ones build on.
SWITCHES = {
    "traced": "Tracing",
    "precision": "bfloat16",
    "tuned_products": "Tuning the matrix products",
    "compile": "Compiling",
    "streams": "Using several streams",
    "cuda_graph": "Capturing a CUDA graph",
}

# Rounding by ε flips a share ε of the ReLUs, and of the signs on which Adam's first steps rest. So the length of a
# difference goes with √ε. These are the factors on it, and the least share of a change that is ever held against it.
TOLERANCE_OF_GRADIENTS, TOLERANCE_OF_WEIGHTS, LEAST_TOLERANCE = 2, 8, 0.01
#: Some updates amplify rounding more, such as one with exp(β·advantage) in it. To measure that, the plain updates are
#: repeated this often from weights disturbed by ε, and a difference may be this many times the largest that results.
DISTURBANCES, MARGIN = 3, 4
#: Numbers of one tensor. Every layer of the papers' networks has fewer.
MOST_COMPARED = 2**20


class Reference:
    """What a few plain updates do to one run.

    Args:
        start: The run's state and totals. They are not copied, and must be unchanged when `disagreement` is called.
        plain: Returns them as they are after the plain updates from the given ones, which it leaves unchanged.
    """

    def __init__(self, start: Tensors, plain: Callable[[Tensors], Tensors]) -> None:
        self._start, self._plain = start, plain
        self._end = _sampled(plain(start))
        self._change, self._size = self.distances(start), _lengths(self._end)

    def distances(self, end: Tensors) -> Tensors:
        """How far each part of `end` lies from the plain result."""
        return _lengths(_sampled(end), self._end)

    def disagreement(self, differences: Tensors, rounding: float) -> str | None:
        """In words, which of those `distances` is larger than a relative error of `rounding` explains."""
        if not torch.stack([*self._size.values()]).isfinite().all():
            return None  # the run diverges at once, which training reports
        allowed = {}
        for part, change in self._change.items():
            factor = TOLERANCE_OF_WEIGHTS if part.endswith("weights") else TOLERANCE_OF_GRADIENTS
            spacing = torch.finfo(torch.float32).eps * self._size[part]  # a tiny change is mostly rounding
            allowed[part] = max(factor * math.sqrt(rounding), LEAST_TOLERANCE) * change + 4 * spacing
        beyond = [part for part in allowed if not differences[part] <= allowed[part]]
        if beyond:
            again = self.distances(self._plain(self._start))
            if not all(again[part] <= allowed[part] for part in beyond):
                return "the plain update gives another result each time"
        for seed in range(DISTURBANCES):
            if beyond:
                effect = self._effect_of_rounding(rounding, seed)
                beyond = [part for part in beyond if not differences[part] <= allowed[part] + MARGIN * effect[part]]
        if not beyond:
            return None
        share = float(differences[beyond[0]] / self._change[beyond[0]])
        return f"{beyond[0]} differ from the plain update's" + (
            f" by {share:.0%} of their change" if math.isfinite(share) else ""
        )

    def _effect_of_rounding(self, rounding: float, seed: int) -> Tensors:
        generator, size = torch.Generator().manual_seed(seed), max(rounding, 4 * torch.finfo(torch.float32).eps)
        disturbed = dict(self._start)
        for name, value in self._start.items():
            if _part(name).endswith("weights") and value.is_floating_point():
                disturbed[name] = value * (1 + size * torch.randn(value.shape, generator=generator).to(value.device))
        end = self._plain(disturbed)
        return self.distances({name: end[name].float() - disturbed[name].float() + self._start[name] for name in end})


def _sampled(tensors: Tensors) -> Tensors:
    """Of a very large tensor only evenly spaced numbers are compared, so that the check needs little memory."""

    def sample(value: Tensor) -> Tensor:
        stride = value.numel() // MOST_COMPARED + 1
        while math.gcd(stride, value.shape[-1]) > 1:  # or some columns would never be compared
            stride += 1
        return value.flatten()[::stride].clone()

    return {name: sample(value) if value.numel() > MOST_COMPARED else value for name, value in tensors.items()}


def _part(name: str) -> str:
    """Tensors are compared in groups, which average out the luck of single numbers."""
    if name.startswith("totals.") or "." not in name:
        return "the losses" if "." in name else "the settings"
    kinds = {"adam_mean.": "gradients", "adam_square.": "squared gradients", "target_": "target weights"}
    kind = next((kind for prefix, kind in kinds.items() if name.startswith(prefix)), "weights")
    return f"the {network_of(name)} network's {kind}"


def _lengths(tensors: Tensors, others: Tensors | None = None) -> Tensors:
    """The Euclidean length of each part of `tensors`, or its distance from that of `others`."""
    lengths: dict[str, list[Tensor]] = defaultdict(list)
    for name, value in tensors.items():
        difference = value.float() - others[name].float() if others else value.float()
        lengths[_part(name)].append(torch.linalg.vector_norm(difference))
    return {part: torch.linalg.vector_norm(torch.stack(each)) for part, each in lengths.items()}


def what_works(wanted: Acceleration, check: Callable[[Acceleration], str | None]) -> Acceleration:
    """`wanted`, without any switch at fault. It is the last that has passed, unless none has.

    `check` tries a set of switches, and returns what disagreed, or raises.
    """

    @functools.cache
    def fault(acceleration: Acceleration) -> str | None:
        try:
            disagreement = check(acceleration)
        except Exception as error:  # a missing compiler or an old driver can raise nearly anything
            if is_out_of_memory(error):  # no switch is to blame, and one that is turned off stays off at every resume
                raise NoMemoryError(
                    f"The device ran out of memory before the first update ({first_line(error)[:100]}). Stop any other "
                    "program that uses it, or lower sweep.stack, trainer.batch_size or model.hidden."
                ) from error
            return f"failed, so training goes on without it: {first_line(error)}."
        return disagreement and f"failed the self-check, so training goes on without it: {disagreement}."

    if not fault(wanted):
        return wanted
    sound = Acceleration()
    for switch, name in SWITCHES.items():
        more = dataclasses.replace(sound, **{switch: getattr(wanted, switch)})
        if more != sound and (cause := fault(more)):
            log.warning("%s %s", name, cause)
        else:
            sound = more
        if not sound.traced:
            log.warning(
                "Training falls back to the plain update, which runs eagerly and is much slower. Check whether the "
                "loss keeps a Python value that changes between calls."
            )
            break
    return sound
