"""The columns beside a reading that say whether it is valid, and which machine it comes from."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.data.names import bare
from fql_trainer.data.tables.cells import holds_labels, trimmed
from fql_trainer.support.errors import UserError

LIKE_A_QUALITY = re.compile(r"(.*_)?(quality|status|validity|valid|good|dataintegrity|flags)")
LIKE_A_SOURCE = re.compile(r"(.*_)?(host|device|machine|asset|equipment|site|station|line|zone|building|robot)(_?id)?")
BAD_QUALITY = r"^bad|^invalid|\{[^}]*\b(down|fault|stale|disabled|null)\b"
#: Home Assistant writes these in place of a value.
BAD_VALUES = ("unavailable", "unknown")
#: OPC's codes for a good reading. Other systems write 0 for one, so codes count only where one of these occurs.
GOOD_CODES = [str(code) for code in range(192, 220)]
#: If a label changes at a larger share of a signal's readings, the readings come from several sources.
MOST_CHANGES = 0.2
FEWEST_READINGS_OF_A_SOURCE = 5


def remark_columns(cells: Mapping[str, pa.Array], others: Sequence[str]) -> list[str]:
    """Those among the `others` that may give a reading's quality or its source."""
    return [
        name
        for name in others
        if LIKE_A_QUALITY.fullmatch(bare(name)) or LIKE_A_SOURCE.fullmatch(bare(name)) or holds_labels(cells[name])
    ]


def with_bad_readings_marked(values: pa.Array, remarks: Mapping[str, pa.Array]) -> pa.Array:
    """A historian often stores 0 for a reading that it knows to be bad. That becomes a missing value."""
    if pa.types.is_nested(values.type):
        return values
    flags = [_is_bad(name, trimmed(cells)) for name, cells in remarks.items() if LIKE_A_QUALITY.fullmatch(bare(name))]
    if values.type == pa.string():
        flags.append(pc.is_in(values, pa.array(BAD_VALUES)))
    bad = np.any([each.fill_null(False).to_numpy(zero_copy_only=False) for each in flags], 0)
    return pc.if_else(bad, "Bad quality", trimmed(values)) if bad.any() else values


def _is_bad(name: str, quality: pa.Array) -> pa.Array:
    if re.search("(valid|validity|good)$", bare(name)):
        return pc.match_substring_regex(quality, f"^(0|false|no)$|{BAD_QUALITY}", ignore_case=True)
    is_good = pc.is_in(quality, pa.array(GOOD_CODES))
    if "status" not in bare(name) and pc.any(is_good).as_py():
        return pc.and_(pc.invert(is_good), pc.is_valid(quality))
    return pc.match_substring_regex(quality, BAD_QUALITY, ignore_case=True)


def require_one_source(signal: str, values: pa.Array, seconds: np.ndarray, remarks: Mapping[str, pa.Array]) -> None:
    """Two machines that log in turn would otherwise be taken for one, whose readings jump to and fro."""
    order = np.argsort(seconds, kind="stable")
    for name, cells in remarks.items():
        encoded = trimmed(cells).fill_null("").dictionary_encode()
        labels, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()[order]
        takes_turns = np.count_nonzero(np.diff(codes)) > MOST_CHANGES * len(codes)
        if LIKE_A_QUALITY.fullmatch(bare(name)) or not takes_turns:
            continue
        if 1 < len(labels) <= len(codes) / FEWEST_READINGS_OF_A_SOURCE and not _spells_out(encoded.indices, values):
            raise UserError(
                f"The readings of {signal} come from {', '.join(labels[:5])} in turn, as the column {name} says. To "
                f"keep them apart, set dataset.columns.episode={name}, or add it to dataset.columns.tag. If they are "
                "one signal, set dataset.columns.episode=[]."
            )


def _spells_out(codes: pa.Array, values: pa.Array) -> bool:
    """Whether each label only stands for one value, as `Running` may for 1."""
    if pa.types.is_nested(values.type):
        return False
    pairs = pa.table({"code": codes, "value": values}).group_by(["code", "value"]).aggregate([])
    return len(pairs) == len(pc.unique(codes))
