"""Making a traced graph runnable: as it is, compiled, or captured in a CUDA graph."""

import gc
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from fql_trainer.learner import cpu, tracing
from fql_trainer.learner.tracing import aten
from fql_trainer.support import torch_internals

Update = Callable[[], None]

GPU_OPTIONS: dict[str, Any] = {
    # Left to itself, Inductor chooses reduction kernels and paddings by timing them. Their rounding differs, so a
    # resumed run would not repeat an unbroken one.
    "deterministic": True,
    "shape_padding": False,
    # Inputs are joined by the kernel that pads them, which saves a launch.
    "force_pointwise_cat": True,
    # Nothing runs on the device while the code is generated, so the tests can generate the very same code without one.
    "triton.autotune_at_compile_time": False,
    "joint_graph_constant_folding": False,
}
#: A sum of this many numbers is too much for one block of threads.
LONG_SUM = 2**14


def eager(graph: GraphModule) -> Callable[..., Any]:
    return torch.inference_mode()(graph.forward)


def compiled(graph: GraphModule) -> Callable[..., Any]:
    """Inductor compiles at the first call, or finds the code in its cache."""
    function: Callable[..., Any] | None = None
    # Splitting makes two kernels of one. A sum over a batch is short, and is better off with the fewer launches.
    options = GPU_OPTIONS | {"split_reductions": any(map(_is_a_long_sum, graph.graph.nodes))}

    @torch.no_grad()
    def run(*inputs: Tensor) -> Any:
        nonlocal function
        if function is None:
            function = torch_internals.inductor(graph, inputs, options)
        return function(*inputs)

    return run


def _is_a_long_sum(node: Node) -> bool:
    """Such as the norm of a gradient, or a convolution's gradient for its bias, which adds up every pixel."""
    if node.target is aten.convolution_backward.default:
        return True
    if getattr(node.target, "overloadpacket", None) not in (aten.sum, aten.mean, aten.amax, aten.amin):
        return False
    terms, results = (math.prod(each.meta["val"].shape) for each in (node.all_input_nodes[0], node))
    return terms >= LONG_SUM * results


@torch.no_grad()
def on_kernels(function: Update, changed: Sequence[Tensor]) -> Update:
    """`function` on the CPU's back end. It reads and writes tensors that never move, and writes only the `changed`.

    This runs it once, and raises if it then gives another result than torch does.
    """
    executable = cpu.Executable([tracing.trace(function, [])], inputs=[[]])
    before = [tensor.clone() for tensor in changed]
    function()
    expected = [tensor.clone() for tensor in changed]
    for tensor, start in zip(changed, before, strict=True):
        tensor.copy_(start)
    executable.run()
    for tensor, right in zip(changed, expected, strict=True):
        if not torch.allclose(
            tensor, right, rtol=1e-3, atol=1e-3 * float(right.nan_to_num().abs().max()), equal_nan=True
        ):
            raise ArithmeticError("its result differs from torch's")
    return executable.run


def captured(update: Update, device: torch.device) -> Update:
    """`update` as one CUDA graph. This runs it a few times."""
    with torch.cuda.device(device):
        stream, main = torch.cuda.Stream(), torch.cuda.current_stream()
        stream.wait_stream(main)
        with torch.cuda.stream(stream):  # libraries set up their workspaces on first use, which cannot be captured
            for _ in range(3):
                update()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        # A kernel or a graph that is collected during a capture calls into CUDA, which spoils the capture.
        gc.collect()
        collecting = gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(graph, stream=stream):
                update()
        finally:
            torch.cuda.set_stream(main)  # torch does not, if the capture fails as it ends
            if collecting:
                gc.enable()
    return _Replay(graph, update)


class _Replay:
    """It holds on to `update`, because the graph launches its kernels and reads its tensors without owning them."""

    def __init__(self, graph: torch.cuda.CUDAGraph, update: Update) -> None:
        self._graph, self._update = graph, update

    def __call__(self) -> None:
        self._graph.replay()
