"""Running the subgraphs of an update: in turn, or side by side on a GPU's streams."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule

from fql_trainer.learner.subgraphs import Subgraph
from fql_trainer.learner.tracing import inputs_of


def in_turn(graph: GraphModule, subgraphs: Sequence[Subgraph]) -> Callable[..., None]:
    """A function that does what `graph` does."""
    placeholders = inputs_of(graph)

    def run(*inputs: Tensor) -> None:
        values = dict(zip(placeholders, inputs, strict=True))
        for subgraph in subgraphs:
            subgraph.apply(values)

    return run


def on_streams(graph: GraphModule, subgraphs: Sequence[Subgraph], device: torch.device) -> Callable[..., None]:
    """A function that runs `graph` with a CUDA stream for each subgraph."""
    placeholders = inputs_of(graph)
    streams = [torch.cuda.Stream(device) for _ in subgraphs]

    def run(*inputs: Tensor) -> None:
        # Every result is held until the streams have joined, or the allocator could reuse one that is still being read.
        values = dict(zip(placeholders, inputs, strict=True))
        main = torch.cuda.current_stream(device)
        for subgraph, stream in zip(subgraphs, streams, strict=True):
            for earlier in (main, *(streams[index] for index in subgraph.after)):
                stream.wait_stream(earlier)
            with torch.cuda.stream(stream):
                subgraph.apply(values)
        for stream in streams:
            main.wait_stream(stream)

    return run
