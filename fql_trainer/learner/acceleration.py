"""The switches of the fast path, and what `auto` picks for each."""

import contextlib
import dataclasses
import logging
from collections.abc import Collection, Iterator

import torch
from torch.fx import GraphModule

from fql_trainer import torch_internals
from fql_trainer.errors import UserError
from fql_trainer.learner.products import Recipe, is_large, reducible
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.learner.streams import CPU_LANES
from fql_trainer.learner.tracing import count_flops

log = logging.getLogger(__name__)

# A rough model of what compiling costs and saves. It reads the graph and not the clock, so that the
# same command always makes the same choice and gives the same numbers.
SECONDS_TO_COMPILE_AN_OPERATION = 0.08
SECONDS_SAVED_AN_OPERATION = {"cpu": 4e-6, "gpu": 1.5e-6}
SECONDS_SAVED_A_FLOP = {"cpu": 2.5e-12, "gpu": 2e-14}
#: For each number that an operation gives. Fusing saves its trip through memory, which counts in a wide stack.
SECONDS_SAVED_A_NUMBER = {"cpu": 1.5e-10, "gpu": 0.0}
FLOPS_FOR_ONE_THREAD, FLOPS_FOR_LANES = 2e8, 1e10


@dataclasses.dataclass(frozen=True)
class Acceleration:
    """What the learner uses. With the defaults it runs the plain update, run by run."""

    compile: bool = False
    cuda_graph: bool = False
    streams: bool = False
    precision: str = "float32"
    #: Whether the update is one flat graph for the whole stack. Every other switch needs this.
    traced: bool = False
    #: Whether the products suit the device: padded on a GPU, and through oneDNN on a CPU.
    tuned_products: bool = False

    def __str__(self) -> str:
        if not self.traced:
            return "the plain update, untraced"
        parts = ["compiled" if self.compile else "not compiled", self.precision]
        return ", ".join(parts + ["in a CUDA graph"] * self.cuda_graph + ["on several streams"] * self.streams)

    def recipe(self, device: torch.device) -> Recipe:
        gpu, bfloat16 = is_gpu(device), self.precision == "bfloat16"
        return Recipe(
            bfloat16=bfloat16,
            emulated=bfloat16 and not gpu and not has_bfloat16(device),
            padded=self.tuned_products and gpu,
            onednn=self.tuned_products and not gpu and torch_internals.onednn_is_faster(),
        )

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


def choose(
    settings: LearnerSettings, graph: GraphModule, observations: Collection[int], device: torch.device
) -> Acceleration:
    """Resolves each `auto` for the update `graph`. `observations` are positions among that graph's inputs."""
    gpu, native = is_gpu(device), has_bfloat16(device)
    if settings.precision == "bfloat16" and not native:
        log.warning("This device has no bfloat16 instructions, so trainer.precision=bfloat16 is slower than float32.")
    kind, operations = "gpu" if gpu else "cpu", len(graph.graph.nodes)
    saved = SECONDS_SAVED_AN_OPERATION[kind] * operations + SECONDS_SAVED_A_FLOP[kind] * count_flops(graph)
    values = (node.meta.get("val") for node in graph.graph.nodes if node.op == "call_function")
    saved += SECONDS_SAVED_A_NUMBER[kind] * sum(own.numel() for own in values if isinstance(own, torch.Tensor))
    compiling_pays = saved * settings.last_step > SECONDS_TO_COMPILE_AN_OPERATION * operations
    bfloat16_pays = native and (gpu or any(map(is_large, reducible(graph, observations))))
    best_precision = "bfloat16" if bfloat16_pays else "float32"
    compiled = compiling_pays if settings.compile == "auto" else settings.compile
    precision = best_precision if settings.precision == "auto" else settings.precision
    streams_pay = compiled and not gpu and _lanes_pay(graph)
    return Acceleration(
        compile=compiled,
        cuda_graph=gpu if settings.cuda_graph == "auto" else settings.cuda_graph,
        streams=streams_pay if settings.streams == "auto" else settings.streams,
        precision=precision,
        traced=True,
        tuned_products=True,
    )


def _lanes_pay(graph: GraphModule) -> bool:
    """Whether parallel CPU threads are faster, as measured. Only a large update repays the cost of many subgraphs."""
    return count_flops(graph) >= FLOPS_FOR_LANES and torch.get_num_threads() == CPU_LANES


@contextlib.contextmanager
def threads_for(flops: float) -> Iterator[None]:
    """One thread for a small update: sharing out its operations takes longer than they do."""
    before = torch.get_num_threads()
    if flops < FLOPS_FOR_ONE_THREAD:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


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
