"""TorchRL's conventions for a loss, written once, so that an algorithm's file holds only its maths."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import dispatch
from torch import Tensor, nn
from torchrl.objectives import LossModule, ValueEstimators

from fql_trainer.algorithms.base.batch import Batch, Noise, per_row
from fql_trainer.algorithms.base.outputs import Losses, is_loss
from fql_trainer.preprocessing.parts import for_each_part

Reduction = Literal["mean", "sum", "none"]


def one_of(argument: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{argument} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


class WithWeights:
    """A network that is called with other weights. So are its own methods, and its submodules."""

    def __init__(self, network: nn.Module, weights: TensorDictBase) -> None:
        self._network, self._weights = network, weights

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self._call(self._network, *inputs, **options)

    def __getattr__(self, name: str) -> Any:
        value = self._call(getattr, self._network, name)
        return functools.partial(self._call, value) if callable(value) else value

    def _call(self, function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        with self._weights.to_module(self._network, preserve_module_state=False):
            return function(*inputs, **options)


class Loss(LossModule):
    """The base of every loss. A subclass sets `outputs` and `noise`, adds its networks, and writes `terms`.

    Args:
        chunk: The h of action chunking. An action is then h actions joined, the reward their window [*rows, h], and
            `steps_to_next_obs` says how many of them lie within the episode.
        reduction: How rows are combined: `"mean"`, `"sum"` or `"none"`. Diagnostics are always scalars.
        return_tensorclass: Whether `forward` returns an instance of `outputs` in place of a TensorDict.

    Example:
        >>> class SizeLosses(Losses):
        ...     loss_actor: Tensor
        >>> class SizeLoss(Loss):
        ...     inputs, outputs = ("observation", "action"), SizeLosses
        ...     def __init__(self, actor, **options):
        ...         super().__init__(**options)
        ...         self.add_network("actor", actor)
        ...     def terms(self, batch):
        ...         return {"loss_actor": (self.actor(batch.observation) - batch.action).abs().mean(-1)}
        >>> SizeLoss(nn.Identity())(TensorDict(observation=torch.ones(4, 2), action=torch.zeros(4, 2)))["loss_actor"]
        tensor(1.)
    """

    #: What it reads, by the names in `Batch`. `next_action` and `done` are on offer too.
    #: Any other name is read from the batch's entry of that name.
    inputs: ClassVar[tuple[str, ...]] = ("observation", "action", "next_observation", "reward", "terminated")
    outputs: ClassVar[type[Losses]]
    #: Random inputs, by their names in `set_keys`. Any that the batch lacks are drawn, in this order.
    noise: ClassVar[dict[str, Noise]] = {}

    default_value_estimator = ValueEstimators.TD0

    @dataclasses.dataclass
    class _AcceptedKeys:
        observation: NestedKey = "observation"
        action: NestedKey = "action"
        reward: NestedKey = "reward"
        terminated: NestedKey = "terminated"
        done: NestedKey = "done"
        steps_to_next_obs: NestedKey = "steps_to_next_obs"
        mask: NestedKey | None = None  # by default, whatever TorchRL's `loss_mask_key` finds
        priority_weight: NestedKey = "priority_weight"
        priority: NestedKey = "td_error"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        fields = [(name, NestedKey, dataclasses.field(default=("noise", name))) for name in cls.noise]
        cls.default_keys = dataclasses.make_dataclass("default_keys", fields, bases=(cls._AcceptedKeys,))
        cls.default_keys.__module__, cls.default_keys.__qualname__ = cls.__module__, f"{cls.__qualname__}.default_keys"
        cls._AcceptedKeys = cls.default_keys  # type: ignore[misc]

    def __init__(self, *, chunk: int = 1, reduction: Reduction = "mean", return_tensorclass: bool = False) -> None:
        super().__init__()
        if chunk < 1:
            raise ValueError(f"chunk must be at least 1, not {chunk}.")
        self.chunk = chunk
        self.reduction = one_of("reduction", reduction, "mean", "sum", "none")
        self.return_tensorclass = return_tensorclass
        self.__dict__["networks"] = nn.ModuleDict()  # not a child: the weights are registered as `<name>_params`
        self.add_scalar("gamma", 0.99)

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The fields of `outputs`: each `loss_*` per row, each diagnostic as a scalar; and `td_error` per row, if any.

        The learner traces this once, so it must not read a tensor's value in Python.
        """
        raise NotImplementedError

    # What `terms` builds on.

    def add_network(self, name: str, network: nn.Module, *, target: bool = False) -> None:
        """Hold `network` as `self.<name>`, with its weights in `<name>_params` and `target_<name>_params`."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The name .* wasn't part of the annotations")
            self.convert_to_functional(network, name, create_target_params=target)
        self.networks[name] = network

    def add_scalar(self, name: str, value: float | Tensor) -> None:
        """Hold a number as a buffer, which lets it differ between stacked runs."""
        self.register_buffer(name, torch.as_tensor(value, dtype=torch.get_default_dtype()).detach().clone())

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, int | float) and name in self.__dict__.get("_buffers", ()):
            self._buffers[name].fill_(value)  # `loss.alpha = 3` works, also on a compiled loss
        else:
            super().__setattr__(name, value)

    def target(self, name: str) -> WithWeights:
        """A network with its target weights."""
        return WithWeights(self.networks[name], getattr(self, f"target_{name}_params"))

    def frozen(self, name: str) -> WithWeights:
        """A network that passes gradients on to its inputs, but takes none itself."""
        return WithWeights(self.networks[name], getattr(self, f"{name}_params").detach())

    def td_target(self, batch: Batch, next_value: Tensor) -> Tensor:
        """y = Σ_k γ^k·r_k + γ^n·m·V(s'), without gradient. A time limit does not stop the bootstrap."""
        batch.require_per_row(next_value, "The next state's value")
        future = torch.where(batch.terminated, 0.0, next_value.detach())
        if batch.steps is None:
            return batch.reward[..., 0] + self.gamma * future
        k = torch.arange(batch.reward.shape[-1], device=batch.reward.device)
        rewards = torch.where(k < batch.steps[..., None], self.gamma**k * batch.reward, 0.0)
        return rewards.sum(-1) + self.gamma**batch.steps * future

    # TorchRL's interface.

    def make_value_estimator(self, value_type: Any = None, *, gamma: float | Tensor = 0.99, device: Any = None) -> Self:
        """Set the discount. For n-step targets, put `steps_to_next_obs` in the batch."""
        if value_type not in (None, ValueEstimators.TD0):
            raise NotImplementedError(f"{type(self).__name__} supports only ValueEstimators.TD0, not {value_type}.")
        self.gamma.copy_(torch.as_tensor(gamma, dtype=self.gamma.dtype))
        return self

    def _required(self) -> dict[str, NestedKey]:
        """The key of each input, by its name in `Batch`."""
        keys = self.tensor_keys
        offered = {
            "observation": unravel_key(keys.observation),
            "action": unravel_key(keys.action),
            "next_observation": unravel_key(("next", keys.observation)),
            "reward": unravel_key(("next", keys.reward)),
            "terminated": unravel_key(("next", keys.terminated)),
            "next_action": unravel_key(("next", keys.action)),
            "done": unravel_key(("next", keys.done)),
        }
        return {name: offered.get(name, name) for name in self._names()}

    def _names(self) -> tuple[str, ...]:
        return self.inputs

    @property
    def in_keys(self) -> list[NestedKey]:
        """What a batch must hold."""
        return [*self._required().values(), *filter(None, [self.tensor_keys.mask])]

    @property
    def optional_keys(self) -> list[NestedKey]:
        """What is read if the batch holds it."""
        names = ("steps_to_next_obs", "priority_weight", *self.noise)
        return [*self._loss_mask_keys(), *(getattr(self.tensor_keys, name) for name in names)]

    @property
    def out_keys(self) -> list[str]:
        return self.outputs.field_names()

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase | Losses:
        batch = self._read(tensordict)
        weights = TensorDict({name: getattr(self, f"{name}_params") for name in self.networks})
        with weights.to_module(self.networks, preserve_module_state=False):
            terms = self.terms(batch)
        for name in filter(is_loss, terms):
            batch.require_per_row(terms[name], name)
        self._write(tensordict, batch, terms)
        values = {
            name: batch.reduce(term, self.reduction) if is_loss(name) else term.detach() for name, term in terms.items()
        }
        return self.outputs(**values) if self.return_tensorclass else TensorDict(values)

    def _write(self, tensordict: TensorDictBase, batch: Batch, terms: dict[str, Tensor]) -> None:
        """Move the terms that belong in the batch there."""
        if "td_error" in terms:
            tensordict.set(self.tensor_keys.priority, batch.masked(terms.pop("td_error").detach()))

    def _fetch(self, tensordict: TensorDictBase) -> dict[str, Tensor]:
        return {name: tensordict[key] for name, key in self._required().items()}

    def _read(self, tensordict: TensorDictBase) -> Batch:
        keys = self.tensor_keys
        inputs = self._fetch(tensordict)
        rows = inputs["action"].shape[:-1]
        masks = [tensordict[keys.mask]] if keys.mask else [tensordict.get(key, None) for key in self._loss_mask_keys()]
        masks = [per_row(mask, rows, "mask").bool() for mask in masks if mask is not None]
        mask = functools.reduce(torch.logical_and, masks) if masks else None
        batch = Batch(rows, mask, self._maybe_get_priority_weight(tensordict))
        for name in {"terminated", "done"} & inputs.keys():
            inputs[name] = per_row(inputs[name], rows, name).bool()
        batch.chunk, steps = self.chunk, tensordict.get(keys.steps_to_next_obs, None)
        if steps is not None:
            inputs["steps"] = per_row(steps, rows, "step count")
        # Only with step counts can the reward be a window.
        if "reward" in inputs and (steps is None or inputs["reward"].shape[:-1] != rows):
            inputs["reward"] = per_row(inputs["reward"], rows, "reward")[..., None]
        for name, value in inputs.items():
            if name.endswith("state") and mask is not None:  # it counts while any agent does
                setattr(batch, name, torch.where(mask.any(-1, keepdim=True), value, 0.0))
            else:
                setattr(batch, name, for_each_part(batch.masked, value))
        for name, noise in self.noise.items():
            given = tensordict.get(getattr(keys, name), None)
            batch.noise[name] = batch.masked(noise.draw(batch.action) if given is None else given)
        return batch
