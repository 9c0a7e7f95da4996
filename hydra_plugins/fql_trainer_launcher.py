"""Hydra finds launchers only in this namespace. Every Hydra program imports this file, so it must stay light."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher


class StackLauncher(Launcher):
    """Trains a sweep's jobs in stacks: on this machine, or through submitit if `cluster` is given."""

    def __init__(self, cluster: str | None = None, **parameters: Any) -> None:
        self.cluster, self.parameters = cluster, parameters

    def setup(self, **hydra: Any) -> None:
        from fql_trainer.config.launcher import require_our_record

        require_our_record(hydra["config"])
        self.hydra = hydra

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from fql_trainer.config.launcher import launch

        return launch(job_overrides, initial_job_idx, self.cluster, self.parameters, **self.hydra)
