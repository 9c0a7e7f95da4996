"""Writing a policy as a graph that runs without this package."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fql_trainer.api.arguments import Place, only_plugins, path_of, working
from fql_trainer.policy import export as graphs
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import read_policy
from fql_trainer.runs.choice import verdict_on
from fql_trainer.serving.lerobot import write_for_lerobot
from fql_trainer.support.errors import UserError


@dataclass(frozen=True)
class Export:
    """What `export` returns. It can stand wherever a path can.

    Args:
        path: The file.
        signature: The names and shapes of the graph's inputs and outputs, in words.

    Example:
        >>> Export(Path("policy.onnx"), "  takes observation")
        Wrote policy.onnx
          takes observation
    """

    path: Path
    signature: str

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Wrote {self.path}\n{self.signature}"


def export(
    run: Place | Policy,
    out: Place,
    overrides: Sequence[str] = (),
    *,
    deterministic: bool = False,
    unfamiliar: bool | None = None,
    applied: bool = False,
    fallback: bool = False,
    format: str | None = None,
) -> Export:
    """Write a run's policy for ONNX Runtime or `torch.export`, with its scaling inside and for any batch size.

    Args:
        run: A `Run`, a run's folder, its policy file, one of its checkpoints, or a `Policy`.
        out: The file, ending in .onnx or .pt2. For LeRobot, a new folder.
        overrides: `plugins=[MODULE]`, if the run needs a plugin that is not imported yet.
        deterministic: Fix the noise at zero, so that the graph takes none.
        unfamiliar: Whether the graph has an output that flags steps unlike the data's. By default it has one if
            the policy can tell.
        applied: Add an input for the action that was really taken, for a policy that remembers its actions.
        fallback: Add an input for your own controller's action, which the graph then gives at unfamiliar steps.
        format: `"lerobot"` writes a folder that LeRobot loads. It takes none of the four options above.

    Example:
        >>> export(run_folder, "policy.pt2").path.exists()
        True
    """
    file = path_of(out)
    if format not in (None, "lerobot"):
        raise UserError(f"format cannot be {format!r}: it should be 'lerobot'. Otherwise the file's ending chooses it.")
    if format and (deterministic or unfamiliar or applied or fallback):
        raise UserError("A folder for LeRobot has no options for its inputs and outputs. Leave them out.")
    if not format and file.suffix.lower() not in (".onnx", ".pt2"):
        raise UserError(
            f"The format of {file} is not known. End it in .onnx, or in .pt2 for torch.export, or add --format lerobot."
        )
    with working():
        only_plugins(overrides)
        policy, verdict = policy_to_deploy(run)
        if format:
            return Export(file, write_for_lerobot(policy, file, verdict))
        masked = bool(policy.origin and policy.origin.masked)
        return Export(file, graphs.export(policy, file, masked, deterministic, unfamiliar, applied, verdict, fallback))


def policy_to_deploy(run: Place | Policy) -> tuple[Policy, str | None]:
    """With the verdict that holds for it."""
    if isinstance(run, Policy):  # it may have been changed
        return _fresh_copy(run), None
    (policy, origin), verdict = read_policy(path_of(run)), verdict_on(path_of(run))
    if verdict and origin.simulator and not origin.simulator.learned and (origin.candidates or origin.guidance):
        verdict = "unproven"  # it was measured with guidance, which is not deployed
    return policy, verdict


def _fresh_copy(policy: Policy) -> Policy:
    """On the CPU, and without the episodes that it remembers. The user's own stays as it is."""
    fresh = copy.deepcopy(policy).cpu().requires_grad_(False)
    fresh.reset()
    return fresh
