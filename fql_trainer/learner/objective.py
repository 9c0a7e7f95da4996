"""A one-run loss as a pure function of named tensors, and its gradient."""

import warnings
from collections.abc import Mapping, Sequence

import torch
from tensordict import NestedKey, TensorDict
from torch import Tensor, nn

from fql_trainer.algorithms.base.algorithm import Algorithm, Phase
from fql_trainer.algorithms.base.loss import Loss
from fql_trainer.algorithms.base.outputs import is_loss
from fql_trainer.errors import UserError
from fql_trainer.learner import adam

Tensors = dict[str, Tensor]


def _name(key: NestedKey) -> str:
    first, *rest = (key,) if isinstance(key, str) else key
    return ".".join([first.removesuffix("_params"), *rest])


def network_of(name: str) -> str:
    """`critic`, for a weight of the critic or of its target, and for Adam's moments of one."""
    return name.removeprefix("adam_mean.").removeprefix("adam_square.").split(".")[0].removeprefix("target_")


def loss_tensors(loss: Loss) -> Tensors:
    """All that a loss holds, named like `actor.mlp.head.bias`, `target_critic.mlp.head.bias` and `alpha`."""
    return {_name(key): value for key, value in TensorDict.from_module(loss).items(True, True)}


def require_per_run_scalars(algorithms: Sequence[Algorithm], networks: nn.ModuleDict) -> None:
    """Only the first run's loss is traced. A setting that it holds as a Python number would be every run's."""
    first = algorithms[0]

    def scalars(algorithm: Algorithm) -> list[object]:
        return [value.tolist() for value in algorithm.loss(networks).buffers(recurse=False)]

    for name in set(first.per_run_settings()) - {"lr", "tau", "max_grad_norm"}:  # the learner reads these itself
        others = [other for other in algorithms if getattr(other, name) != getattr(first, name)]
        if others and scalars(first) == scalars(first.model_copy(update={name: getattr(others[0], name)})):
            raise UserError(
                f"algo.{name} is marked PerRun, but changes no scalar of {first.name}'s loss, so runs that are trained "
                "together would all use the first run's value. Pass it to add_scalar (or, for the discount, to "
                "make_value_estimator), or remove the PerRun mark."
            )


def require_chunks(algorithm: Algorithm, loss: Loss) -> None:
    if algorithm.chunk > 1 and loss.chunk != algorithm.chunk:
        raise UserError(
            f"algo.chunk={algorithm.chunk} does not reach {algorithm.name}'s loss, which would learn from chunks that "
            "run into the next episode. Pass chunk=self.chunk to the loss, or leave algo.chunk out."
        )


def require_usable_schedules(algorithms: Sequence[Algorithm], loss: Loss, last_step: int) -> None:
    """Each schedule must name a scalar of the loss, and be the same for all runs: only the first run's is used."""
    done = torch.linspace(0, last_step, 1001, dtype=torch.float64).round()
    first, *others = (algorithm.scalar_factors(done) for algorithm in algorithms)
    scalars = dict(loss.named_buffers(recurse=False))
    for name in sorted(set(first).union(*others)):
        schedule = f"algo={algorithms[0].name} has a schedule for {name}"
        if name not in scalars:
            raise UserError(
                f"{schedule}, but the scalars of its loss are {', '.join(scalars)}. Name one of those in "
                f'scalar_factors, or hold the value with add_scalar("{name}", value).'
            )
        if not all(name in first and name in other and torch.equal(other[name], first[name]) for other in others):
            raise UserError(
                f"{schedule} that differs between runs that are trained together. Remove the PerRun mark from the "
                "settings that scalar_factors reads."
            )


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
        for name in {*filter(is_loss, outputs.keys())} - {*self.loss.out_keys, *phase.outputs}:
            raise UserError(
                f"{type(self.loss).__name__} returns {name}, which would not be minimised because its `outputs` class "
                f"has no such field. Set `outputs` to a subclass of {self.loss.outputs.__name__} that has it."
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
