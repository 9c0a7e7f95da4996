"""Fits that belong to no run, such as critics and dynamics models, as stacks on the learner."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.learner.feed import BLOCK
from fql_trainer.learner.learner import Learner
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.replay.sampler import Source
from fql_trainer.support.device import threads_for

BATCH_SIZE = 256
#: Is told the number of updates and of fits. It gives a context, in which a function takes the updates made so far.
Reporter = Callable[[int, int], contextlib.AbstractContextManager[Callable[[int], None]]]


@contextlib.contextmanager
def fitting(agent: Agent, seeds: Sequence[int], data: Source | list[Source], steps: int) -> Iterator[Learner]:
    switches = LearnerSettings(
        steps=steps, batch_size=BATCH_SIZE, compile="auto", cuda_graph="auto", streams="auto", precision="float32"
    )
    learner = Learner([agent] * len(seeds), seeds, data, switches)
    with threads_for(learner.flops):
        learner.accelerate()
        yield learner


def advance(learner: Learner, stop: int, report: Callable[[int], None]) -> None:
    while learner.step < stop:
        learner.advance(min(BLOCK, stop - learner.step))
        report(learner.step)
