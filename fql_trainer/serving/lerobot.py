"""A folder that LeRobot loads, with the distribution `lerobot_policy_fql` installed. Writing it needs neither."""

import json
import tempfile
from itertools import zip_longest
from pathlib import Path
from typing import Any

from fql_trainer.policy.archive import stored_checksum
from fql_trainer.policy.metadata import VERDICTS
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import NO_ORIGIN, as_a_file_holds_it, save_policy
from fql_trainer.specs import ActionSpec, ObservationSpec, TaskSpec
from fql_trainer.support.errors import UserError

STATE, ENVIRONMENT = "observation.state", "observation.environment_state"
WEIGHTS = "model.safetensors"
#: The policy scales its own inputs and outputs, so LeRobot's pipelines only rename, batch and move them.
TO_THE_CPU = {"registry_name": "device_processor", "config": {"device": "cpu", "float_dtype": None}}
PIPELINES = {
    "policy_preprocessor": [
        {"registry_name": "rename_observations_processor", "config": {"rename_map": {}}},
        {"registry_name": "to_batch_processor", "config": {}},
        TO_THE_CPU,
    ],
    "policy_postprocessor": [TO_THE_CPU],
}
CARD = """\
---
library_name: lerobot
pipeline_tag: robotics
tags: [robotics, lerobot, offline-reinforcement-learning]
---

# A policy from fql_trainer

It was trained with `algo={algorithm}`. {verdict}

To load it in LeRobot, install the distribution `lerobot_policy_fql` from fql_trainer's repository. It takes and returns
the dataset's own units, and gives {steps} each time that it plans. These are its inputs, its joints and its tasks:

{facts}
"""


def write_for_lerobot(policy: Policy, folder: Path, verdict: str | None) -> str:
    """The files appear only once all are written. The result describes the inputs and the output."""
    if policy.spec.team or policy.spec.action.discrete:
        raise UserError("LeRobot runs one robot with continuous actions. Export this policy as .onnx, or serve it.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists, and is not overwritten. Give --out a new or empty folder.")
    plugins = policy.origin.plugins if policy.origin else []  # the rest of an origin names the user's files
    policy = as_a_file_holds_it(policy)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
        partial = Path(scratch)
        save_policy(partial / WEIGHTS, policy, NO_ORIGIN.model_copy(update={"plugins": plugins}))
        config = {"type": "fql", **described(policy), "weights_checksum": stored_checksum(partial / WEIGHTS)}
        files = {"config": config, **{name: {"name": name, "steps": steps} for name, steps in PIPELINES.items()}}
        for name, content in files.items():
            (partial / f"{name}.json").write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        (partial / "README.md").write_text(_card(policy, config, verdict), encoding="utf-8")
        for file in list(partial.iterdir()):
            file.replace(folder / file.name)
    inputs = ", ".join(f"{name} {feature['shape']}" for name, feature in config["input_features"].items())
    return f"  takes {inputs}\n  gives action [{policy.steps_ahead}, {policy.action_size}]"


def described(policy: Policy) -> dict[str, Any]:
    """The entries of its config that follow from a policy. Its features are in the order in which it joins them."""
    spec = policy.spec
    features = {
        name: {"type": "ENV" if name == ENVIRONMENT else "STATE", "shape": [width]}
        for name, width in _vectors(spec).items()
    }
    for image in spec.observation.images:
        height, width, channels = image.shape
        features[_camera(image.name or "camera", spec)] = {"type": "VISUAL", "shape": [channels, height, width]}
    return {
        "input_features": features,
        "output_features": {"action": {"type": "ACTION", "shape": [policy.action_size]}},
        "n_obs_steps": spec.history.steps,
        "chunk_size": policy.steps_ahead,
        "n_action_steps": policy.steps_ahead,
        "state_feature_names": _names(spec.joints.observation, spec.observation, sum(_vectors(spec).values())),
        "action_feature_names": _names(spec.joints.action, spec.action, spec.action.size),
        "tasks": list(spec.tasks.names) if spec.tasks else [],
    }


def _names(joints: tuple[str, ...], spec: ObservationSpec | ActionSpec, count: int) -> list[str] | None:
    """Of the first `count` numbers: their joints, or else their columns."""
    names = [joint or column for joint, column in zip_longest(joints, spec.columns)]
    return names[:count] if any(joints) or spec.keys else None


def _vectors(spec: TaskSpec) -> dict[str, int]:
    """A LeRobot dataset's own features. The columns of any other data are joined into its state."""
    observation, is_told = spec.observation, bool(spec.tasks and len(spec.tasks.names) > 1)
    keys = list(observation.keys.items())[: -1 if is_told else None]
    named = {(observation.prefix or "") + key: width for key, width in keys}
    if named and (any(spec.joints.observation) or named.keys() & {STATE, ENVIRONMENT}):
        return named
    return {STATE: observation.size - is_told} if observation.size > is_told else {}


def _camera(name: str, spec: TaskSpec) -> str:
    whole = (spec.observation.prefix or "") + name
    return whole if whole.startswith("observation.image") else f"observation.images.{name}"


def _card(policy: Policy, config: dict[str, Any], verdict: str | None) -> str:
    """The user's names stand in an indented block, so that they stay text."""
    facts = {name: feature["shape"] for name, feature in config["input_features"].items()}
    facts |= {key: config[key] for key in ("state_feature_names", "action_feature_names", "tasks") if config[key]}
    return CARD.format(
        algorithm=policy.agent.algorithm.name,
        verdict=f"Its verdict is {verdict}: {VERDICTS[verdict]}" if verdict else "Try it with care on a real robot.",
        steps="one action" if policy.steps_ahead == 1 else f"{policy.steps_ahead} actions",
        facts="\n".join(f"    {json.dumps({key: value}, ensure_ascii=False)[1:-1]}" for key, value in facts.items()),
    )
