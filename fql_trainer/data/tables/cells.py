"""Cells as numbers. An empty one becomes NaN, and any other that is no number is named."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.data.labels import in_order
from fql_trainer.data.names import WORDS
from fql_trainer.support.errors import UserError
from fql_trainer.support.limits import LARGEST

#: From a cell's index in its batch to its row and column, for a message.
Place = Callable[[int], str]

#: These patterns say that a cell has no value. Among labels, only the first does: "none" may well be a mode.
NO_LABEL = (
    r"#?n/a|nan|null|#(div/0!|value!|ref!|name\?|num!|null!|spill!|calc!|nv|wert!|bezug!|zahl!|#+)|err:5\d\d"
    r"|bad[ _]?(input|value|quality|data)|no (good )?data|no sample|i/o timeout|scan off|calc failed|pt created"
    r"|intf shut|\[-\d+\] no good data.*"
)
NO_VALUE = rf"{NO_LABEL}|na|none|-+|\?+|bad|comm fail|not connect(ed)?|out of serv(ice)?|(over|under) ?range"
#: A switch may have such a third position, but a number cannot.
NO_NUMBER = f"{NO_VALUE}|error|invalid|shutdown|configure|failed|uncertain|offline|unavailable|unknown"
NUMBER = r"^[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
#: Marks between thousands that are never decimal marks.
SPACES = " \xa0\u202f\u2009'\u2019"
MONEY = r"([$€£¥]|eur|usd|gbp|chf)\s*[-+−]?\d"
#: A column with no more numbers than this among its labels is one of labels.
FEW_NUMBERS = 10
OTHER_MARK = {".": ",", ",": "."}


def is_text(cells: pa.Array) -> bool:
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def trimmed(cells: pa.Array) -> pa.Array:
    """As text, with null for an empty cell."""
    text = pc.utf8_trim(cells.cast(pa.string()), ' \t\r\n\xa0"')
    return pc.if_else(pc.equal(text, ""), None, text)


def blanked(cells: pa.Array, words: str = NO_VALUE) -> pa.Array:
    """With null for each cell that only says that there is no value."""
    if not is_text(cells):
        return cells
    text = trimmed(cells)
    return pc.if_else(pc.match_substring_regex(text, f"^({words})$", ignore_case=True), None, text)


def says(words: str, cell: str) -> bool:
    """Whether the whole cell fits a pattern such as `NO_VALUE`."""
    return re.fullmatch(words, cell.strip(), re.IGNORECASE) is not None


def switch_words(cells: pa.Array) -> dict[int, str] | None:
    """How the column first spells 0 and 1, if it holds only such words as ON and OFF."""
    if not (is_text(cells) or pa.types.is_boolean(cells.type)):
        return None
    words = pc.unique(trimmed(cells).drop_null()[:1]).to_pylist()
    if words and words[0].lower() in WORDS:  # most columns are settled by their first cell
        words = pc.unique(trimmed(cells).drop_null()).to_pylist()
    if not all(word.lower() in WORDS for word in words):
        return None
    return {int(WORDS[word.lower()]): word for word in reversed(words)}


def holds_labels(cells: pa.Array) -> bool:
    """Whether most of it is text that is neither a number, a list nor true or false."""
    if not is_text(cells):
        return False
    like_a_number = pc.match_substring_regex(
        trimmed(cells), rf"^([-+−(\[.,\d]|{MONEY}|(true|false|nan)$)", ignore_case=True
    )
    return bool((pc.mean(like_a_number).as_py() or 0) < 0.5 and like_a_number.null_count < len(cells))


def holds_numbered_labels(cells: pa.Array, words_count: bool) -> bool:
    """Whether it has a few values such as 1st and 2nd or, if `words_count`, such as OFF, 18 and 21."""
    if (
        not is_text(cells)
        or len(values := pc.unique(pc.utf8_lower(blanked(cells).drop_null())).to_pylist()) > FEW_NUMBERS
    ):
        return False
    if values and all(re.fullmatch(r"\d+[^\W\d_e]\w*", value) for value in values):
        return True
    others = set(values) - WORDS.keys()
    return words_count and len(others) < len(values) and bool(others - {"0", "1"})


def numbers_among(cells: pa.Array, meanings: dict[str, int]) -> np.ndarray:
    """[rows, 1]: the number of the pattern that each cell matches, and NaN for any other cell."""
    numbers = np.full((len(cells), 1), np.nan)
    with contextlib.suppress(pa.ArrowException):  # cells such as lists match nothing
        for pattern, number in meanings.items():
            found = pc.match_substring_regex(trimmed(cells), f"^({pattern})$", ignore_case=True)
            numbers[found.fill_null(False).to_numpy(zero_copy_only=False)] = number
    return numbers


def first_true(flags: pa.Array) -> int | None:
    index = pc.index(flags, True).as_py()
    return None if index < 0 else int(index)


@dataclass
class NumberReader:
    """Reads a table's numbers batch by batch. Only the whole table can tell what a comma in a number means."""

    decimal: str | None
    #: By its mark, the first cell in which that must be the decimal mark, and the first in which it may be.
    _sure: dict[str, str] = field(default_factory=dict)
    _unsure: dict[str, str] = field(default_factory=dict)

    def read(self, cells: pa.Array, place: Place, largest: float = LARGEST) -> np.ndarray:
        """[rows, width] in double precision. A cell may hold a list, also written out as `[1, 2]`."""
        if is_text(cells):
            cells = self._parsed(cells, place)
        if hasattr(cells, "value_lengths") or pa.types.is_fixed_size_list(cells.type):
            return self._lists(cells, place)
        if pa.types.is_duration(cells.type):
            cells = pc.divide(cells, pa.scalar(1, pa.duration("s")))
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
        if not any(kind(cells.type) for kind in kinds):
            raise UserError(f"{place(0)} is of type {cells.type}, not a number. Leave it out with dataset.columns.")
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if (huge := np.abs(values) > largest).any():
            kind = "infinity" if np.isinf(values[huge][0]) else f"{values[huge][0]:g}, too large to train on"
            raise UserError(f"{place(huge.argmax())} holds {kind}. Correct it, or remove its episode.")
        return values[:, None]

    def decimal_to_read_again_with(self) -> str | None:
        """The decimal mark, if it shows that cells such as 1,200 were thousands. They have been read as decimals."""
        marks = [mark for mark in self._sure if OTHER_MARK[mark] in self._unsure.keys() - self._sure.keys()]
        return marks[0] if marks and self.decimal is None else None

    def decimal_to_keep(self) -> str | None:
        """The decimal mark, if new rows could be misread without it."""
        return self.decimal or ("," if "," in self._sure else None)

    def first_with_either_meaning(self, mark: str) -> str:
        return self._unsure[mark]

    def require_one_spelling(self) -> None:
        seen = self._unsure | self._sure
        if self.decimal is not None:
            seen = self._sure | {self.decimal: f"dataset.decimal is {self.decimal!r}"}
        if len(seen) > 1:
            raise UserError(
                f"Numbers are written in two ways: {seen['.']}, and {seen[',']}. Save them with one decimal mark."
            )
        if self.decimal is None and "," in seen.keys() - self._sure.keys():
            raise UserError(
                f"{seen[',']}, where the comma may mark decimals or thousands. Set \"dataset.decimal=','\" for "
                "decimals, or dataset.decimal=. for thousands."
            )

    def _parsed(self, cells: pa.Array, place: Place) -> pa.Array:
        text = cells.cast(pa.string())
        with contextlib.suppress(pa.ArrowInvalid):
            if self.decimal != ",":
                numbers = text.cast(pa.float64())
                self._note(".", text, cells, place)
                return numbers
        text = pc.utf8_lower(pc.replace_substring(trimmed(text), "−", "-"))
        if pc.any(pc.match_substring_regex(text, r"^\[(.*\]|[^\]]*)$")).as_py():
            inside = trimmed(pc.utf8_trim(text, "[]"))
            return pc.split_pattern_regex(inside, r"\s*,\s*|\s+")
        text = pc.coalesce(pa.array(WORDS.values()).take(pc.index_in(text, pa.array(WORDS.keys()))), text)
        if self.decimal is not None or not pc.all(pc.match_substring_regex(text, NUMBER)).as_py():
            text = self._without_thousands_marks(text, cells, place)
            if (index := first_true(pc.invert(pc.match_substring_regex(text, NUMBER)))) is not None:
                empty = blanked(cells[index : index + 1], NO_NUMBER).null_count
                raise UserError(
                    f"{place(index)} holds {cells[index].as_py()!r}, which is not a number. Correct the cell, remove "
                    "the row if it holds totals, or leave the column out with dataset.columns."
                    + (" If it marks a dropout, set dataset.missing=hold or dataset.missing=cut." if empty else "")
                )
        for mark in OTHER_MARK:
            self._note(mark, text, cells, place)
        return pc.replace_substring(text, ",", ".").cast(pa.float64())

    def _without_thousands_marks(self, text: pa.Array, cells: pa.Array, place: Place) -> pa.Array:
        """A point or a comma marks thousands if it comes twice, or the other one follows it or is the decimal mark."""
        spaced = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}([{SPACES}]\d{{3}})+([.,]\d*)?$")
        text = pc.if_else(spaced, pc.replace_substring_regex(text, f"[{SPACES}]", ""), text)
        for decimal, mark in OTHER_MARK.items():
            group, rest = rf"([{mark}]\d{{3}})", rf"([{decimal}]\d*)"
            after = f"{group}+{rest}?" if self.decimal == decimal else f"({group}+{rest}|{group}{{2,}})"
            grouped = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}{after}$")
            if (index := first_true(grouped)) is not None:
                self._sure.setdefault(decimal, f"{place(index)} holds {cells[index].as_py()!r}")
                text = pc.if_else(grouped, pc.replace_substring(text, mark, ""), text)
        return text

    def _note(self, mark: str, text: pa.Array, cells: pa.Array, place: Place) -> None:
        if mark not in self._sure and pc.any(marked := pc.match_substring(text, mark)).as_py():
            either = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
            for seen, found in ((self._sure, pc.and_not(marked, either)), (self._unsure, either)):
                if (index := first_true(found)) is not None:
                    seen.setdefault(mark, f"{place(index)} holds {cells[index].as_py()!r}")

    def _lists(self, cells: pa.Array, place: Place) -> np.ndarray:
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        rows = np.flatnonzero(lengths)
        width = int(lengths[rows[0]]) if len(rows) else 1
        if (other := lengths[rows] != width).any():
            raise UserError(
                f"{place(rows[other][0])} holds {lengths[rows[other][0]]} numbers, and the rows before hold {width}. "
                "Save one step in each row, with vectors of one size."
            )
        inner = self.read(cells.flatten(), lambda index: place(rows[index // width] if len(rows) else 0))
        if inner.shape[1] > 1:
            raise UserError(
                f"{place(rows[0])} holds a list of lists. A table has one step of one agent in each row, and no "
                "images. Leave the column out with dataset.columns, or save arrays with np.savez."
            )
        values = np.full((len(cells), width), np.nan)
        values[rows] = inner.reshape(-1, width)
        return values


@dataclass
class LabelReader:
    """Numbers a column's distinct values, such as episode ids or the names of actions."""

    _codes: dict[str, int] = field(default_factory=dict)
    _counts: Counter[int] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self._codes)

    def read(self, cells: pa.Array) -> np.ndarray:
        """[rows, 1], in the order of their first appearance."""
        encoded = pc.utf8_normalize(trimmed(cells), "NFC").dictionary_encode()
        codes = [self._codes.setdefault(label, len(self._codes)) for label in encoded.dictionary.to_pylist()]
        self._counts.update(dict(zip(codes, np.bincount(encoded.indices.drop_null()).tolist(), strict=True)))
        return np.array([*codes, np.nan])[encoded.indices.fill_null(-1).to_numpy(), None]

    def in_order(self, ignoring_case: bool) -> tuple[tuple[str, ...], np.ndarray]:
        """The labels, and the place among them of each number that `read` gave."""
        counts = [self._counts[code] for code in self._codes.values()]
        return in_order(list(self._codes), counts if ignoring_case else None)
