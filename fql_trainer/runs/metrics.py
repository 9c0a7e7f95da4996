"""`metrics.jsonl`: one line of figures for each logged step."""

import contextlib
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fql_trainer.support.files import write_atomically

log = logging.getLogger(__name__)

Line = dict[str, Any]
#: Every line that training writes has this.
RATE = "time/updates_per_second"


class MetricsFile:
    """Lines that are not ours, such as a note that someone added, stay in the file and are not read."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, line: Mapping[str, float]) -> None:
        with self.path.open("ab") as file:
            file.write(_text(line))

    def complete(self, line: Mapping[str, float]) -> None:
        """Puts `line` in the place of the last one, if that is of the same step."""
        texts = self._texts()
        if texts and (last := _parsed(texts[-1])) and last["step"] == line["step"]:
            texts.pop()
        write_atomically(self.path, b"".join([*texts, _text(line)]))

    def read(self) -> list[Line]:
        lines = list(map(_parsed, self._texts()))
        if None in lines:
            log.warning(
                f"{self.path} has {lines.count(None):,} line(s) that hold no metrics, first line "
                f"{lines.index(None) + 1:,}. They are left out; remove them to silence this."
            )
        return list(filter(None, lines))

    def rewind(self, step: int) -> list[Line]:
        """Drops the lines that a run which goes on from `step` will write again, and returns the others."""
        if self.path.exists():
            kept = [text for text in self._texts() if (_parsed(text) or {"step": 0})["step"] <= step]
            write_atomically(self.path, b"".join(kept))
        return self.read()

    def _texts(self) -> list[bytes]:
        """The file's lines, without a last one that a crash cut short."""
        texts = self.path.read_bytes().splitlines() if self.path.exists() else []
        return [text + b"\n" for text in texts[:-1] + [last for last in texts[-1:] if _parsed(last) or b"}" in last]]


def _text(line: Mapping[str, float]) -> bytes:
    return json.dumps(strict_json(line)).encode() + b"\n"


def _parsed(text: bytes) -> Line | None:
    with contextlib.suppress(ValueError, RecursionError):
        line = json.loads(text)
        counted = isinstance(line, dict) and type(line.get("step")) is int and len(line) > 1
        if counted and all(value is None or type(value) in (int, float) for value in line.values()):
            return dict(line)
    return None


def strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null."""
    if isinstance(value, Mapping):
        return {name: strict_json(inner) for name, inner in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
