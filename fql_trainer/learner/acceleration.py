"""The switches of the fast path, and what `auto` picks for each."""

import contextlib
import dataclasses
import logging
from collections.abc import Collection, Iterator

import torch
from torch.fx import GraphModule

from fql_trainer.learner.products import ProductOptions, is_large, reducible
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.support import torch_internals
from fql_trainer.support.errors import UserError

log = logging.getLogger(__name__)

#: On a GPU, compiling takes a minute or two, which a shorter run would not win back.
STEPS_TO_COMPILE = 50_000
OLDEST_FOR_TRITON = (7, 0)


@dataclasses.dataclass(frozen=True)
class Acceleration:
    """What the learner uses. With the defaults it runs the plain update, run by run."""

    #: By Inductor on a GPU, and by `learner.cpu` on a CPU.
    compile: bool = False
    cuda_graph: bool = False
    streams: bool = False
    precision: str = "float32"
    #: Whether the update is a flat graph. Every other switch needs this.
    traced: bool = False
    #: Whether the products are padded to the shapes that a GPU is fastest on.
    tuned_products: bool = False

    def __str__(self) -> str:
        if not self.traced:
            return "the plain update, untraced"
        parts = ["compiled" if self.compile else "not compiled", self.precision]
        if self.cuda_graph:
            parts.append("in a CUDA graph")
        if self.streams:
            parts.append("on several streams")
        return ", ".join(parts)

    def recipe(self, device: torch.device) -> ProductOptions:
        bfloat16 = self.precision == "bfloat16"
        emulated = bfloat16 and not is_gpu(device) and not has_bfloat16(device)
        return ProductOptions(bfloat16=bfloat16, emulated=emulated, padded=self.tuned_products)

    def uses_tf32(self, device: torch.device) -> bool:
        """As the FQL authors' code does. In bfloat16 only first layers are float32, and they must not round."""
        return self.traced and self.precision == "float32" and is_gpu(device)

    def rounding(self, device: torch.device) -> float:
        """The largest relative error of a product's operand."""
        return 2.0 ** -(8 if self.precision == "bfloat16" else 11 if self.uses_tf32(device) else 24)


def is_gpu(device: torch.device) -> bool:
    return device.type != "cpu"


def has_bfloat16(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) >= (8, 0) if is_gpu(device) else torch_internals.cpu_has_bfloat16()


def require_possible(settings: LearnerSettings, device: torch.device) -> None:
    if settings.cuda_graph is True and not is_gpu(device):
        raise UserError("trainer.cuda_graph=true needs a GPU, but the device is the CPU. Use trainer.cuda_graph=auto.")


def compiles(settings: LearnerSettings, device: torch.device) -> bool:
    if settings.compile != "auto":
        return settings.compile
    if not is_gpu(device):
        return True
    return settings.last_step >= STEPS_TO_COMPILE and torch.cuda.get_device_capability(device) >= OLDEST_FOR_TRITON


def choose(
    settings: LearnerSettings, graph: GraphModule, observations: Collection[int], device: torch.device, runs: int
) -> Acceleration:
    """Resolves each `auto` for the update `graph`. `observations` are positions among that graph's inputs."""
    gpu, native = is_gpu(device), has_bfloat16(device)
    if settings.precision == "bfloat16" and not native:
        log.warning("This device has no bfloat16 instructions, so trainer.precision=bfloat16 is slower than float32.")
    bfloat16_pays = native and (gpu or any(map(is_large, reducible(graph, observations))))
    best_precision = "bfloat16" if bfloat16_pays else "float32"
    cuda_graph = gpu if settings.cuda_graph == "auto" else settings.cuda_graph
    # A stack fills the GPU by itself. Outside a CUDA graph, switching streams costs the host more than it saves.
    streams_pay = runs == 1 and cuda_graph
    return Acceleration(
        compile=compiles(settings, device),
        cuda_graph=cuda_graph,
        streams=gpu and (streams_pay if settings.streams == "auto" else settings.streams),
        precision=best_precision if settings.precision == "auto" else settings.precision,
        traced=True,
        tuned_products=gpu,
    )


@contextlib.contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Torch has an old and a new setting for this, and raises if they disagree. The old one's setter writes both.

    Convolutions follow it. They also keep to cuDNN's repeatable algorithms, or a resumed run would end otherwise.
    """
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    matmul.allow_tf32 = allowed
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=allowed):
            yield
    finally:
        matmul.allow_tf32 = before == "tf32"
        matmul.fp32_precision = before
