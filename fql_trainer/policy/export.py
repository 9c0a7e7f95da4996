"""A policy as an ONNX or `torch.export` graph."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, fx, nn

from fql_trainer.policy.acting import by_the_algorithm, for_a_team, with_last_action
from fql_trainer.policy.metadata import VERDICTS, metadata
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.supervisor import Reason, is_fallback, supervised_step
from fql_trainer.preprocessing.parts import VECTOR, any_part, first_history
from fql_trainer.support.errors import UserError, missing_extra
from fql_trainer.support.files import write_output
from fql_trainer.support.limits import LARGEST

#: The batch size that is traced. Tracing would fix a size of 1 for good.
ROWS = 3


class _Step(nn.Module):
    """A graph cannot refuse its input. So it puts a usual number in place of one that is not finite, and flags that."""

    stand_in: Tensor
    middle: Tensor

    def __init__(self, policy: Policy, flags: bool, supervised: bool) -> None:
        super().__init__()
        self.policy, self.flags, self.sizes = policy, flags, _state_sizes(policy, supervised)
        scaling, usual = policy.scaling, policy.scaling.usual_observation().clone()
        self.register_buffer("stand_in", torch.full_like(usual, torch.nan) if policy.spec.observation.holds else usual)
        self.register_buffer("middle", scaling.action_out(torch.zeros(scaling.network_spec.action.size)))

    def forward(
        self,
        noise: Tensor | None = None,
        mask: Tensor | None = None,
        hidden: Tensor | None = None,
        applied: Tensor | None = None,
        fallback: Tensor | None = None,
        observation: Tensor | None = None,
        **images: Tensor,
    ) -> Tensor | tuple[Tensor, ...]:
        policy, parts = self.policy, {key: frames.flatten(-3).float() for key, frames in images.items()}
        observation = any_part(parts)[..., :0] if observation is None else observation
        usable = observation.abs() <= LARGEST
        parts[VECTOR] = observed = torch.where(usable, observation, self.stand_in)
        if noise is None:
            noise = observed.new_zeros(*observed.shape[:-1], policy.noise_size)
        noise_is_valid = noise.isfinite().all(-1)
        noise = torch.where(noise.isfinite(), noise, 0.0)
        state = {} if hidden is None else dict(zip(self.sizes, hidden.split([*self.sizes.values()], -1), strict=True))
        if applied is not None:
            state = with_last_action(state, applied)
        if fallback is not None:
            action, state, reason = supervised_step(
                policy, {**parts, VECTOR: observation}, noise, state, mask, fallback
            )
        elif policy.sees_every_step:
            action, state = policy.step(parts, noise, state, mask)
        else:
            action, state = policy.plan(policy.scaling.as_stored(parts), noise, state, mask)
            action = action[..., : policy.execute, :] if policy.chunk > 1 else action
        outputs = [torch.where(action.isnan(), self.middle, action) if action.is_floating_point() else action]
        if self.sizes:
            hidden = torch.cat([state[name].float() for name in self.sizes], -1)
            outputs.append(torch.where(hidden.isfinite(), hidden, 0.0))
        if fallback is not None:
            doubted = (reason == Reason.INVALID_SENSOR.value) | (reason == Reason.UNFAMILIAR.value)
            outputs += [*([doubted] if self.flags else []), is_fallback(reason).long(), reason]
        elif self.flags:
            invalid = ~usable & ~observation.isnan() if policy.spec.observation.holds else ~usable
            first = action[..., 0, :] if action.ndim > observed.ndim else action  # of a chunk
            outputs.append(policy.unfamiliar(observed, first, state) | invalid.any(-1) | ~noise_is_valid)
        return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _state_sizes(policy: Policy, supervised: bool) -> dict[str, int]:
    """The entries of the policy's state that the graph's `hidden` consists of."""
    sizes = policy.state_sizes
    if supervised:
        sensors = {"sensors": 2 * size} if (size := policy.spec.observation.size) else {}
        return sizes | sensors | {"wait": 1}
    return sizes if policy.sees_every_step else {name: sizes[name] for name in sizes if name != "queue"}


def export(
    policy: Policy,
    path: Path,
    masked: bool,
    deterministic: bool,
    unfamiliar: bool | None = None,
    applied: bool = False,
    verdict: str | None = None,
    fallback: bool = False,
) -> str:
    """Write the format that `path` ends in, and describe the graph's inputs and outputs."""
    measured = policy.scaling.coverage is not None
    if unfamiliar and not measured:
        raise UserError(
            "This policy cannot tell unfamiliar steps: it steers a team, has cameras, had only a few rows to learn "
            "from, or was trained by an earlier release. Leave --unfamiliar out."
        )
    if fallback and policy.spec.team:
        raise UserError(
            "A fallback takes the steps of one system, but this policy steers a team. Leave --fallback out."
        )
    if applied and not (policy.spec.history.actions or policy.spec.max_change):
        raise UserError(
            "This policy does not remember its actions, so it need not be told which were applied. Leave --applied out."
        )
    flags = measured if unfamiliar is None else unfamiliar
    onnx = path.suffix.lower() == ".onnx"
    if onnx and not (find_spec("onnx") and find_spec("onnxscript")):
        raise missing_extra("Exporting to ONNX", "export")
    inputs = _example_inputs(policy, masked, deterministic)
    if width := sum(_state_sizes(policy, fallback).values()):
        inputs["hidden"] = torch.zeros(ROWS, *policy.spec.team, width)
    if applied:
        inputs["applied"] = torch.zeros(ROWS, *policy.spec.team, policy.spec.action.stored_size)
    if fallback:
        inputs["fallback"] = torch.zeros(ROWS, policy.spec.action.stored_size)
    entries = metadata(policy.spec, flags, applied, verdict, fallback)
    graph = _taking(list(inputs), _Step(policy, flags, fallback)).eval()
    result = graph(*inputs.values())
    present = {
        "action": True,
        "next_hidden": "hidden" in inputs,
        "unfamiliar": flags,
        "source": fallback,
        "reason": fallback,
    }
    names = [name for name in present if present[name]]
    outputs = dict(zip(names, result if isinstance(result, tuple) else [result], strict=True))
    shapes = {name: {0: torch.export.Dim("batch")} for name in inputs}
    with _quiet():
        program = torch.export.export(graph, tuple(inputs.values()), dynamic_shapes=shapes)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it holds paths of the machine that exports
        if onnx:
            converted = torch.onnx.export(program, dynamic_shapes=shapes, output_names=list(outputs), verbose=False)
            assert converted is not None
            converted.model.metadata_props.update(entries)
            content = converted.model_proto.SerializeToString()
        else:
            torch.export.save(program, buffer := io.BytesIO(), extra_files=entries)
            content = buffer.getvalue()
    write_output(path, content)
    lines = [f"  takes {_listed(inputs)}", f"  gives {_listed(outputs)}"]
    if (policy.spec.history.actions or policy.spec.max_change) and not (applied or fallback):
        lines.append("It remembers its own actions. If you will ever apply others, export it with --applied.")
    if verdict:
        lines.append(f"Its verdict is {verdict}: {VERDICTS[verdict]}")
    return "\n".join(lines)


def _example_inputs(policy: Policy, masked: bool, deterministic: bool) -> dict[str, Tensor]:
    def zeros(width: int) -> Tensor:
        return torch.zeros(ROWS, *policy.spec.team, width)

    spec, observation, noise = policy.spec.observation, zeros(policy.observation_size), zeros(policy.noise_size)
    inputs = {"observation": zeros(spec.size)} if spec.size else {}
    for name, image in spec.cameras.items():
        inputs[name] = torch.zeros(ROWS, *image.shape, dtype=torch.uint8)
    # NaN spreads to whatever reads it, so this tells for a plugin's policy too whether its test action is random.
    reads_noise = not torch.equal(*(_unrounded(policy, observation, drawn) for drawn in (noise, noise + torch.nan)))
    if reads_noise and not deterministic:
        inputs["noise"] = noise
    if masked:
        inputs["mask"] = zeros(policy.action_size) == 0
    return inputs


def _unrounded(policy: Policy, observation: Tensor, noise: Tensor) -> Tensor:
    """The action before it is rounded to its levels, which would hide a NaN."""
    if not policy.spec.action.levels:
        return policy(observation, noise)
    step = by_the_algorithm(policy.agent.algorithm, policy.networks, explore=False)
    features = policy.scaling.observation_in(first_history(policy.scaling.as_stored(observation), policy.spec))
    return (for_a_team(step) if policy.spec.team else step)(features, noise, {}, None)[0]


def _taking(names: list[str], step: nn.Module) -> nn.Module:
    """`step`, with just these arguments. The exported graph's inputs are named after them."""
    graph = fx.Graph()
    graph.output(graph.call_module("step", kwargs={name: graph.placeholder(name) for name in names}))
    return fx.GraphModule({"step": step}, graph)


def _listed(tensors: dict[str, Tensor]) -> str:
    return ", ".join(
        f"{name} [{', '.join(map(str, ['batch', *value.shape[1:]]))}] {str(value.dtype).removeprefix('torch.')}"
        for name, value in tensors.items()
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own deprecations, and of libraries that we do not use."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
