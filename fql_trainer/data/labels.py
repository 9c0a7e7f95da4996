"""Text that is stored as numbers: each label is the number of its place in a list."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from fql_trainer.support.keys import natural


def in_order(labels: Sequence[str], counts: Sequence[int] | None = None) -> tuple[tuple[str, ...], np.ndarray]:
    """The labels in natural order, which the rows' order cannot change, and the new number of each given one.

    If the `counts` of their rows are given, labels that differ only in letter case become their commonest spelling.

    >>> labels, numbers = in_order(["mild", "COLD", "cold"], [5, 1, 4])
    >>> labels, numbers.tolist()
    (('cold', 'mild'), [1.0, 0.0, 0.0])
    """
    if counts is not None:
        by_count = sorted(zip(counts, labels, strict=True))
        commonest = {folded(label): label for _, label in by_count}
        labels = [commonest[folded(label)] for label in labels]
    ordered = tuple(sorted(set(labels), key=lambda label: (natural(label), label)))
    places = {label: place for place, label in enumerate(ordered)}
    return ordered, np.array([places[label] for label in labels], float)


def folded(label: str) -> str:
    return unicodedata.normalize("NFC", label.casefold())


def renumbered(codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Each code is replaced by its entry in `numbers`. An empty cell stays NaN."""
    return np.append(numbers, np.nan)[np.nan_to_num(codes, nan=-1).astype(np.int32)].astype(codes.dtype)
