"""A one-run loss as a pure function of named tensors, and its gradient."""

import warnings
from collections.abc import Mapping

import torch
from tensordict import NestedKey, TensorDict
from torch import Tensor

from fql_trainer.algorithms.base.algorithm import Phase
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import is_loss
from fql_trainer.learner import adam
from fql_trainer.support.errors import UserError

Tensors = dict[str, Tensor]


def _name(key: NestedKey) -> str:
    first, *rest = (key,) if isinstance(key, str) else key
    return ".".join([first.removesuffix("_params"), *rest])


def network_of(name: str) -> str:
    """`critic`, for a weight of the critic, of its target or of its average, and for Adam's moments of one."""
    first, dot, _ = name.removeprefix("adam_mean.").removeprefix("adam_square.").partition(".")
    return first.removeprefix("target_").removeprefix("ema_") if dot else first


def loss_tensors(loss: Loss) -> Tensors:
    """All that a loss holds, named like `actor.mlp.head.bias`, `target_critic.mlp.head.bias` and `alpha`."""
    return {_name(key): value for key, value in TensorDict.from_module(loss).items(True, True)}


class Objective:
    """The loss of one run, whose tensors have no run axis."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self._keys = {_name(key): key for key in TensorDict.from_module(loss).keys(True, True)}
        self._trainable = [name for name, value in loss_tensors(loss).items() if value.requires_grad]

    def release_weights(self) -> None:
        """Frees the loss's own weights and targets. Every call gives it the learner's in their place."""
        for name, value in loss_tensors(self.loss).items():
            if name in self._trainable or name.removeprefix("target_") in self._trainable:
                value.data = value.new_zeros(()).expand(value.shape)

    def weights_of(self, *networks: str) -> list[str]:
        return [name for name in self._trainable if network_of(name) in networks]

    @torch.enable_grad()
    def gradient(self, phase: Phase, state: Tensors, batch: dict[NestedKey, Tensor]) -> tuple[Tensors, Tensors]:
        """The clipped gradient of a phase's losses for its networks, and its outputs."""
        moved = {name: state[name].detach().requires_grad_() for name in self.weights_of(*phase.networks)}
        outputs = self._call({name: state[name] for name in self._keys} | moved, batch)
        if stray := sorted({*filter(is_loss, outputs.keys())} - {*self.loss.out_keys, *phase.outputs}):
            raise UserError(
                f"{type(self.loss).__name__} returns {stray[0]}, which would not be minimised because its `outputs` "
                f"class has no such field. Set `outputs` to a subclass of {self.loss.outputs.__name__} that has it."
            )
        losses = [outputs[name] for name in phase.outputs if is_loss(name) and outputs[name].requires_grad]
        if losses and moved:
            gradients = [*torch.autograd.grad(losses, [*moved.values()], materialize_grads=True)]
        else:
            gradients = [torch.zeros_like(weight) for weight in moved.values()]
        if "max_grad_norm" in state and moved:
            gradients = adam.clip([gradient.detach() for gradient in gradients], state["max_grad_norm"])
        return dict(zip(moved, gradients, strict=True)), {name: outputs[name].detach() for name in phase.outputs}

    @torch.no_grad()
    def outputs(self, state: Mapping[str, Tensor], batch: dict[NestedKey, Tensor]) -> dict[str, float]:
        outputs = self._call({name: state[name] for name in self._keys}, batch)
        return {name: outputs[name].item() for name in self.loss.out_keys}

    def _call(self, tensors: Tensors, batch: dict[NestedKey, Tensor]) -> TensorDict:
        state = TensorDict({self._keys[name]: value for name, value in tensors.items()})
        with warnings.catch_warnings(), state.to_module(self.loss, preserve_module_state=False):
            warnings.filterwarnings("ignore", "No target network updater")  # the learner moves the targets
            return self.loss(TensorDict(batch, batch_size=next(iter(batch.values())).shape[:1]))
