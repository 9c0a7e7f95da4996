"""What an exported graph says about its inputs and outputs, for someone who has only that file."""

import json
from dataclasses import asdict
from typing import Any

from fql_trainer.policy.supervisor import REASONS
from fql_trainer.specs import NO_JOINTS, Category, Clock, TaskSpec

CLOCKS = {
    "day": "the seconds since midnight, divided by 86400",
    "week": "the seconds since midnight before Monday, divided by 604800",
    "year": "the seconds since midnight before 1 January, divided by the seconds in that year",
}
UNFAMILIAR = (
    "`unfamiliar` is true where the data had nothing like this observation with this action, or an input is not valid. "
    "Let your own controller take such a step."
)
NOT_FINITE = "The action is always finite, even for an input that is not. It then means nothing."
APPLIED = (
    "`applied` is the action that was really taken at the step before, in the units of `action`. Pass NaN where that "
    "was the graph's own action, and at an episode's start."
)
FALLBACK = (
    "`fallback` is what your own controller would do in this step, in the units of `action`. Where it is NaN, the "
    "policy's action takes its place. Always apply `action`. `source` is 1 where that is the fallback's and 0 where it "
    "is the policy's, and `reason` counts into reasons."
)
VERDICTS = {
    "better": "it is shown to beat the logged behaviour.",
    "promising": "it seems to beat the logged behaviour, but only a trial on the real system can tell.",
    "unproven": "it is not shown to beat the logged behaviour, and may be much worse.",
}


def metadata(spec: TaskSpec, flags: bool, applied: bool, verdict: str | None, fallback: bool) -> dict[str, str]:
    """Each value is JSON. The flags say whether the graph has `unfamiliar`, `applied` and `fallback`."""
    observed, acted = spec.observation.columns, spec.action.columns
    categories = {observed[at]: part for at, part in spec.observation.encoded.items() if isinstance(part, Category)}
    clocks = {observed[at]: part for at, part in spec.observation.encoded.items() if isinstance(part, Clock)}
    entries: dict[str, Any] = {
        "observation_columns": observed,
        "observation_labels": {name: part.labels for name, part in categories.items() if part.labels},
        "clock": {name: {"period": part.period, "from": part.source.names} for name, part in clocks.items()},
        "history": {"steps": spec.history.steps, "actions": spec.history.actions},
        "action_columns": acted,
        "action_labels": spec.action.labels,
        "action_levels": {acted[at]: part.labels or part.values for at, part in spec.action.levels.items()},
        "usage": _usage(spec, categories, clocks, fallback),
    }
    if applied:
        entries["usage"].append(APPLIED)
    entries["usage"].append(FALLBACK if fallback else UNFAMILIAR if flags else NOT_FINITE)
    if fallback:
        entries["reasons"] = REASONS
    if spec.max_change:
        entries["max_change"] = {acted[at]: limit for at, limit in spec.max_change.items()}
        entries["usage"].append("From one step to the next, `action` never moves by more than max_change allows.")
    if verdict:
        entries["verdict"] = verdict
        entries["usage"].append(f"The verdict on this policy is {verdict}: {VERDICTS[verdict]}")
    if spec.tasks:
        entries["tasks"] = spec.tasks.names
    if spec.joints != NO_JOINTS:
        entries["joints"] = asdict(spec.joints)
    if cameras := {name: image.name for name, image in spec.observation.cameras.items()}:
        entries["cameras"] = cameras
    return {key: json.dumps(values, ensure_ascii=False) for key, values in entries.items()}


def _usage(spec: TaskSpec, categories: dict[str, Category], clocks: dict[str, Clock], fallback: bool) -> list[str]:
    lines = []
    if spec.observation.size:
        lines.append("`observation` has the columns of observation_columns, in that order and in the log's own units.")
    for name, image in spec.observation.cameras.items():
        lines.append(f"`{name}` takes the camera's {image} (height, width, channels) as they are, in uint8.")
    for name, part in categories.items():
        numbers = f"a whole number from {part.start} to {part.start + part.count - 1}"
        lines.append(f"For {name}, pass {_numbered(part.labels) if part.labels else numbers}.")
    for name, clock in clocks.items():
        zones = spec.timing.zones if spec.timing else ()
        where = f"in {zones[0]}" if zones and zones[0][0] not in "+-" else "on the local clock"
        lines.append(
            f"For {name}, pass {CLOCKS[clock.period]}. Take the time {where}, as the log had it in "
            f"{' and '.join(clock.source.names)}."
        )
    if spec.observation.holds:
        lines.append(
            "Pass NaN for an empty value, and the graph keeps the value before it. Until there has been one, it takes "
            "the mean of the training data."
        )
    if spec.history or spec.observation.holds or spec.max_change or fallback:
        lines.append(
            "The graph keeps its history itself, so pass only the newest observation. Pass zeros as `hidden` at an "
            "episode's start and after a gap, and otherwise the `next_hidden` of the step before."
        )
    columns = spec.action.columns
    lines += [
        f"In `action`, {columns[at]} is {_numbered(part.labels)}."
        for at, part in spec.action.levels.items()
        if part.labels
    ]
    if spec.action.labels:
        lines.append(f"`action` is {_numbered(spec.action.labels)}.")
    return lines


def _numbered(labels: Any) -> str:
    return ", ".join(f"{number} for {label!r}" for number, label in enumerate(labels))
