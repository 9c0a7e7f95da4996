"""A report's figures: each is a picture in the page, and a file of its own for a paper."""

import base64
import io
import logging
import re
import warnings
from pathlib import Path
from unittest.mock import patch

from matplotlib import rc_context
from matplotlib.figure import Figure

#: The date is left out, so that the same runs give the same files.
UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
LONGEST_NAME = 120


class Figures:
    def __init__(self, folder: Path, format: str) -> None:
        self._folder, self._format = folder, format
        #: What each figure's file is to hold.
        self.files: dict[Path, bytes] = {}

    def add(self, figure: Figure, name: str) -> str:
        """Draws the figure's file, and returns its picture as a data URL. `name` may be any text."""
        stem = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_-").lower()[-LONGEST_NAME:]
        if not stem or any(file.stem == stem for file in self.files):
            stem += f"_{len(self.files)}"
        drawn = {kind: _drawn(figure, kind) for kind in {"svg", self._format}}
        self.files[self._folder / f"{stem}.{self._format}"] = drawn[self._format]
        return "data:image/svg+xml;base64," + base64.b64encode(drawn["svg"]).decode()


def _drawn(figure: Figure, format: str) -> bytes:
    with (
        rc_context({"svg.hashsalt": "fql_trainer", "pdf.fonttype": 42}),  # publishers refuse the default Type 3 fonts
        warnings.catch_warnings(action="ignore"),  # of letters that the font lacks
        patch.object(logging.getLogger("fontTools.subset"), "disabled", True),  # it logs a hundred lines for each font
    ):
        figure.savefig(content := io.BytesIO(), format=format, metadata=UNDATED[format])
    return content.getvalue()
