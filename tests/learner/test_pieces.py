"""A CPU has no streams, but it can show that the pieces give the same result in any order that their waits allow."""

import random

import pytest
import torch

from fql_trainer.algorithms.algorithm import Phase
from fql_trainer.algorithms.fql import FQL
from fql_trainer.learner.tracing import PRODUCTS
from tests.helpers import job, learner

TWO_PHASES = [
    Phase(["critic", "flow"], ["loss_qvalue", "loss_flow"], targets_before=["critic"]),
    Phase(["actor"], ["loss_actor"], targets_after=["critic"]),
]


@pytest.mark.parametrize(("runs", "phases"), [(1, None), (2, TWO_PHASES)])
def test_any_allowed_order_gives_the_same_update(runs, phases, monkeypatch):
    if phases:
        monkeypatch.setattr(FQL, "phases", lambda self: phases)
    settings = "algo.max_grad_norm=0.5", "algo.normalize_q_loss=true", "algo.flow_steps=2"
    plain, shuffled = (learner(*[job(*settings, f"trainer.streams={on}")] * runs) for on in (False, True))
    plain.advance(3)
    shuffled.advance(3)
    ((due, graph),) = shuffled.graphs.items()
    pieces, rng = shuffled.pieces(due), random.Random(0)
    for _ in range(30):
        plain.advance(1)
        shuffled.feed.take()
        values, done = dict(zip(graph.graph.find_nodes(op="placeholder"), shuffled._inputs, strict=True)), set()
        while ready := [index for index, piece in enumerate(pieces) if index not in done and piece.after <= done]:
            done.add(index := rng.choice(ready))
            pieces[index].apply(values)
    torch.testing.assert_close(shuffled.state, plain.state, atol=0, rtol=0)


def test_fqls_longest_chain_of_products_is_the_teacher_and_the_actors_backward_pass():
    paper_depth = learner(job("model.hidden=[8,8,8,8]", "trainer.streams=true"))
    longest, total = [], 0
    for piece in paper_depth.pieces((0,)):
        products = sum(node.target in PRODUCTS for node in piece.run.graph.nodes)
        longest.append(products + max((longest[index] for index in piece.after), default=0))
        total += products
    assert (max(longest), total) == (10 * 5 + 9, 106)


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_streams_in_a_cuda_graph_equal_one_stream(compiled):
    settings = "trainer.precision=float32", f"trainer.compile={compiled}", "model.hidden=[256,256]"
    one, several = (learner(job(*settings, f"trainer.streams={on}"), device="cuda") for on in (False, True))
    assert (several.acceleration.cuda_graph, several.acceleration.compile) == (True, compiled)
    one.advance(50)
    several.advance(50)
    torch.testing.assert_close(several.state, one.state, atol=1e-4, rtol=1e-4)
