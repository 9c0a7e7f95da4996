"""The learner: a stack of runs, their state, and the loop that updates them."""

import contextlib
import dataclasses
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from fql_trainer.algorithms.agent import Agent
from fql_trainer.algorithms.algorithm import Phase
from fql_trainer.data.replay import Source
from fql_trainer.errors import first_line
from fql_trainer.learner import acceleration, tracing
from fql_trainer.learner.feed import BLOCK, Feed, draw
from fql_trainer.learner.objective import Objective, Tensors, loss_tensors, network_of, require_per_run_scalars
from fql_trainer.learner.pieces import Piece, cut, in_turn, on_streams
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.learner.update import adam_state, update

log = logging.getLogger(__name__)

#: How many rows of held-out data the losses are measured on.
VALIDATION_ROWS = 2048

#: The numbers of the phases that run in one update.
Due = tuple[int, ...]


class Learner:
    """Trains one run for each agent and seed, all in one update. The agents may differ in `PerRun` settings only.

    The runs share their `data`, or each has its own.

    Attributes:
        state: Every tensor that a checkpoint needs, by name, with a leading run axis. None ever moves.
        step: Updates made so far.
        acceleration: What is in use; it changes if compiling or capturing fails.
    """

    def __init__(
        self, agents: Sequence[Agent], seeds: Sequence[int], data: Source | list[Source], settings: LearnerSettings
    ) -> None:
        self._algorithms = [agent.algorithm for agent in agents]
        self._phases = self._algorithms[0].phases()
        sources = data if isinstance(data, list) else [data] * len(agents)
        self.device, sizes = sources[0].device, sources[0].sizes
        losses = [agent.algorithm.loss(agent.networks(sizes, seed)) for agent, seed in zip(agents, seeds, strict=True)]
        self._objective = Objective(losses[0], stacked=len(agents) > 1)
        require_per_run_scalars(self._algorithms, agents[0].networks(sizes, seeds[0]))
        self.state = self._stack([loss_tensors(loss) for loss in losses])
        self.step = 0

        self.feed = Feed(sources, losses[0], self._algorithms, seeds, settings)
        outputs = [name for phase in self._phases for name in phase.outputs]
        self._totals = {name: torch.zeros(len(agents), device=self.device) for name in outputs}
        self._made: Counter[Due] = Counter()

        inputs = {"state": self.state, "totals": self._totals, "batch": self.feed.batch, "rates": self.feed.rates}
        self._inputs, self._structure = tree_flatten(inputs)
        if not self._objective.stacked:  # one run skips vmap, whose batched products are slower than plain ones
            self._inputs = [value[0] for value in self._inputs]
        period = math.lcm(*(phase.every for phase in self._phases))
        self.graphs = {due: self._trace(due) for due in dict.fromkeys(map(self._due, range(period)))}
        self.acceleration = acceleration.choose(settings, self.graphs[self._due(period - 1)], self.device)
        if self.acceleration.precision == "bfloat16":
            self.graphs = {due: tracing.use_bfloat16(graph) for due, graph in self.graphs.items()}
        self._updates = {due: self._assemble(due, acceleration.eager) for due in self.graphs}

    def accelerate(self) -> None:
        """Compile and capture, as chosen. Either may take minutes, and neither changes the state."""
        if self.acceleration.compile:
            self.acceleration.compile = self._attempt(
                "Compiling", lambda due: self._assemble(due, acceleration.compiled)
            )
        if self.acceleration.cuda_graph:
            self.acceleration.cuda_graph = self._attempt(
                "Capturing a CUDA graph", lambda due: acceleration.captured(self._updates[due], self.device)
            )

    def advance(self, steps: int) -> None:
        """Queue `steps` updates. On a GPU this does not wait for them."""
        for made in range(steps):
            if made == 0 or self.step % BLOCK == 0:
                self.feed.seek(self.step)
            due = self._due(self.step)
            self._updates[due]()
            self._made[due] += 1
            self.step += 1

    def metrics(self) -> list[dict[str, float]]:
        """For each run, the mean of each output since the last call. This waits for the device."""
        counts: Counter[str] = Counter()
        for due, made in self._made.items():
            for name in (name for number in due for name in self._phases[number].outputs):
                counts[name] += made
        totals = torch.stack(list(self._totals.values()), 1).tolist()
        torch._foreach_zero_(list(self._totals.values()))
        self._made.clear()
        return [
            {name: total / counts[name] for name, total in zip(self._totals, run, strict=True) if counts[name]}
            for run in totals
        ]

    def losses_on(self, replay: Source) -> list[dict[str, float]]:
        """For each run, the loss's outputs on other data. Every call, and every run, draws the same rows and noise."""
        loss, algorithm = self._objective.loss, self._algorithms[0]
        rows = max(1, VALIDATION_ROWS // math.prod(algorithm.steps_in_a_row(loss.networks)))
        batch = draw(replay, loss, algorithm, (rows,), seed=0)
        return [self._objective.outputs(self.of_run(run), batch) for run in range(len(self._algorithms))]

    def of_run(self, run: int) -> Tensors:
        """One run's part of the state, in place."""
        return {name: value[run] for name, value in self.state.items()}

    def load(self, run: int, tensors: Mapping[str, Tensor]) -> None:
        """Overwrite those parts of one run's state that `tensors` has."""
        for name in self.state.keys() & tensors.keys():
            self.state[name][run].copy_(tensors[name])

    def finite(self) -> list[bool]:
        """For each run, whether its whole state is finite."""
        extremes = [value.reshape(len(value), -1).float().aminmax(dim=1) for value in self.state.values()]
        return torch.stack([bound for bounds in extremes for bound in bounds]).isfinite().all(0).tolist()

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Updates made inside leave no trace."""
        changed = [*self.state.values(), *self._totals.values()]
        saved = [value.to("cpu", copy=True) for value in changed]
        step, made = self.step, self._made.copy()
        try:
            self.feed.seek(step)
            yield
        finally:
            for value, before in zip(changed, saved, strict=True):
                value.copy_(before)
            self.step, self._made = step, made

    def _stack(self, runs: list[Tensors]) -> Tensors:
        state = {name: torch.stack([run[name].detach() for run in runs]).to(self.device) for name in runs[0]}
        for name in ("tau", "max_grad_norm"):
            if getattr(self._algorithms[0], name, None) is not None:
                state[name] = torch.tensor([getattr(run, name) for run in self._algorithms], device=self.device)
        moved = self._objective.weights_of(*(network for phase in self._phases for network in phase.networks))
        return state | adam_state({name: state[name] for name in moved})

    def _due(self, step: int) -> Due:
        return tuple(number for number, phase in enumerate(self._phases) if (step + 1) % phase.every == 0)

    def _trace(self, due: Due) -> torch.fx.GraphModule:
        phases: dict[int, Phase] = {number: self._phases[number] for number in due}

        def flat(*tensors: Tensor) -> None:
            update(self._objective, phases, **tree_unflatten(tensors, self._structure))

        return tracing.trace(flat, self._inputs)

    def pieces(self, due: Due) -> list[Piece]:
        owners = [network_of(name) if "." in name else None for name in self.state]  # the first of the inputs
        owners += [None] * (len(self._inputs) - len(owners))
        return cut(self.graphs[due], owners, fine=self.acceleration.streams)

    def _assemble(self, due: Due, make_runnable: Callable[[Any], Callable[..., Any]]) -> acceleration.Update:
        feed, inputs, graph = self.feed, self._inputs, self.graphs[due]
        pieces = [dataclasses.replace(piece, run=make_runnable(piece.run)) for piece in self.pieces(due)]
        function = on_streams(graph, pieces, self.device) if self.acceleration.streams else in_turn(graph, pieces)

        def run_once() -> None:
            feed.take()
            function(*inputs)

        return run_once

    def _attempt(self, what: str, improve: Callable[[Due], acceleration.Update]) -> bool:
        try:
            with self.rehearsal():
                updates = {due: improve(due) for due in self.graphs}
                for run_once in updates.values():
                    run_once()
        except Exception as error:  # a missing compiler or an old driver can raise nearly anything
            log.warning("%s failed, so training goes on without it: %s.", what, first_line(error))
            return False
        self._updates = updates
        return True
