"""The one chain from a raw row to a network's input, and the way back from a network's output."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fql_trainer.data.cameras import Camera
from fql_trainer.data.pixels import resized
from fql_trainer.preprocessing import inputs
from fql_trainer.preprocessing.coverage import Coverage
from fql_trainer.preprocessing.features import Features
from fql_trainer.preprocessing.levels import nearest, one_hot
from fql_trainer.preprocessing.offsets import Offsets
from fql_trainer.preprocessing.parts import ACTION, HAS_ACTION, VECTOR, Observation, Parts
from fql_trainer.preprocessing.ranges import Ranges
from fql_trainer.preprocessing.tasks import observations_with_task
from fql_trainer.specs import Category, Clock, Image, Levels, OneHot, TaskSpec


class Preprocessor(nn.Module):
    """A policy owns, stores and exports this, and its training batches pass through it too.

    `read_observations` joins a row's columns into one vector in the user's units, as a simulator gives it. `as_stored`
    turns that into named tensors and resizes or encodes the images, which gives what a replay buffer holds.
    `observation_in` then standardises the numbers, and makes each category one-hot and each clock a sine and a cosine.
    Actions are mapped to [-1, 1], and rewards are multiplied by a scale and then shifted.

    Args:
        spec: The task, in the user's terms.
        encoder: For images that the spec gives `features`, the frozen module that makes them.
        offsets: For a spec with `relative` actions, their ranges.

    Attributes:
        network_spec: The task as the networks see it.
        coverage: Which steps the data covered. There is none for a team, cameras, a handful of rows or an earlier
            release's policy.
        ranges: The same for each column by itself. It needs a `coverage` beside it.
    """

    observation_mean: Tensor
    observation_std: Tensor
    #: The usual size of an observation's change from one step to the next. Only a history has it.
    change_std: Tensor
    state_mean: Tensor
    state_std: Tensor
    action_low: Tensor
    action_high: Tensor
    #: The factor and the shift that put a history's actions on the scale that they had before any widening.
    past_actions: Tensor | None
    reward_scale: Tensor
    reward_shift: Tensor
    #: Whether the data never terminates, so that every value is a sum over endless steps.
    endless: Tensor

    def __init__(self, spec: TaskSpec, encoder: Features | None = None, offsets: Offsets | None = None) -> None:
        super().__init__()
        self.spec, self.network_spec, self.encoder = spec, spec.for_networks(), encoder
        self.offsets = offsets
        self.coverage: Coverage | None = None
        self.ranges: Ranges | None = None
        self._discrete, (low, high) = spec.action.discrete, spec.action.bounds
        self._encoded, self._cameras = spec.observation.encoded, spec.observation.cameras
        self._levels, self._first_choice = spec.action.levels, spec.action.start
        self._unordered = {at: part for at, part in self._levels.items() if not part.ordered}
        self._whole = spec.action.whole_numbers_only
        self.register_buffer("observation_mean", torch.zeros(spec.observation.size))
        self.register_buffer("observation_std", torch.ones(spec.observation.size))
        self.register_buffer("change_std", torch.ones(spec.observation.size) if spec.history.steps > 1 else None)
        self.register_buffer("state_mean", torch.zeros(spec.state_size) if spec.state_size else None)
        self.register_buffer("state_std", torch.ones(spec.state_size) if spec.state_size else None)
        self.register_buffer("action_low", torch.tensor(low, dtype=torch.float32))
        self.register_buffer("action_high", torch.tensor(high, dtype=torch.float32))
        unchanged = torch.tensor([[1.0], [0.0]]).repeat(1, self.network_spec.action.size)
        self.register_buffer("past_actions", unchanged if spec.widened and spec.history.actions else None)
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("reward_shift", torch.zeros(()))
        self.register_buffer("endless", torch.tensor(False))

    def read_observations(self, rows: ArrayLike, task: ArrayLike | None = None, tolerant: bool = False) -> Tensor:
        """From an array, a dict, a tuple, a data frame or one of its rows. It raises a `UserError` for wrong ones."""
        spec = (
            replace(self.spec, observation=replace(self.spec.observation, holds=True, is_tolerant=True))
            if tolerant
            else self.spec
        )
        return observations_with_task(rows, task, spec)

    def read_actions(self, rows: ArrayLike, chunk: int) -> Tensor:
        """Likewise. A chunk's actions are joined, and a choice or its label becomes a vector of one number."""
        return inputs.actions(rows, self.spec.action, self.spec.team, chunk)

    def by_name(self, observation: Tensor | Parts) -> Parts:
        """Whole frames are given by name already, or else follow the other numbers of one vector."""
        if not isinstance(observation, Tensor):
            return observation
        sizes = [len(self.observation_mean), *(image.size for image in self._cameras.values())]
        pieces = observation.split(sizes, -1) if self._cameras else [observation]
        return dict(zip([VECTOR, *self._cameras], pieces, strict=True))

    def as_stored(self, observation: Tensor | Parts) -> Parts:
        parts = dict(self.by_name(observation))
        for number, (key, image) in enumerate(self._cameras.items()):
            frames = resized(parts[key].unflatten(-1, image.shape), image.resized)
            parts[key] = frames.flatten(-3) if self.encoder is None else self.encoder(frames, number)
        return parts

    def stored_frames(self, cameras: Sequence[Camera]) -> list[np.ndarray]:
        """For each of a dataset's cameras, its frames or their features."""
        if self.encoder is None:
            return [camera.frames for camera in cameras]
        return [self.encoder.of_all(camera, number) for number, camera in enumerate(cameras)]

    def observation_in(self, observation: Parts) -> Observation:
        """A policy with a history passes that. The parts are joined, unless the networks encode images themselves."""
        if self.spec.history:
            vector = self._history_in(observation)
            images = {key: _along_the_channels(observation[key], image) for key, image in self._cameras.items()}
        else:
            vector, images = self._vector_in(observation[VECTOR]), {key: observation[key] for key in self._cameras}
        if self.network_spec.observation.images:
            return {VECTOR: vector, **images} if vector.shape[-1] else images
        return torch.cat([vector, *images.values()], -1) if images else vector

    def _vector_in(self, vector: Tensor) -> Tensor:
        return self._features(vector, (vector - self.observation_mean) / self.observation_std)

    def _history_in(self, history: Parts) -> Tensor:
        """The networks see the newest step, and in place of each older one the change from it to the next.

        Neighbouring steps are nearly equal, so a network would be slow to find the speed in their small differences.
        """
        vectors = history[VECTOR]
        scaled = (vectors[..., -1:, :] - self.observation_mean) / self.observation_std
        if self.spec.history.steps > 1:
            scaled = torch.cat([(vectors[..., 1:, :] - vectors[..., :-1, :]) / self.change_std, scaled], -2)
        features = self._features(vectors, scaled)
        if self.spec.history.actions:
            action = self.action_vector(history[ACTION]).clamp(-1, 1)
            action = action if self.past_actions is None else self.past_actions[0] * action + self.past_actions[1]
            features = torch.cat([features, action * history[HAS_ACTION], history[HAS_ACTION]], -1)
        return features.flatten(-2)

    def state_in(self, state: Tensor) -> Tensor:
        return (state - self.state_mean) / self.state_std

    def action_in(self, action: Tensor) -> Tensor:
        """A choice comes, and stays, as a vector of one number. It is then counted from 0."""
        if self._discrete:
            return action.long() - self._first_choice if self._first_choice else action.long()

        def spread(at: int, part: Levels) -> Tensor:
            return 2 * one_hot(action[..., at : at + 1] - part.values[0], len(part.values)) - 1

        centre, reach = self._action_range()
        return _with_columns((action - centre) / torch.where(reach > 0, reach, 1), self._unordered, spread)

    def chunk_in(self, actions: Tensor, observation: Parts) -> Tensor:
        """`action_in` for the actions [..., steps, size] that are planned at that observation, or history."""
        if (offsets := self.offsets) is None:
            return self.action_in(actions)
        moved = _rescaled(actions - self._origin(observation), (offsets.low, offsets.high), self._bounds())
        return self.action_in(torch.where(offsets.is_relative, moved, actions))

    def relative_chunk_out(self, actions: Tensor, observation: Parts) -> Tensor:
        """The reverse, for a policy that has `offsets`."""
        offsets, actions = self.offsets, self.action_out(actions)
        assert offsets is not None
        moved = self._origin(observation) + _rescaled(actions, self._bounds(), (offsets.low, offsets.high))
        return torch.where(offsets.is_relative, moved.clamp(*self._bounds()), actions)

    def _origin(self, observation: Parts) -> Tensor:
        assert self.offsets is not None
        newest = observation[VECTOR][..., -1, :] if self.spec.history else observation[VECTOR]
        return self.offsets.origin(torch.where(newest.isnan(), self.observation_mean, newest))

    def _bounds(self) -> tuple[Tensor, Tensor]:
        return self.action_low, self.action_high

    def action_vector(self, action: Tensor) -> Tensor:
        """`action_in`, with a choice made one-hot."""
        return one_hot(self.action_in(action), self.spec.action.size) if self._discrete else self.action_in(action)

    def step_in(self, observation: Tensor, action: Tensor) -> Tensor:
        """A single observation and its action, as `coverage` takes them."""
        return torch.cat([self._vector_in(observation), self.action_vector(action)], -1)

    def distance(self, observation: Tensor, action: Tensor) -> Tensor:
        """How far that step lies from the data. Beyond 1 it is unfamiliar. Both are in the user's units."""
        assert self.coverage is not None
        distance = self.coverage(self.step_in(observation, action))
        if self.ranges is None:
            return distance
        outermost = self.ranges(observation, action)
        return torch.where(outermost <= 1, distance, torch.maximum(distance, outermost))

    def unfamiliar(self, observation: Tensor, action: Tensor) -> Tensor:
        return ~(self.distance(observation, action) <= 1) | observation.isnan().any(-1)

    def has_dead_sensor(self, held: Tensor) -> Tensor:
        """`held` is as `acting.hold` gives it."""
        return (held.chunk(2, -1)[1] - 1 > (self.ranges.patience if self.ranges else torch.inf)).any(-1)

    def usual_observation(self) -> Tensor:
        """A valid vector, to stand in for one that is not."""

        def first_value(at: int, part: Category | Clock) -> Tensor:
            return torch.full_like(self.observation_mean[:1], part.start if isinstance(part, Category) else 0)

        return _with_columns(self.observation_mean, self._encoded, first_value)

    def action_out(self, action: Tensor) -> Tensor:
        """A choice goes out as a bare number. An action that consists of whole levels has an integer type."""
        if self._discrete:
            return action[..., 0] + self._first_choice if self._first_choice else action[..., 0]
        if self._unordered:
            parts = self.network_spec.action.parts
            pieces = zip(parts, action.split([part.size for part in parts], -1), strict=True)
            action = torch.cat([_winner(piece) if isinstance(part, OneHot) else piece for part, piece in pieces], -1)
        centre, reach = self._action_range()
        action = (centre + reach * action).clamp(self.action_low, self.action_high)  # rounding may overshoot
        action = _with_columns(action, self._levels, lambda at, part: nearest(action[..., at : at + 1], part.values))
        return action.long() if self._whole else action

    def reward_in(self, reward: Tensor) -> Tensor:
        return self.reward_scale * reward + self.reward_shift

    def value_out(self, value: Tensor, discount: float) -> Tensor:
        """A value in the user's reward units.

        Where episodes terminate, a shift rewards or punishes their length. It is then part of the
        task, and stays in the value.
        """
        steps = self.endless / (1 - discount) if discount < 1 else 0
        return (value - steps * self.reward_shift) / self.reward_scale

    def _features(self, observation: Tensor, scaled: Tensor) -> Tensor:
        """The `scaled` numbers, with the `observation`'s categories and clocks encoded in their places."""

        def encoded(at: int, part: Category | Clock) -> Tensor:
            value = observation[..., at : at + 1]
            if isinstance(part, Category):
                return one_hot(value - part.start, part.count)
            return torch.cat([torch.sin(math.tau * value), torch.cos(math.tau * value)], -1)

        features = _with_columns(scaled, self._encoded, encoded)
        if self.spec.observation.holds:  # a value that has been empty since the episode began counts as the mean
            features = torch.where(features.isnan(), 0.0, features)
        return features

    def _action_range(self) -> tuple[Tensor, Tensor]:
        return (self.action_high + self.action_low) / 2, (self.action_high - self.action_low) / 2


def _rescaled(values: Tensor, old: tuple[Tensor, Tensor], new: tuple[Tensor, Tensor]) -> Tensor:
    """From one range, given by its ends, to another."""
    return new[0] + (values - old[0]) * (new[1] - new[0]) / torch.where(old[1] > old[0], old[1] - old[0], 1)


def _along_the_channels(frames: Tensor, image: Image) -> Tensor:
    """A camera's history [..., steps, size] as one image, with the oldest channels first. Features are just joined."""
    if image.features:
        return frames.flatten(-2)
    return frames.unflatten(-1, (-1, image.shape[2])).transpose(-3, -2).flatten(-3)


def _with_columns(values: Tensor, parts: Mapping[int, Any], make: Callable[[int, Any], Tensor]) -> Tensor:
    """Puts what `make` gives in the place of each column that has an entry in `parts`."""
    pieces, start = [], 0
    for at, part in parts.items():
        pieces += [*([values[..., start:at]] if start < at else []), make(at, part)]
        start = at + 1
    return torch.cat([*pieces, *([values[..., start:]] if start < values.shape[-1] else [])], -1) if parts else values


def _winner(scores: Tensor) -> Tensor:
    """The place of the highest score, on a scale from −1 to 1."""
    return scores.argmax(-1, keepdim=True).to(scores.dtype) * (2 / (scores.shape[-1] - 1)) - 1
