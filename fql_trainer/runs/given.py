"""What a Python caller can give a run beside its settings. No run folder stores any of it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fql_trainer.envs.given import GivenEnv

#: Called as `callback(step, metrics, policy)`. It returns more metrics, or None.
Callback = Callable[..., Mapping[str, Any] | None]


@dataclass(frozen=True, eq=False)
class Given:
    #: Data in memory, in place of a file.
    data: Any = None
    env: GivenEnv | None = None
    callbacks: Sequence[Callback] = ()

    def __bool__(self) -> bool:
        return self.data is not None or bool(self.env or self.callbacks)


NOTHING = Given()


def extra_arguments(callback: Callback, run: Any) -> dict[str, Any]:
    """A callback gets the `Run` only if it has a parameter for it."""
    return {"run": run} if "run" in inspect.signature(callback).parameters else {}
