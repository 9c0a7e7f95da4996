"""A run as the Python functions return it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fql_trainer.runs.folder import RunFolder
from fql_trainer.runs.given import NOTHING, Given

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    """A trained run. Every function that takes a run's folder takes this too.

    It remembers the `data=` and `env=` that it was trained with, so that `rank`, `evaluate` and `resume` find them.

    Args:
        path: The run's folder.
        summary: The content of its `summary.json`.

    Example:
        >>> import json
        >>> run = Run(run_folder, json.loads((run_folder / "summary.json").read_text()))
        >>> run.summary["status"], run.config["algo"]["name"], list(run.metrics.index)
        ('finished', 'fql', [10, 20])
    """

    path: Path
    summary: dict[str, Any]
    _given: Given = field(default=NOTHING, compare=False)

    @property
    def objective(self) -> float | None:
        """The evaluation's mean return, if there is one. Hydra's optimising sweepers get this."""
        return (self.summary.get("eval") or {}).get("return_mean")

    @property
    def config(self) -> dict[str, Any]:
        """Every setting, as in its `config.yaml`."""
        return RunFolder(self.path).read_settings().model_dump(exclude_unset=True)

    @property
    def metrics(self) -> "pd.DataFrame":
        """A row for each logged step, and a column for each metric."""
        import pandas as pd

        lines = RunFolder(self.path).metrics.read()
        return pd.DataFrame(lines, columns=None if lines else ["step"]).set_index("step").astype(float)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        figures = {"status": self.summary["status"], "step": self.summary.get("step"), "return": self.objective}
        shown = [f"{name}={value!r}" for name, value in figures.items() if value is not None]
        return f"Run({str(self.path)!r}, {', '.join(shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """What it remembers stays in this process."""
        return Run, (self.path, self.summary)
