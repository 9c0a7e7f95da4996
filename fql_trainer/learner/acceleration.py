"""The switches of the fast path: what `auto` picks, and how an update is compiled and captured."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from fql_trainer.errors import UserError
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.learner.tracing import count_flops, with_sigmoid_gelu

log = logging.getLogger(__name__)

Update = Callable[[], None]

# A rough model of what compiling costs and saves. It reads the graph and not the clock, so that the
# same command always makes the same choice and gives the same numbers.
SECONDS_TO_COMPILE_AN_OPERATION = 0.06
SECONDS_SAVED_AN_OPERATION = {"cpu": 4e-6, "cuda": 1.5e-6}
SECONDS_SAVED_A_FLOP = {"cpu": 2.5e-12, "cuda": 2e-14}
FLOPS_FOR_ONE_THREAD = 2e8


@dataclasses.dataclass
class Acceleration:
    """What the learner uses."""

    compile: bool
    cuda_graph: bool
    streams: bool
    precision: str

    def __str__(self) -> str:
        parts = ["compiled" if self.compile else "not compiled", self.precision]
        return ", ".join(parts + ["in a CUDA graph"] * self.cuda_graph + ["on several streams"] * self.streams)


def require_possible(settings: LearnerSettings, device: torch.device) -> None:
    if settings.cuda_graph is True and device.type != "cuda":
        raise UserError("trainer.cuda_graph=true needs a GPU, but the device is the CPU. Use trainer.cuda_graph=auto.")


def choose(settings: LearnerSettings, graph: GraphModule, device: torch.device) -> Acceleration:
    cuda = device.type == "cuda"
    require_possible(settings, device)
    native_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0) if cuda else _cpu_has_bfloat16()
    if settings.precision == "bfloat16" and not native_bfloat16:
        log.warning("This device has no bfloat16 instructions: trainer.precision=float32 would be many times faster.")
    operations, flops = len(graph.graph.nodes), count_flops(graph)
    saved = SECONDS_SAVED_AN_OPERATION[device.type] * operations + SECONDS_SAVED_A_FLOP[device.type] * flops
    compiling_pays = saved * settings.last_step > SECONDS_TO_COMPILE_AN_OPERATION * operations
    best_precision = "bfloat16" if cuda and native_bfloat16 else "float32"
    return Acceleration(
        compile=compiling_pays if settings.compile == "auto" else settings.compile,
        cuda_graph=cuda if settings.cuda_graph == "auto" else settings.cuda_graph,
        streams=settings.streams,
        precision=best_precision if settings.precision == "auto" else settings.precision,
    )


def _cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


@contextlib.contextmanager
def threads_for(graphs: Iterable[GraphModule]) -> Iterator[None]:
    """One thread for a small update: sharing out its operations takes longer than they do."""
    before = torch.get_num_threads()
    if max(map(count_flops, graphs)) < FLOPS_FOR_ONE_THREAD:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def eager(graph: GraphModule) -> Callable[..., Any]:
    return torch.inference_mode()(graph.forward)


def compiled(graph: GraphModule) -> Callable[..., Any]:
    """Compiles at the first call, or finds the code in Inductor's cache.

    The graph is flat and its shapes never change, so it goes straight to Inductor. `torch.compile`
    would trace it again at every launch, and check its guards at every step.
    """
    function: Callable[..., Any] | None = None

    @torch.no_grad()
    def run(*inputs: Tensor) -> Any:
        nonlocal function
        if function is None:
            function = _compile(graph, inputs)
        return function(*inputs)

    return run


def _compile(graph: GraphModule, inputs: Sequence[Tensor]) -> Callable[..., Any]:
    from torch._inductor import standalone_compile

    patches = {}
    if inputs[0].is_cpu:
        graph = with_sigmoid_gelu(graph)
        # Its patterns fold each bias into the product, which costs a CPU an extra pass over the result.
        patches = {"pattern_matcher": False}
    return standalone_compile(
        graph, [*inputs], dynamic_shapes="from_example_inputs", options={"config_patches": patches}
    )


def captured(update: Update, device: torch.device) -> Update:
    """`update` as one CUDA graph. This runs it a few times."""
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set up their workspaces on first use, which cannot be captured
            for _ in range(3):
                update()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            update()
    return graph.replay
