"""Run commands with `meta` for their GPU, and generate and compile the CUDA code of everything that they compile.

    python -m tests.gpu.codegen REPORT.json 'KEY=VALUE ...' ['KEY=VALUE ...' ...]

No kernel is run. This changes torch for good, so it needs a process of its own.
"""

import copy
import ctypes
import json
import math
import re
import shlex
import sys
import types
from collections import Counter
from pathlib import Path

import pytest
import torch
import torch.utils._triton
import triton
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from triton.backends.compiler import GPUTarget

from fql_trainer.cli.main import main
from fql_trainer.learner.feed import Feed
from fql_trainer.learner.tracing import PRODUCTS
from fql_trainer.support import torch_internals
from tests.gpu import stand_in

H100 = types.SimpleNamespace(
    name="H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    regs_per_multiprocessor=65536,
    warp_size=32,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    gcnArchName="",
    shared_memory_per_block_optin=232448,
    shared_memory_per_block=49152,
    shared_memory_per_multiprocessor=233472,
)
#: The cache would load code that is not there. No option that shapes the code differs from the product's.
WITHOUT_A_DEVICE = {"fx_graph_cache": False}
#: A reduction is too slow if one block of threads must combine this many numbers, while most of the GPU has no block.
LONG_REDUCTION, FEW_BLOCKS = 2**16, 32


class Generated(BaseException):
    """Carries the code out, past Inductor's handlers, before it would be loaded."""


def describe_an_h100_to_inductor():
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"))
    guards = (ctypes.c_void_p * 2).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    guards[1] = guards[0]  # CUDA gets the CPU's device guard, which does nothing
    torch.cuda.get_device_properties = lambda device=None: H100
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    torch.cuda.current_device = lambda: 0
    torch.cuda.is_bf16_supported = lambda *args, **kwargs: True
    torch.utils._triton.has_triton = lambda: True
    torch.utils._triton.triton_hash_with_backend = lambda: "none"
    triton.runtime.driver.set_active(types.SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32)))

    from torch._dynamo.device_interface import CudaInterface
    from torch._inductor.graph import GraphLowering
    from torch._inductor.runtime import triton_helpers

    CudaInterface.get_device_properties = staticmethod(lambda device=None: H100)
    CudaInterface.Worker.get_device_properties = staticmethod(lambda device=None: H100)
    CudaInterface.get_compute_capability = staticmethod(lambda device=None: 90)
    CudaInterface.current_device = staticmethod(lambda: 0)
    CudaInterface.is_bf16_supported = staticmethod(lambda *args, **kwargs: True)
    triton_helpers.set_driver_to_gpu = lambda: None

    def stop_with_code(lowering):
        raise Generated(lowering.codegen()[0].value)

    GraphLowering.compile_to_module = stop_with_code


def cuda_code(graph, examples, options):
    from torch._inductor import standalone_compile
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    graph = copy.deepcopy(graph)
    for node in graph.graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", torch.device("cuda", 0))
    graph.recompile()
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        inputs = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda:0") for x in examples]
    options = {"config_patches": options | WITHOUT_A_DEVICE}
    try:
        standalone_compile(graph, inputs, dynamic_shapes="from_example_inputs", fake_mode=mode, options=options)
    except Generated as generated:
        return generated.args[0]
    return ""  # a subgraph that only makes views


def launches(code):
    body = re.sub(r"#.*", "", code.partition("def call(")[2])
    return {"triton": body.count(".run("), "products": body.count("extern_kernels."), "other": body.count("torch.ops.")}


def compile_for_the_h100(code):
    """Yields for each kernel whether it is a slow reduction. It raises if Triton cannot compile one."""
    from torch._inductor.codecache import PyCodeCache

    kernels = re.findall(r"async_compile\.triton\('(\w+)', '''(.*?)''', device_str", code, re.DOTALL)
    for name, source in kernels:
        kernel = getattr(PyCodeCache.load(source), name)
        assert kernel._precompile_config(kernel.configs[0]).kernel is not None
        yield is_a_slow_reduction(source, kernel.configs[0].kwargs.get("XBLOCK", 1))


def is_a_slow_reduction(source, results_in_a_block):
    sizes = {name: int(size) for name, size in re.findall(r"^    (\w+numel) = (\d+)$", source, re.MULTILINE)}
    if "r0_numel" not in sizes:
        return False
    blocks = math.ceil(sizes["xnumel"] / results_in_a_block)
    return blocks <= FEW_BLOCKS and sizes["xnumel"] * sizes["r0_numel"] / blocks >= LONG_REDUCTION


def unaligned_operands(graph, inputs):
    interpreter = torch.fx.Interpreter(graph, garbage_collect_values=False)
    interpreter.run(*inputs)
    operands = [interpreter.env[x] for node in graph.graph.nodes if node.target in PRODUCTS for x in node.args]
    return sum(any(size % 8 for size in operand.shape[-2:]) for operand in operands)


class OperationCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += not op.is_view
        return op(*args, **kwargs or {})


def counted(*arguments):
    counts, take = Counter(unaligned_operands=0), Feed.take

    def generate(graph, inputs, options):
        with _disable_current_modes():
            code = cuda_code(graph, inputs, options)
            slow = list(compile_for_the_h100(code))
            counts.update(launches(code), compiled_kernels=len(slow), slow_reductions=sum(slow))
            counts.update(unaligned_operands=unaligned_operands(graph, inputs))
        return graph.forward

    def counted_take(feed):
        with OperationCounter() as operations:
            take(feed)
        counts["feed"] = operations.count

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch_internals, "inductor", generate)
        patch.setattr(Feed, "take", counted_take)
        with stand_in.install(patch):
            assert main(arguments) == 0
    counts["launches"] = sum(counts[kind] for kind in ("triton", "products", "other", "feed"))
    return counts


if __name__ == "__main__":
    describe_an_h100_to_inductor()
    Path(sys.argv[1]).write_text(json.dumps([counted(*shlex.split(command)) for command in sys.argv[2:]]))
