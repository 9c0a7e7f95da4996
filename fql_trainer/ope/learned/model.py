"""A learned simulator's networks: fitting them to a dataset, and keeping them for the next time."""

import contextlib
import gc
import hashlib
import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import torch
from minari.storage import get_dataset_path
from tensordict import TensorDict
from torch import Tensor, nn

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.algorithms.dynamics import Dynamics, DynamicsSettings, Prediction
from fql_trainer.data.dataset import Dataset
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.ope.fits import Reporter, advance, fitting
from fql_trainer.ope.fitted_q.counterfactual import joint_spec
from fql_trainer.ope.learned.columns import Columns
from fql_trainer.ope.learned.stretches import Stretches
from fql_trainer.ope.learned.targets import Targets
from fql_trainer.policy.archive import read_archive, write_archive
from fql_trainer.preprocessing.coverage import FEWEST_ROWS
from fql_trainer.preprocessing.fitting import add_coverage, fit_preprocessor
from fql_trainer.preprocessing.levels import one_hot
from fql_trainer.preprocessing.parts import Parts
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.weights import Weights
from fql_trainer.replay.windows import SINGLE_STEPS, BatchSpec
from fql_trainer.specs import NO_HISTORY, History
from fql_trainer.support.errors import UserError

log = logging.getLogger(__name__)

#: Policies are fine-tuned in one ensemble, and judged in another that has its own first weights and batches.
Role = Literal["judge", "practice"]

MEMBERS, STEPS, LEARNING_RATE = 5, 10_000, 2e-3
#: Hidden layers, and the number of predicted quantities up to which the small ones do.
SMALL, LARGE, FEW_NUMBERS = [96, 96, 96], [200, 200, 200], 8
#: A history is used if, in a short trial, it removes this share of some column's error, and this much of its variance.
HISTORY_STEPS, TRIAL_SHARE, LESS_ERROR, LESS_VARIANCE = 6, 0.1, 0.25, 0.01
#: With fewer updates than this for the trial, a history is used without one.
SHORTEST_TRIAL = 100
MOST_CHECKED = 20_000
#: Part of the cache's key. Raise it with any change to what a fit gives.
RECIPE = 1


def why_not_learnable(dataset: Dataset) -> str | None:
    causes = {
        "it is a team's data": bool(dataset.spec.team),
        "it has cameras, and a learned simulator does not predict frames": bool(dataset.rows.cameras),
        "it has legal-action masks, which a learned simulator does not predict": dataset.masked,
        f"it has fewer than {FEWEST_ROWS} transitions": len(dataset) < FEWEST_ROWS,
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def require_learnable(dataset: Dataset) -> None:
    dataset.require_rewards()
    if cause := why_not_learnable(dataset):
        raise UserError(f"No simulator can be learned from {dataset.name}: {cause}. Leave env=learned out.")


def _reward_unit(dataset: Dataset, stretches: Stretches) -> float:
    """The standard deviation of a step's reward, within bounds if episodes terminate.

    Then even a constant reward is at stake in every step, and a rare one is earned only once.
    """
    rewards = dataset.rows.rewards[dataset.index]
    if not dataset.terminations:
        return float(rewards.std())
    typical_return = np.sqrt(np.square(stretches.sums(rewards)).mean())
    return float(np.clip(rewards.std(), abs(rewards.mean()) / 5, 2 * typical_return / stretches.length.mean()))


class Ensemble(NamedTuple):
    """Members that were fitted to the same data. The network's outputs have a leading axis of members."""

    network: nn.Module
    preprocessor: Preprocessor

    @torch.no_grad()
    def __call__(self, history: Parts, action: Tensor, members: np.ndarray | None = None) -> Prediction:
        """Both inputs are in the user's units.

        Given one of the `members` for each row, it asks only that one, and the leading axis has length 1.
        """
        inputs = self.preprocessor.observation_in(history), self.preprocessor.action_vector(action)
        if members is None:
            return self.network(*inputs)
        rows = np.arange(len(members))
        places = (members[:, None] == np.arange(MEMBERS)).cumsum(0)[rows, members] - 1
        by_member = np.zeros((MEMBERS, places.max() + 1), int)
        by_member[members, places] = rows
        return Prediction(
            *(output[members, places][None] for output in self.network(*(values[by_member] for values in inputs)))
        )


class Model:
    """What is known of a dataset's world. An ensemble is fitted when it is first asked for, or read from the cache.

    Args:
        dataset, settings: The data, and how it was read.
        device: Where the networks are fitted. They play on the CPU.
        steps: Bounds the updates of each fit.
        history: The longest that a policy has. If the model needs a history, it takes at least as long a one.
        longest: Cuts the episodes into stretches of at most that many steps.
        reporter: Shows a fit's progress.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: DatasetSettings,
        device: torch.device,
        steps: int | None = None,
        history: History = NO_HISTORY,
        longest: int | None = None,
        reporter: Reporter = lambda steps, members: contextlib.nullcontext(lambda step: None),
    ) -> None:
        require_learnable(dataset)
        self.dataset, self._device, self._reporter = dataset, device, reporter
        self.steps = min(steps or STEPS, STEPS)
        self._settings = settings.for_a_fit()
        self._history = History(max(HISTORY_STEPS, history.steps), actions=True)
        self.columns = Columns(dataset, settings)
        self.targets = Targets(dataset, self.columns)
        self.stretches = Stretches.of(dataset, longest)
        self.held_out = self.stretches.held_out()
        #: It knows which steps are unfamiliar.
        self.preprocessor = fit_preprocessor(dataset, self._settings)
        add_coverage(dataset, self.preprocessor)
        self.replay = Replay(dataset, self.preprocessor, torch.device("cpu"))
        #: The unit of every tolerance and penalty.
        self.reward_unit = _reward_unit(dataset, self.stretches)
        self._ensembles: dict[Role, Ensemble] = {}

    def ensemble(self, role: Role) -> Ensemble:
        if role not in self._ensembles:
            self._ensembles[role] = self._cached(role)
        return self._ensembles[role]

    def errors(self, ensemble: Ensemble) -> np.ndarray:
        """For each target, the squared error of one held-out step, as a share of that of predicting the usual value."""
        targets, held_out = self.targets, self.held_out.numbers()
        numbers = torch.from_numpy(held_out[:: max(1, len(held_out) // MOST_CHECKED)])
        batch = self.replay.read_raw(numbers, SINGLE_STEPS, ensemble.preprocessor.spec.history)
        prediction = ensemble(batch["observation"], batch["action"][:, 0])
        true, classes = targets.values[numbers].split([len(targets.numbers), len(targets.choices)], -1)
        chosen = torch.where(
            classes.isnan()[..., None], torch.nan, one_hot(classes[..., None], targets.classes.shape[1])
        )
        missed = (targets.chances(prediction.logits).mean(0) - chosen).square().nanmean(0).sum(-1)
        usual = (chosen - chosen.nanmean(0)).square().nanmean(0).sum(-1)
        errors = np.zeros(targets.noise_size)
        errors[targets.numbers] = (prediction.mean.mean(0) - true).square().nanmean(0)
        errors[targets.choices] = torch.where(usual > 0, missed / usual, torch.nan)
        return errors

    def _cached(self, role: Role) -> Ensemble:
        digest = hashlib.sha256(repr((RECIPE, self.steps, self._history, self.dataset.spec)).encode())
        for values in (self.targets.values.numpy(), self.columns.predicted, self.held_out.first, self.held_out.length):
            digest.update(values.tobytes())
        file = (
            get_dataset_path("fql_trainer")
            / f"learned/{self.dataset.fingerprint}-{digest.hexdigest()[:8]}-{role}.safetensors"
        )
        with contextlib.suppress(UserError):  # it is missing or damaged, and is fitted again
            weights, description = read_archive(file)
            return self._assembled(weights, self._history if description["history"] else NO_HISTORY)
        history = self._needed_history() if role == "judge" else self.ensemble("judge").preprocessor.spec.history
        purpose = "evaluating" if role == "judge" else "fine-tuning"
        log.info(f"Learning a simulator for {purpose} policies: {MEMBERS} networks, for {self.steps:,} updates.")
        first = MEMBERS * (role == "practice")
        with self._reporter(self.steps, MEMBERS) as report:
            weights = self._fit(history, range(first, first + MEMBERS), self.steps, report)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_archive(file, weights, {"history": bool(history)})
        except OSError as error:
            log.warning(
                f"{file} cannot be written ({error.strerror}), so the next command will learn the simulator again."
            )
        return self._assembled(weights, history)

    def _needed_history(self) -> History:
        steps = int(TRIAL_SHARE * self.steps)
        if self.dataset.longest_stretch == 1 or steps < SHORTEST_TRIAL:
            return NO_HISTORY if self.dataset.longest_stretch == 1 else self._history
        alone, remembering = (
            self.errors(self._assembled(self._fit(history, range(1), steps), history))
            for history in (NO_HISTORY, self._history)
        )
        gain = (alone - remembering)[self.targets.numbers]
        helps = (gain > LESS_ERROR * alone[self.targets.numbers]) & (gain > LESS_VARIANCE)
        return self._history if helps.any() else NO_HISTORY

    def _network(self, copies: int | None = None) -> DynamicsSettings:
        numbers, (choices, classes) = len(self.targets.numbers), self.targets.classes.shape
        hidden = SMALL if numbers <= FEW_NUMBERS else LARGE
        return DynamicsSettings(
            name="dynamics", hidden=hidden, numbers=numbers, choices=choices, classes=classes, copies=copies
        )

    def _fit(
        self, history: History, seeds: range, steps: int, report: Callable[[int], None] = lambda step: None
    ) -> dict[str, Tensor]:
        """Each weight has a leading axis of members."""
        replay = Replay(self.dataset, fit_preprocessor(self.dataset, self._settings, history), self._device)
        source = _Examples(replay, self.targets.values, np.setdiff1d(np.arange(len(replay)), self.held_out.numbers()))
        algorithm = Dynamics(name="dynamics", lr=LEARNING_RATE, lr_schedule="cosine", max_grad_norm=1.0)
        agent = Agent(algorithm, {"dynamics": self._network()})
        with fitting(agent, seeds, source, steps) as learner:
            advance(learner, steps, report)
        names = agent.networks(source.spec, seed=0)["dynamics"].state_dict()
        weights = {name: learner.state[f"dynamics.{name}"].to("cpu", copy=True) for name in names}
        del learner
        gc.collect()  # a learner holds cycles
        return weights

    def _assembled(self, weights: dict[str, Tensor], history: History) -> Ensemble:
        preprocessor = fit_preprocessor(self.dataset, self._settings, history)
        agent_spec, members = joint_spec(preprocessor.spec), len(next(iter(weights.values())))
        with torch.random.fork_rng(devices=[]):
            network = self._network(members).build_for(agent_spec.observation, agent_spec.action).requires_grad_(False)
        network.load_state_dict({name: weights[name].view_as(like) for name, like in network.state_dict().items()})
        return Ensemble(network, preprocessor)


class _Examples:
    """A source of batches: those transitions of the `replay` that have the given `numbers`, with their targets."""

    grows = False
    weights: Weights | None = None

    def __init__(self, replay: Replay, targets: Tensor, numbers: np.ndarray) -> None:
        self._replay, self.spec, self.device = replay, joint_spec(replay.spec), replay.device
        self._targets, self._numbers = targets.to(self.device), torch.from_numpy(numbers).to(self.device)

    def __len__(self) -> int:
        return len(self._numbers)

    def read(self, numbers: Tensor, spec: BatchSpec) -> TensorDict:
        raw, preprocessor = self._replay.read_raw(numbers := self._numbers[numbers], spec), self._replay.preprocessor
        return TensorDict(
            observation=preprocessor.observation_in(raw["observation"]),
            action=preprocessor.action_vector(raw["action"][..., 0, :]),
            next={"observation": self._targets[numbers]},
            batch_size=numbers.shape,
        )
