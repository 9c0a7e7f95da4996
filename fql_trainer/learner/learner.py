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
from fql_trainer.learner import stacking
from fql_trainer.learner.acceleration import Acceleration, choose, require_possible, tf32
from fql_trainer.learner.feed import Feed, sampler_for
from fql_trainer.learner.objective import Objective, Tensors, loss_tensors
from fql_trainer.learner.program import Builder, Due
from fql_trainer.learner.requirements import require_chunks, require_per_run_scalars, require_usable_schedules
from fql_trainer.learner.self_check import Reference, what_works
from fql_trainer.learner.settings import LearnerSettings
from fql_trainer.learner.stacking import Layout, TracedGradient
from fql_trainer.learner.tracing import count_flops
from fql_trainer.learner.update import Inputs, adam_state, with_factors
from fql_trainer.replay.sampler import Source
from fql_trainer.torch_internals import each_zero_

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
        graphs: The traced update of each kind, in float32. Under `trainer.debug` there is none.
        flops: The arithmetic of the stack's largest update.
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
        losses = [agent.algorithm.loss(agent.networks(spec, seed)) for agent, seed in zip(agents, seeds, strict=True)]
        require_per_run_scalars(algorithms, agents[0].networks(spec, seeds[0]))
        require_chunks(algorithms[0], losses[0])
        require_usable_schedules(algorithms, losses[0], settings.last_step)
        self._objective = Objective(losses[0])
        self._sampler = sampler_for(algorithms[0], losses[0], sources[0], agents[0].shift_for(spec))
        states = [self._fresh_state(algorithm, loss) for algorithm, loss in zip(algorithms, losses, strict=True)]
        gradients = [functools.partial(self._objective.gradient, phase) for phase in self._phases]

        self.layout, traced = Layout.separate(len(agents)), []
        if len(agents) > 1 and not settings.debug:
            example = {name: value.to(self.device) for name, value in states[0].items()}
            batch = self._sampler.sample(sources[0], settings.batch_size, seed=0)
            batch = {key: value.contiguous() for key, value in batch.items()}
            traced = [TracedGradient.of(gradient, example, batch) for gradient in gradients]
            draws = list(zip(seeds, map(id, sources), strict=True))
            self.layout = stacking.best_layout(traced, states, [algorithm.lr for algorithm in algorithms], draws)
        given = {run: {name: own[name] for name in states[0] if name in own} for run, own in (starts or {}).items()}
        if not stacking.starts_alike(self.layout, given):
            self.layout = Layout.separate(len(agents))
        self.state, self.step = self._stack(states, given), 0
        self._objective.release_weights()
        del losses, states

        leaders, in_rows = self.layout.leaders, [algorithms[run] for run in self.layout.order]
        self.feed = Feed([sources[i] for i in leaders], [seeds[i] for i in leaders], self._sampler, in_rows, settings)
        outputs = [name for phase in self._phases for name in phase.outputs]
        self._totals = {name: torch.zeros(len(agents), device=self.device) for name in outputs}
        self._made: Counter[Due] = Counter()

        inputs = Inputs(self.state, self._totals, self.feed.batch, self.feed.rates)
        self._builder = builder = Builder(self._phases, gradients, inputs, self.layout, self.feed)
        self.acceleration, self.graphs, self.flops = Acceleration(), builder.graphs, math.inf
        self._program = builder.build(self.acceleration)
        self._references: dict[int, Reference] = {}
        self._plain_seconds: list[float] = []
        if not settings.debug:
            builder.trace([gradient.stacked(self.layout) for gradient in traced] or gradients)
            fullest = builder.graphs[builder.kinds[-1]]
            self.acceleration = choose(settings, fullest, builder.observations, self.device)
            self.flops = count_flops(fullest)

    def accelerate(self) -> None:
        """Build the chosen program and check it against the plain one. This may take minutes, and changes no state."""
        if not self.acceleration.traced:
            return
        programs = {Acceleration(): self._program}
        references = self._plain_references()

        def check(acceleration: Acceleration) -> str | None:
            with tf32(acceleration.uses_tf32(self.device)):
                with self.rehearsal() if acceleration.cuda_graph else contextlib.nullcontext():
                    programs[acceleration] = program = self._builder.build(acceleration)
                with self.rehearsal():
                    program.refresh()
                    for due in self._checked_updates():
                        program.updates[due]()
                    ends = {run: reference.distances(self._with_totals(run)) for run, reference in references.items()}
            found = (references[run].disagreement(ends[run], acceleration.rounding(self.device)) for run in ends)
            return next(filter(None, found), None)

        self.acceleration = what_works(self.acceleration, check)
        self._program, self._references = programs[self.acceleration], {}
        self._program.refresh()

    def seconds_for_a_plain_update(self) -> float:
        """The time for the whole stack on a CPU, measured on the plain updates that the self-check needs anyway."""
        self._plain_references()
        return min(self._plain_seconds) * len(self._algorithms)

    def advance(self, steps: int) -> None:
        """Queue `steps` updates. On a GPU this does not wait for them."""
        with tf32(self.acceleration.uses_tf32(self.device)):
            for made in range(steps):
                if made == 0 or self.step % self.feed.steps_ahead == 0:
                    self.feed.seek(self.step)
                due = self._builder.due(self.step)
                self._program.updates[due]()
                self._made[due] += 1
                self.step += 1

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

    def _plain_references(self) -> dict[int, Reference]:
        """For the runs in the first and the last row, which stand for all."""
        for run in {self.layout.order[0], self.layout.order[-1]} - self._references.keys():
            self._references[run] = Reference(self._with_totals(run), functools.partial(self._after_plain_updates, run))
        return self._references

    def _after_plain_updates(self, run: int, start: Tensors) -> Tensors:
        end = {name: value.clone() for name, value in start.items()}
        state, totals = {name: end[name] for name in self.state}, {name: end[f"totals.{name}"] for name in self._totals}
        inputs = self._builder.of_run(run)._replace(state=state, totals=totals)
        self.feed.seek(self.step)
        for due in self._checked_updates():
            self.feed.take()
            began = time.perf_counter()
            with tf32(False):
                self._builder.update_plainly(due, inputs)
            self._plain_seconds.append(time.perf_counter() - began)
        return end
