"""Saving and loading a policy. A checkpoint is a policy file with more tensors in it."""

import contextlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fql_trainer.algorithms.base.agent import Agent
from fql_trainer.envs.settings import SimulatorSpec
from fql_trainer.policy.archive import read_archive, write_archive
from fql_trainer.policy.description import describe_spec, spec_of
from fql_trainer.policy.policy import Policy
from fql_trainer.preprocessing.coverage import Coverage
from fql_trainer.preprocessing.features import Features
from fql_trainer.preprocessing.offsets import Offsets
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.preprocessing.pretrained import Pretrained
from fql_trainer.preprocessing.ranges import Ranges
from fql_trainer.specs import TaskSpec
from fql_trainer.support.device import pick_device
from fql_trainer.support.errors import UnregisteredError, UserError
from fql_trainer.support.files import BEST, CHOICE, POLICY_FILE, disk_faults
from fql_trainer.support.schema import Settings

COVERAGE, RANGES, OFFSETS = "scaling.coverage.", "scaling.ranges.", "scaling.offsets."


class Origin(Settings):
    """Where a policy comes from, and how its run evaluated it."""

    step: int
    seed: int
    dataset: str
    fingerprint: str
    simulator: SimulatorSpec | None
    episodes: int
    #: For the message if one is missing. They are never imported from here.
    plugins: list[str]
    #: Whether its data said which actions were legal.
    masked: bool = False
    candidates: int | None = None
    guidance: float = 0.0


NO_ORIGIN = Origin(step=0, seed=0, dataset="", fingerprint="", simulator=None, episodes=1, plugins=[])


def save_policy(path: Path, policy: Policy, origin: Origin, extra: Mapping[str, Tensor] | None = None) -> None:
    tensors = {**(extra or {}), **policy.networks.state_dict(), **policy.scaling.state_dict(prefix="scaling.")}
    description = policy.agent.describe() | describe_spec(policy.spec)
    if (encoder := policy.scaling.encoder) and encoder.backbone:
        description["backbone"] = {"config": encoder.backbone.config, "grid": encoder.grid}
    write_archive(path, tensors, description | {"origin": origin.model_dump()})


def save_a_copy(policy: Policy, path: str | PathLike[str]) -> Path:
    """It replaces an earlier copy, but no file of a run, whose summary would then be about other weights."""
    given = Path(path).expanduser()
    file = given if given.suffix == ".safetensors" else given / POLICY_FILE
    is_a_runs = file.with_name("summary.json").exists() or file.parent.name == "checkpoints"
    if file.exists() and (is_a_runs or not _is_ours(file)):
        raise UserError(f"{file} belongs to a run or to another program, so it is not replaced. Save it elsewhere.")
    copy = as_a_file_holds_it(policy)
    with disk_faults():
        file.parent.mkdir(parents=True, exist_ok=True)
        save_policy(file, copy, policy.origin or NO_ORIGIN)
    return file


def _is_ours(file: Path) -> bool:
    with contextlib.suppress(UserError):
        return bool(read_archive(file))
    return False


def as_a_file_holds_it(policy: Policy) -> Policy:
    """A file has only weights in float32, and the names of the networks to put them in. Other changes are refused."""

    def outline(networks: nn.Module) -> dict[str, object]:
        # A copied policy has equal activations, which are not the same objects.
        kinds = {name: (type(each), repr(vars(each).get("activation"))) for name, each in networks.named_modules()}
        return kinds | {name: (value.shape, value.dtype) for name, value in networks.state_dict().items()}

    copy = Policy(policy.agent, policy.scaling)
    now, built = outline(policy.networks), outline(copy.networks)
    if changed := [name for name in now | built if now.get(name) != built.get(name)]:
        raise UserError(
            f"The policy's {changed[0]} is not as its settings describe, so a file could not be loaded again. Change "
            "only the values of weights, or register the new network in a plugin. export takes this policy as it is."
        )
    copy.networks.load_state_dict(policy.networks.state_dict())
    return copy


def with_weights(agent: Agent, scaling: Preprocessor, tensors: Mapping[str, Tensor]) -> Policy:
    """A policy whose weights are those very `tensors`, and no copies. There may be more of them than it needs."""
    policy = Policy(agent, scaling)
    policy.networks.load_state_dict({name: tensors[name] for name in policy.networks.state_dict()}, assign=True)
    return policy


def read_policy(path: str | PathLike[str]) -> tuple[Policy, Origin]:
    given = Path(path).expanduser()
    file = given / POLICY_FILE if given.is_dir() else given
    if given.name == BEST and not given.exists() and given.with_name(CHOICE).is_file():
        raise UserError(
            f"{given} does not exist, because tune has not shown that any policy is better. "
            f"{given.with_name(CHOICE)} says why, and names any runs that are worth a trial."
        )
    if not file.is_file():
        inside = min(given.glob(f"*/{POLICY_FILE}"), key=lambda file: (file.parent.name != BEST, file), default=None)
        example = f", such as {inside.parent}" if inside else ""
        raise UserError(f"{file} does not exist. Name the folder of a run that has saved a policy{example}.")
    tensors, description = read_archive(file)
    spec, encoder = _spec(tensors, description), None
    if backbone := description.get("backbone"):
        projections = [
            tensors[f"scaling.encoder.projections.{camera}"] for camera in range(len(spec.observation.images))
        ]
        encoder = Features(Pretrained(backbone["config"], backbone["grid"]), backbone["grid"], projections)
    offsets = Offsets(spec, tensors[f"{OFFSETS}low"], tensors[f"{OFFSETS}high"]) if spec.relative else None
    scaling = Preprocessor(spec, encoder, offsets)
    if coverage := {name.removeprefix(COVERAGE): value for name, value in tensors.items() if name.startswith(COVERAGE)}:
        scaling.coverage = Coverage(**coverage)
    if ranges := {name.removeprefix(RANGES): value for name, value in tensors.items() if name.startswith(RANGES)}:
        scaling.ranges = Ranges(**ranges)
    scaling.load_state_dict({name: tensors[f"scaling.{name}"] for name in scaling.state_dict()})
    origin = Origin.parse(description["origin"])
    try:
        agent = Agent.parse(description["algo"], description["model"], description.get("mixer"))
    except UnregisteredError as error:
        modules = ",".join(origin.plugins) or "MODULE"
        trained = f"It was trained with plugins=[{modules}]. " if origin.plugins else ""
        remedy = f"{trained}Import the module that registers it first, or add plugins=[{modules}] to the command."
        raise UnregisteredError(f"{file}: {error.cause}", remedy) from None
    policy = with_weights(agent, scaling, tensors)
    policy.origin = origin
    return policy, origin


def read_origin(path: Path) -> Origin:
    return Origin.parse(read_archive(path)[1]["origin"])


def read_spec(path: Path) -> TaskSpec:
    return _spec(*read_archive(path))


def _spec(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> TaskSpec:
    return spec_of(description, tensors["scaling.action_low"].numpy(), tensors["scaling.action_high"].numpy())


def load_policy(path: str | PathLike[str], device: str | torch.device = "cpu") -> Policy:
    """Load a trained policy. Nothing in the file is unpickled or imported.

    Args:
        path: A run's folder, its `policy.safetensors`, or one of its checkpoints.
        device: Where the networks run, whichever device trained them.

    Example:
        >>> policy = load_policy(run_folder)
        >>> policy.act([0.5, 0.0]).shape
        (1,)
    """
    return read_policy(path)[0].to(pick_device(str(device)))
