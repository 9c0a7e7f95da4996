"""A run's checkpoints: each is its policy file at some step, with the learner's whole state in it."""

import logging
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from fql_trainer.policy.archive import DamagedError, read_archive
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import POLICY_FILE, Origin, read_policy, save_policy
from fql_trainer.support.files import discard

log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.run, self.policy = run, run / POLICY_FILE
        self._damaged: set[int] = set()

    def path(self, step: int) -> Path:
        return self.run / "checkpoints" / f"step_{step:010d}.safetensors"

    def steps(self) -> list[int]:
        """Oldest first."""
        files = self.run.glob(f"checkpoints/step_{'[0-9]' * 10}.safetensors")
        return sorted(int(file.stem.removeprefix("step_")) for file in files)

    def whole(self, step: int) -> bool:
        try:
            read_archive(self.path(step))
        except DamagedError as error:
            self._damaged.add(step)
            log.warning(f"{error.cause} Falling back to the checkpoint before it.")
        return step not in self._damaged

    def write(self, policy: Policy, origin: Origin, state: Mapping[str, Tensor]) -> None:
        self.path(origin.step).parent.mkdir(exist_ok=True)
        save_policy(self.path(origin.step), policy, origin, extra=state)
        save_policy(self.policy, policy, origin)

    def restore_policy(self, step: int) -> None:
        """Rewrites a missing or damaged policy file from that step's checkpoint."""
        try:
            read_archive(self.policy)
        except DamagedError as error:
            if not self.path(step).exists():
                raise DamagedError(error.cause, "There is no checkpoint to restore it from. Copy it back.") from None
            save_policy(self.policy, *read_policy(self.path(step)))
            log.warning(f"{self.policy} was missing or damaged, and has been restored from the last checkpoint.")

    def keep_newest(self, count: int) -> None:
        for step in self.steps()[:-count]:
            self.path(step).unlink()

    def rewind(self, step: int) -> None:
        """Clear the way for a run that goes on from `step`. A damaged file is set aside, and not deleted."""
        if step == 0:
            self.policy.unlink(missing_ok=True)
        for later in (other for other in self.steps() if other > step):
            if later in self._damaged:
                self.path(later).replace(self.path(later).with_suffix(".damaged"))
            else:
                self.path(later).unlink()
        for partial in self.run.glob("checkpoints/.step_*.partial"):
            discard(partial)
