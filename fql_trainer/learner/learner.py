"""The learner: a stack of runs, their state, and the loop that updates them."""

import contextlib
import functools
import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.algorithms.base.algorithm import Algorithm
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.learner import cpu, stacking
from fql_trainer.learner.acceleration import Acceleration, choose, compiles, is_gpu, require_possible, tf32
from fql_trainer.learner.averaging import AVERAGE
from fql_trainer.learner.feed import Feed, sampler_for
from fql_trainer.learner.objective import Objective, Tensors, loss_tensors, network_of
from fql_trainer.learner.program import Builder, Due, Program
from fql_trainer.learner.requirements import (
    require_all_to_be_saved,
    require_chunks,
    require_per_run_scalars,
    require_usable_schedules,
)
from fql_trainer.learner.self_check import Reference, what_works
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.learner.stacking import Layout, TracedGradient
from fql_trainer.learner.tracing import count_flops
from fql_trainer.learner.update import Inputs, adam_state, copy_networks, with_factors
from fql_trainer.replay.sampler import Source
from fql_trainer.support.torch_internals import each_zero_

#: How many rows of held-out data the losses are measured on, and how many if they have images.
VALIDATION_ROWS, VALIDATION_IMAGES = 2048, 256
#: The self-check makes at least this many updates, and one of each kind.
CHECKED_UPDATES = 2


class Learner:
    """Trains one run for each agent and seed, all in one update. The agents may differ in `PerRun` settings only.

    The runs share their `data`, or each has its own. `starts` has, by run, any tensors that replace fresh ones.
    Until `accelerate` is called, the learner makes plain updates.

    Attributes:
        state: Every tensor that a checkpoint needs, by name, with a leading axis whose rows `layout` assigns to the
            runs. None ever moves.
        step: Updates made so far.
        acceleration: What is chosen. `accelerate` turns off any part of it that does not work.
        graphs: The traced update of each kind, as `Builder.graphs` gives it. Under `trainer.debug` there is none.
        flops: The arithmetic of the largest of those.
        seconds_for_an_update: On a CPU, the time that the largest takes.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        seeds: Sequence[int],
        data: Source | list[Source],
        settings: LearnerSettings,
        starts: Mapping[int, Mapping[str, Tensor]] | None = None,
    ) -> None:
        self._algorithms = algorithms = [agent.algorithm for agent in agents]
        self._phases = algorithms[0].phases()
        sources = data if isinstance(data, list) else [data] * len(agents)
        self.device, spec = sources[0].device, sources[0].spec
        require_possible(settings, self.device)
        compiled = compiles(settings, self.device) and not settings.debug
        if compiled and not is_gpu(self.device):
            cpu.begin_loading()  # the C compiler works while the update is traced
        losses = [agent.algorithm.loss(agent.networks(spec, seed)) for agent, seed in zip(agents, seeds, strict=True)]
        networks = agents[0].networks(spec, seeds[0])
        require_all_to_be_saved(agents[0], spec, networks, seeds[0])
        require_per_run_scalars(algorithms, networks)
        require_chunks(algorithms[0], losses[0])
        require_usable_schedules(algorithms, losses[0], settings.last_step)
        self._objective = Objective(losses[0])
        self._sampler = sampler_for(algorithms[0], losses[0], sources[0], agents[0].shift_for(spec))
        states = [self._fresh_state(algorithm, loss) for algorithm, loss in zip(algorithms, losses, strict=True)]
        gradients = [functools.partial(self._objective.gradient, phase) for phase in self._phases]

        shapes = {name: (value.shape, value.dtype) for name, value in states[0].items()}
        sampler, device = self._sampler, self.device

        @functools.cache
        def traced() -> list[TracedGradient]:
            example = {name: torch.empty(shape, dtype=dtype, device=device) for name, (shape, dtype) in shapes.items()}
            batch = sampler.sample(sources[0], settings.batch_size, seed=0)
            batch = {key: value.contiguous() for key, value in batch.items()}
            return [TracedGradient.of(gradient, example, batch) for gradient in gradients]

        self.layout, draws = Layout.separate(len(agents)), list(zip(seeds, map(id, sources), strict=True))
        if len(set(draws)) < len(draws) and not settings.debug:
            self.layout = stacking.best_layout(
                self._phases, traced(), states, [algorithm.lr for algorithm in algorithms], draws
            )
        given = {
            run: {name: tensors[name] for name in states[0] if name in tensors}
            for run, tensors in (starts or {}).items()
        }
        if not stacking.starts_alike(self.layout, given):
            self.layout = Layout.separate(len(agents))
        self.state, self.step = self._stack(states, given), 0
        begun = {network_of(name) for tensors in given.values() for name in tensors}
        for phase in self._phases:  # a stage of no updates still leaves its copies
            copy_networks(
                self.state, {copy: phase.copies[copy] for copy in phase.copies if network_of(f"{copy}.") not in begun}
            )
        self._objective.release_weights()
        del losses, networks, states

        leaders, in_rows = self.layout.leaders, [algorithms[run] for run in self.layout.order]
        self.feed = Feed([sources[i] for i in leaders], [seeds[i] for i in leaders], self._sampler, in_rows, settings)
        outputs = [name for phase in self._phases for name in phase.outputs]
        self._totals = {name: torch.zeros(len(agents), device=self.device) for name in outputs}
        self._made: Counter[Due] = Counter()

        inputs = Inputs(self.state, self._totals, self.feed.batch, self.feed.rates)
        layout = self.layout
        self._builder = builder = Builder(
            self._phases, gradients, lambda: [each.stacked(layout) for each in traced()], inputs, layout, self.feed
        )
        self.acceleration, self.flops, self.seconds_for_an_update = Acceleration(), math.inf, 0.0
        self._program = builder.build(self.acceleration)
        self.graphs = {} if settings.debug else builder.graphs(compiled)
        flops = {due: count_flops(graph) for due, graph in self.graphs.items()}
        if not settings.debug:
            fullest = self.graphs[builder.kinds[-1]]
            self.acceleration = choose(settings, fullest, builder.observations, self.device, len(agents))
            self.flops = flops[builder.kinds[-1]]
        self._relative_work = {due: max(1, count) / max(1, self.flops) for due, count in flops.items()}

    def accelerate(self) -> None:
        """Build the chosen program and check it against the plain one. On a GPU this may take minutes."""
        if not self.acceleration.traced:
            return
        # The runs in the first and the last row stand for all.
        references = {
            run: Reference(self._with_totals(run), functools.partial(self._after_plain_updates, run))
            for run in {self.layout.order[0], self.layout.order[-1]}
        }

        def check(acceleration: Acceleration) -> str | None:
            with tf32(acceleration.uses_tf32(self.device)):
                with self.rehearsal() if acceleration.cuda_graph else contextlib.nullcontext():
                    program = self._builder.build(acceleration)
                with self.rehearsal():
                    program.refresh()
                    for due in self._checked_updates():
                        program.advance([due])
                    ends = {run: reference.distances(self._with_totals(run)) for run, reference in references.items()}
                    seconds = 0.0 if is_gpu(self.device) else _timed(program, self._builder.kinds[-1])
            found = (references[run].disagreement(ends[run], acceleration.rounding(self.device)) for run in ends)
            if not (disagreement := next(filter(None, found), None)):
                self._program, self.seconds_for_an_update = program, seconds
            return disagreement

        self.acceleration = what_works(self.acceleration, check)
        self._program.refresh()

    def advance(self, steps: int) -> None:
        """Queue `steps` updates. On a GPU this does not wait for them."""
        last, ahead = self.step + steps, self.feed.steps_ahead
        with tf32(self.acceleration.uses_tf32(self.device)) if is_gpu(self.device) else contextlib.nullcontext():
            while self.step < last:
                self.feed.seek(self.step)
                copying = [phase for phase in self._phases if phase.copies and self.step < (phase.stop or 0)]
                stop = min(last, (self.step // ahead + 1) * ahead, *(phase.stop or 0 for phase in copying))
                dues = [self._builder.due(step) for step in range(self.step, stop)]
                self._program.advance(dues)
                for phase in copying:
                    copy_networks(self.state, phase.copies)
                    self._program.refresh()
                self._made.update(dues)
                self.step += len(dues)

    def work_until(self, step: int) -> float:
        """The arithmetic of the first `step` updates, where the largest kind of update counts as 1."""
        return sum(count * self._relative_work.get(due, 1) for due, count in self._builder.updates_until(step).items())

    def metrics(self) -> list[dict[str, float]]:
        """For each run, the mean of each output since the last call. This waits for the device."""
        counts: Counter[str] = Counter()
        for due, made in self._made.items():
            for name in (name for number in due for name in self._phases[number].outputs):
                counts[name] += made
        totals = self._by_run(torch.stack(list(self._totals.values()), 1))
        each_zero_(list(self._totals.values()))
        self._made.clear()
        return [
            {name: total / counts[name] for name, total in zip(self._totals, run, strict=True) if counts[name]}
            for run in totals
        ]

    def losses_on(self, replay: Source) -> list[dict[str, float]]:
        """For each run, the loss's outputs on other data. Every call, and every run, draws the same rows and noise."""
        rows = VALIDATION_IMAGES if replay.spec.observation.images else VALIDATION_ROWS
        batch = self._sampler.sample(replay, max(1, rows // math.prod(self._sampler.spec.sequence_shape)), 0)
        factors = self._algorithms[0].scalar_factors(torch.tensor(self.step - 1).double())  # as in the last update
        states = (with_factors(self.of_run(run), factors) for run in range(len(self._algorithms)))
        return [self._objective.outputs(state, batch) for state in states]

    def of_run(self, run: int) -> Tensors:
        """One run's part of the state, in place. It is for reading: the program may hold copies of the weights."""
        return {name: self.layout.row(value, run) for name, value in self.state.items()}

    def finite(self) -> list[bool]:
        """For each run, whether its whole state is finite."""
        runs = len(self._algorithms)
        extremes = []
        for value in self.state.values():
            rows = value.reshape(len(value), -1).float()
            extremes += [
                bound[:, None].expand(-1, runs // len(rows)).flatten() for bound in (rows.amin(1), rows.amax(1))
            ]
        return self._by_run(torch.stack(extremes).isfinite().all(0))

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Updates made inside leave no trace."""
        changed = [*self.state.values(), *self._totals.values()]
        # A new run's Adam moments are most of its state, and zeros need no copy.
        saved = [value.to("cpu", copy=True) if value.any() else value.new_zeros(()) for value in changed]
        step, made = self.step, self._made.copy()
        try:
            self.feed.seek(step)
            yield
        finally:
            for value, before in zip(changed, saved, strict=True):
                value.copy_(before)
            self.step, self._made = step, made
            self._program.refresh()

    def _fresh_state(self, algorithm: Algorithm, loss: Loss) -> Tensors:
        state = {name: value.detach() for name, value in loss_tensors(loss).items()}
        for name in ("tau", "max_grad_norm"):
            if getattr(algorithm, name, None) is not None:
                state[name] = torch.tensor(getattr(algorithm, name))
        moved = self._objective.weights_of(*(network for phase in self._phases for network in phase.networks))
        state |= {AVERAGE + name: state[name] for name in moved if algorithm.ema}
        return state | adam_state({name: state[name] for name in moved})

    def _stack(self, states: Sequence[Tensors], given: Mapping[int, Tensors]) -> Tensors:
        stacked = {
            name: torch.stack([states[run][name] for run in self.layout.runs_in(name)]).to(self.device)
            for name in states[0]
        }
        for run, tensors in given.items():
            for name, value in tensors.items():
                self.layout.row(stacked[name], run).copy_(value)
        return stacked

    def _by_run(self, rows: Tensor) -> list:
        return [value for _, value in sorted(zip(self.layout.order, rows.tolist(), strict=True))]

    # The self-check's two sides.

    def _checked_updates(self) -> list[Due]:
        kinds = self._builder.kinds
        return list(itertools.islice(itertools.cycle(kinds), max(CHECKED_UPDATES, len(kinds))))

    def _with_totals(self, run: int) -> Tensors:
        return self.of_run(run) | {
            f"totals.{name}": self.layout.row(value, run) for name, value in self._totals.items()
        }

    def _after_plain_updates(self, run: int, start: Tensors) -> Tensors:
        end = {name: value.clone() for name, value in start.items()}
        state, totals = {name: end[name] for name in self.state}, {name: end[f"totals.{name}"] for name in self._totals}
        inputs = self._builder.of_run(run)._replace(state=state, totals=totals)
        self.feed.seek(self.step)
        for due in self._checked_updates():
            self.feed.take()
            with tf32(False):
                self._builder.update_plainly(due, inputs)
        return end


def _timed(program: Program, due: Due) -> float:
    """The seconds for one update. The program must have made one before, which is slower as it claims its memory."""
    began = time.perf_counter()
    program.advance([due])
    return time.perf_counter() - began
