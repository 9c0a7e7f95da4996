"""Whether data suits a trained policy. Each function raises a `UserError` about `what`, if it does not."""

from fql_trainer.data.names import switches_off_or_on
from fql_trainer.specs import Category, Clock, Levels, TaskSpec
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount


def require_same_spec(what: str, policy: TaskSpec, data: TaskSpec) -> None:
    counts = [len(spec.tasks.names) if spec.tasks else 1 for spec in (policy, data)]
    if counts[0] != counts[1]:
        raise UserError(
            f"{what} has learned {amount(counts[0], 'task')}, but this data has {counts[1]:,}. Keep the same ones with "
            "dataset.keep. For a policy that sees no task, set dataset.columns.task=[]."
        )
    if not data.same_shapes(policy):
        raise UserError(f"{what} has {policy}, but this data has {data}. Name a run of the same task.")
    names = {
        "observation keys": (policy.observation.keys, data.observation.keys),
        "action keys": (policy.action.keys, data.action.keys),
        "action labels": (policy.action.labels, data.action.labels),
    }
    for kind, (stored, found) in names.items():
        if stored and found and list(stored) != list(found):
            raise UserError(
                f"{what} has the {kind} {', '.join(stored)}, but this data has {', '.join(found)}. "
                "Give the same ones in the same order; for a table, list them in dataset.columns."
            )
    _require_same_parts(what, policy, data)
    _require_same_joints(what, policy, data)
    _require_same_images(what, policy, data)


def _require_same_parts(what: str, policy: TaskSpec, data: TaskSpec) -> None:
    """A number that stands for a label must stand for the same one in both."""
    stored, other = _meanings(policy), _meanings(data)
    for (column, mine), theirs in zip(stored.items(), other.values(), strict=True):
        if mine and mine != theirs:
            raise UserError(
                f"{what} has {mine} in its {column}, but this data has {theirs or 'plain numbers'} there. "
                "Use data that holds the same values, or train a new policy on this data."
            )


def _require_same_joints(what: str, policy: TaskSpec, data: TaskSpec) -> None:
    """Joints may have been renamed, but a name that both have must be in the same place."""
    for kind in ("observation", "action"):
        stored, other = getattr(policy.joints, kind), getattr(data.joints, kind)
        if any(mine != theirs and mine and mine in other for mine, theirs in zip(stored, other, strict=False)):
            raise UserError(
                f"{what} has {', '.join(filter(None, stored))} in its {kind}, but this data has them in the order "
                f"{', '.join(filter(None, other))}. Save the data in the first order, or train a new policy on it."
            )


def _require_same_images(what: str, policy: TaskSpec, data: TaskSpec) -> None:
    for stored, other in zip(policy.observation.images, data.observation.images, strict=True):
        if stored.name and other.name and stored.name != other.name:
            raise UserError(
                f"{what} has the camera {stored.name} where this data has {other.name}. List the same ones in the same "
                "order in dataset.columns.observation."
            )
        if stored.resized != other.resized:
            height, width = stored.resized or stored.shape[:2]
            raise UserError(f"{what} saw frames of {height} × {width}. Set dataset.image_size=[{height},{width}].")


def _meanings(spec: TaskSpec) -> dict[str, str]:
    """For each column, what its numbers stand for. It is empty where they are quantities."""

    def meaning(part: Category | Clock | Levels | None) -> str:
        if isinstance(part, Clock):
            return f"the time of {part.period}"
        if isinstance(part, Category):
            return f"the values {', '.join(part.labels) or f'{part.start} to {part.start + part.count - 1}'}"
        if part is None or (part.ordered and (not part.labels or switches_off_or_on(part.labels))):
            return ""
        return f"the values {', '.join(part.labels) or f'{part.values[0]:g} to {part.values[-1]:g}'}"

    encoded, levels = spec.observation.encoded, spec.action.levels
    meanings = {f"observation {name}": meaning(encoded.get(at)) for at, name in enumerate(spec.observation.columns)}
    if spec.action.discrete:
        return meanings | {"action": f"choices that start at {spec.action.start}"}
    return meanings | {f"action {name}": meaning(levels.get(at)) for at, name in enumerate(spec.action.columns)}
