"""The subgraphs of an update give the same result in any order that their waits allow."""

import random

import pytest
import torch

from fql_trainer.algorithms.base.algorithm import Phase
from fql_trainer.algorithms.fql import FQL
from fql_trainer.learner import streams
from fql_trainer.learner.tracing import PRODUCTS, inputs_of
from tests.helpers import as_on_a_gpu, job, learner

TWO_PHASES = [
    Phase(["critic", "flow"], ["loss_qvalue", "loss_flow"], targets_before=["critic"]),
    Phase(["actor"], ["loss_actor"], targets_after=["critic"]),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runs", "phases", "precision"), [(1, None, "float32"), (2, TWO_PHASES, "float32"), (1, TWO_PHASES, "bfloat16")]
)
def test_any_allowed_order_gives_the_same_update(runs, phases, precision, monkeypatch):
    rng = random.Random(0)

    def in_any_order(graph, subgraphs, device):
        def run(*inputs):
            values, done = dict(zip(inputs_of(graph), inputs, strict=True)), set()
            while ready := [
                index for index, subgraph in enumerate(subgraphs) if index not in done and subgraph.after <= done
            ]:
                done.add(index := rng.choice(ready))
                subgraphs[index].apply(values)

        return run

    def trained(on):
        made = learner(*(job(*settings, f"trainer.streams={on}", f"seed={seed}") for seed in range(runs)))
        made.advance(30)
        return made.state

    if phases:
        monkeypatch.setattr(FQL, "phases", lambda self: phases)
    settings = "algo.max_grad_norm=0.5", "algo.normalize_q_loss=true", "algo.flow_steps=2"
    settings = (
        *settings[runs == 1 :],
        f"trainer.precision={precision}",
        "model.hidden=[16,16]",
        "trainer.compile=false",
    )
    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(streams, "on_streams", in_any_order)
    torch.testing.assert_close(trained(True), trained(False), atol=0, rtol=0)


def subgraphs_of(spec, monkeypatch):
    found = []
    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(
        streams, "on_streams", lambda graph, subgraphs, _: found.extend(subgraphs) or streams.in_turn(graph, subgraphs)
    )
    learner(spec)
    return found


@pytest.mark.slow
def test_streams_keep_the_critics_off_fqls_longest_chain_of_products(monkeypatch):
    def longest_and_total(*settings):
        with monkeypatch.context() as patch:
            switches = "trainer.streams=true", "trainer.compile=false"
            subgraphs = subgraphs_of(job("model.hidden=[8,8]", *switches, *settings), patch)
        chains, total = [], 0
        for subgraph in subgraphs:
            products = sum(node.target in PRODUCTS for node in subgraph.run.__wrapped__.__self__.graph.nodes)
            chains.append(products + max((chains[index] for index in subgraph.after), default=0))
            total += products
        return max(chains), total

    (chain, total), (deeper_chain, deeper_total) = longest_and_total(), longest_and_total("model.critic.hidden=[8,8,8]")
    assert chain == deeper_chain < total < deeper_total


@pytest.mark.gpu
@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("compiled", [False, True])
def test_streams_in_a_cuda_graph_equal_one_stream(compiled):
    settings = "trainer.precision=float32", f"trainer.compile={compiled}", "model.hidden=[256,256]"
    one, several = (learner(job(*settings, f"trainer.streams={on}"), device="cuda") for on in (False, True))
    assert (several.acceleration.cuda_graph, several.acceleration.compile) == (True, compiled)
    one.advance(50)
    several.advance(50)
    torch.testing.assert_close(several.state, one.state, atol=1e-4, rtol=1e-4)
