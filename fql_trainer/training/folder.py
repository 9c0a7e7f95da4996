"""The files in a run's folder."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from fql_trainer.errors import UserError
from fql_trainer.files import write_atomically
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import POLICY_FILE, Origin, save_policy


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.log = path / "train.log"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.curves = path / "curves.png"

    def require_unused(self) -> None:
        taken = [
            file.name for file in (self.config, self.summary, self.metrics, self.path / POLICY_FILE) if file.exists()
        ]
        if taken:
            raise UserError(
                f"{self.path} already holds {taken[0]}, which training would overwrite. "
                "Choose another hydra.run.dir (hydra.sweep.dir for a sweep), or move that folder."
            )

    def create(self, config: Mapping[str, Any]) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with self.config.open("x", encoding="utf-8") as file:  # "x": of two launches into one folder, one wins
                yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True)
        except OSError as error:
            raise UserError(
                f"{error.filename} cannot be made ({error.strerror}). Choose another hydra.run.dir."
            ) from None

    def append_metrics(self, line: Mapping[str, float]) -> None:
        with self.metrics.open("a") as file:
            print(json.dumps(strict_json(line)), file=file)

    def read_metrics(self) -> list[dict[str, float | None]]:
        return [json.loads(line) for line in self.metrics.read_text().splitlines()] if self.metrics.exists() else []

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_atomically(self.summary, (json.dumps(strict_json(summary), indent=2) + "\n").encode())

    def read_summary(self) -> dict[str, Any]:
        return json.loads(self.summary.read_text()) if self.summary.exists() else {"status": "not started"}

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("checkpoints/step_*.safetensors"))

    def save(self, policy: Policy, origin: Origin, state: Mapping[str, Tensor], keep: int) -> None:
        """Write a checkpoint and the policy file. Older checkpoints go only once the new one is whole."""
        checkpoint = self.path / "checkpoints" / f"step_{origin.step:010d}.safetensors"
        checkpoint.parent.mkdir(exist_ok=True)
        save_policy(checkpoint, policy, origin, extra=state)
        save_policy(self.path / POLICY_FILE, policy, origin)
        for old in self.checkpoints()[:-keep]:
            old.unlink()


def strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null."""
    if isinstance(value, Mapping):
        return {name: strict_json(inner) for name, inner in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
