"""An H100 as far as a machine without one can play it: the `meta` device, whose tensors have shapes and no values."""

import contextlib
import functools
import gc
import traceback
import types
import weakref
from collections import Counter

import torch
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fql_trainer.learner.learner import Learner

aten = torch.ops.aten


def _place():
    frames = (frame for frame in reversed(traceback.extract_stack()) if "/fql_trainer/" in frame.filename)
    return next((f"{frame.filename.split('fql_trainer/')[-1]}:{frame.lineno}" for frame in frames), "?")


def _layout(x):
    return (x.shape, x.stride(), x.dtype, x.device) if isinstance(x, torch.Tensor) else x


_layouts = {}


def _on_meta(op, args, kwargs):
    """Torch works out a result's shape in slow Python, so each answer is kept."""
    if op.is_view or op._schema.is_mutable or op is aten._unsafe_view.default:
        return op(*args, **kwargs)
    key = op, repr(map_aggregate((args, kwargs), _layout))
    if key in _layouts:
        shape, stride, dtype, device = _layouts[key]
        return torch.empty_strided(shape, stride, dtype=dtype, device=device)
    result = op(*args, **kwargs)
    if type(result) is torch.Tensor and result.is_meta:
        _layouts[key] = _layout(result)
    return result


class AsIfOnGPU(TorchDispatchMode):
    """Notes what CUDA would refuse or wait for. A value that is read back to the host is 1."""

    def __init__(self):
        super().__init__()
        #: By place in the source: operations on both devices, and waits inside an update or a capture.
        self.mixed, self.waits = Counter(), Counter()
        self.updating = self.capturing = False
        self.captures = self.replays = 0
        #: The type of each product's operands in an update, and whether TF32 was allowed.
        self.products = set()
        #: The stream that work is queued on, and the one that the updates use.
        self.stream = self.main = _Stream()
        #: What is sent to the device between updates: its type, its size and whether it is in pinned memory.
        self.sent, self.pinned = [], weakref.WeakValueDictionary()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if type(x) in (torch.Tensor, torch.nn.Parameter)]
        if not any(x.is_meta for x in tensors):
            if op is aten._to_copy.default and kwargs.get("device") == torch.device("meta") and self.updating:
                queued = bool(kwargs.get("non_blocking")) and id(args[0]) in self.pinned
                self.sent.append((args[0].dtype, args[0].numel(), queued))
            if self.capturing and tensors:  # a replay would leave this out, or repeat a stale value
                self.mixed[_place(), str(op)] += 1
            return op(*args, **kwargs)
        if op is aten._local_scalar_dense.default:
            self._wait()
            return torch.ones((), dtype=args[0].dtype).item()
        if op is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            self._wait()
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        if op is aten.copy_.default:
            if args[0].is_cpu or (args[1].is_cpu and (self.capturing or args[2:] != (True,))):
                self._wait()
            if args[0].is_cpu:
                return args[0].fill_(1)
        elif any(x.is_cpu and (x.ndim or self.capturing) for x in tensors):
            self.mixed[_place(), str(op)] += 1
        if self.capturing and op in (aten.mm.default, aten.bmm.default):
            self.products.add((args[0].dtype, torch.backends.cuda.matmul.allow_tf32))
        return _on_meta(op, args, kwargs)

    def _wait(self):
        """A stream that never waits for the updates' one may be waited for."""
        if self.capturing or (self.updating and (self.stream is self.main or self.stream.waits_while_updating)):
            self.waits[_place()] += 1


class _Stream:
    waits_while_updating = False


class _InLine(contextlib.nullcontext):
    """In place of a pool of threads, to which a dispatch mode would not reach."""

    def __enter__(self):
        return types.SimpleNamespace(map=map)


def install(patch, capability=(9, 0), can_capture=True):
    """Make the program take `meta` for its GPU. Run it inside the mode that this returns."""
    mode, generator, advance = AsIfOnGPU(), torch.Generator, Learner.advance

    class Graph:
        def replay(self):
            mode.replays += 1

    class Stream(_Stream):
        def __init__(self, device=None):
            pass

        def wait_stream(self, other):
            assert isinstance(other, Stream)
            self.waits_while_updating |= mode.updating and other is mode.main

    class Event:
        """Waiting for one is a wait for the updates, unless some were queued after it."""

        replays = None

        def record(self, stream):
            self.replays = mode.replays

        def synchronize(self):
            if self.replays == mode.replays:
                mode._wait()

    mode.stream = mode.main = Stream()

    @contextlib.contextmanager
    def on_stream(stream):
        before, mode.stream = mode.stream, stream
        try:
            yield
        finally:
            mode.stream = before

    @contextlib.contextmanager
    def capture(graph, stream):
        """As in torch, an error at the end of a capture leaves its stream current."""
        assert not gc.isenabled()
        before, mode.stream = mode.stream, stream
        mode.capturing, mode.captures = True, mode.captures + 1
        try:
            yield
        finally:
            mode.capturing = False
        if not can_capture:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
        mode.stream = before

    def pin_memory(tensor):
        pinned = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)  # as torch does
        mode.pinned[id(pinned)] = pinned
        return pinned

    def watched_advance(learner, steps):
        mode.updating = True
        try:
            advance(learner, steps)
        finally:
            mode.updating = False

    class HostGenerator(generator):
        def __new__(cls, device="cpu"):
            return generator()

    cuda = {"Stream": Stream, "Event": Event, "CUDAGraph": Graph, "graph": capture, "stream": on_stream}
    cuda |= {
        "current_stream": lambda device=None: mode.stream,
        "set_stream": functools.partial(setattr, mode, "stream"),
    }
    cuda |= {"device": contextlib.nullcontext, "synchronize": lambda: None}
    cuda |= {"get_device_capability": lambda device=None: capability}
    seen_by_the_learner = _Overlay(torch, cuda=_Overlay(torch.cuda, **cuda))
    for module in ("acceleration", "compiling", "staging", "streams"):
        patch.setattr(f"fql_trainer.learner.{module}.torch", seen_by_the_learner)
    patch.setattr("fql_trainer.replay.sampler.torch", _Overlay(torch, Generator=HostGenerator))
    patch.setattr("fql_trainer.training.launch.pick_device", lambda name: torch.device("meta"))
    patch.setattr("fql_trainer.sweeps.plan.pick_devices", lambda name: [torch.device("meta")])
    patch.setattr(torch.Tensor, "pin_memory", pin_memory)
    patch.setattr("fql_trainer.training.trainer.ThreadPoolExecutor", _InLine)
    patch.setattr(Learner, "advance", watched_advance)
    return mode


class _Overlay:
    """A module with some names replaced, for our own code alone: torch itself must go on seeing no GPU."""

    def __init__(self, module, **names):
        self.__dict__.update(names, _module=module)

    def __getattr__(self, name):
        return getattr(self._module, name)
