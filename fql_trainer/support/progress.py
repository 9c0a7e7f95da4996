"""Progress bars, for a person who is watching."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(*items: Any, shown: bool = True, **options: Any) -> tqdm:
    """It is drawn on a terminal and in a notebook. Elsewhere, as in a log file, its `disable` is true."""
    in_notebook = "ipykernel" in sys.modules and hasattr(sys.stderr, "parent_header")
    hidden = (False if in_notebook else None) if shown else True  # with None, tqdm looks for a terminal
    return tqdm(*items, file=sys.stderr, disable=hidden, leave=False, **options)
