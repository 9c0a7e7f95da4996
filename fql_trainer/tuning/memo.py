"""The fits of fitted Q evaluation that have finished, so that a stopped `tune` need not repeat them."""

import contextlib
import dataclasses
import json
from pathlib import Path

from pydantic import TypeAdapter

from fql_trainer.ope.fitted_q.estimates import Estimate
from fql_trainer.support.files import write_output

FILE = ".estimates.json"


class Memo(dict[str, Estimate]):
    """Estimates, by a text that names all that they depend on. A file that cannot be read counts as empty."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE
        with contextlib.suppress(OSError, ValueError, RecursionError):
            self.update(TypeAdapter(dict[str, Estimate]).validate_python(json.loads(self._file.read_bytes())))

    def __setitem__(self, key: str, estimate: Estimate) -> None:
        super().__setitem__(key, estimate)
        write_output(self._file, json.dumps({key: dataclasses.asdict(known) for key, known in self.items()}).encode())
