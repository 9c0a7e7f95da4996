"""Time zones as logs write them: as offsets such as +01:00, or as abbreviations such as CET."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fql_trainer.support.errors import UserError

HOUR, UTC = 3_600, "UTC"
#: Each zone's hours from UTC, by its abbreviation. A second abbreviation is for summer time, which is an hour more.
ZONES: dict[str, float] = {"UTC": 0, "Z": 0, "GMT BST": 0, "WET WEST": 0, "CET CEST": 1, "MEZ MESZ": 1, "EET EEST": 2}
ZONES |= {"MSK": 3, "SGT": 8, "HKT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST AEDT": 10, "NZST NZDT": 12, "HST": -10}
ZONES |= {"AKST AKDT": -9, "PST PDT": -8, "MST MDT": -7, "CST CDT": -6, "EST EDT": -5, "AST ADT": -4, "ACST ACDT": 9.5}
#: These also stand for China's and Arabia's time, so they count only beside the abbreviation of their summer time.
AMBIGUOUS = {"CST": "CDT", "AST": "ADT"}
#: A zone follows the time of day. Only a year may follow it.
WITH_A_ZONE = (
    r"(?P<time>:\d\d(?:[.,]\d+)?(?:\s*[AaPp][Mm])?)\s*"
    r"(?P<zone>Z|[A-Z]{2,4}T|UTC|MES?Z|MSK|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)(?P<year> \d{4})?$"
)


def without_zones(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, WITH_A_ZONE, r"\1\3")


def offsets_of(text: pa.Array) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each time's seconds from UTC, or NaN if it names no known zone; and the zones as a `Timing` has them.

    >>> offsets, zones = offsets_of(pa.array(["06:00 CET", "06:00:00-03:30", "06:00"]))
    >>> offsets.tolist(), zones
    ([3600.0, -12600.0, nan], ('-03:30', '+01:00', '+02:00'))
    """
    encoded = pc.struct_field(pc.extract_regex(text, WITH_A_ZONE), "zone").dictionary_encode()
    names = encoded.dictionary.to_pylist()
    seasons = [_seasons(name) if AMBIGUOUS.get(name, name) in names else {} for name in names]
    by_name = [offsets.get(name, np.nan) for name, offsets in zip(names, seasons, strict=True)]
    if np.isnan(by_name).any() and len(names) > 1:
        raise UserError(
            f"Its times have the zones {', '.join(names[:5])}, and it is not known how far apart those are. Save the "
            "times with offsets such as +01:00, or in UTC."
        )
    zones = tuple(map(zone_name, sorted({offset for offsets in seasons for offset in offsets.values()})))
    offsets = np.array([*by_name, np.nan])[encoded.indices.fill_null(-1).to_numpy()]
    return offsets, (UTC,) if names and not np.any(by_name) else zones


def _seasons(name: str) -> dict[str, float]:
    """The offsets of the zone that has that name, by their own names."""
    if found := re.search(r"([+-])(\d\d?):?(\d\d)?$", name):
        return {name: int(f"{found[1]}1") * (HOUR * int(found[2]) + 60 * int(found[3] or 0))}
    for names, hours in ZONES.items():
        if name in names.split():
            return {season: HOUR * (hours + later) for later, season in enumerate(names.split())}
    return {}


def zone_name(offset: float) -> str:
    return "{}{:02}:{:02}".format("-" if offset < 0 else "+", *divmod(abs(int(offset)) // 60, 60))


def put_back(written: np.ndarray) -> np.ndarray:
    """The rows at which a local clock has gone back by an hour, in a night in which daylight saving may end."""
    rise = np.diff(written, prepend=written[:1])
    back, forward = np.flatnonzero((rise < 0) & (rise > -HOUR)), rise[rise > 0]
    if not len(back) or not len(forward):
        return back[:0]
    usual, month = np.median(forward), written[back].astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12
    at_night = (written[back] % (24 * HOUR) < 4 * HOUR) & np.isin(month + 1, [3, 4, 10, 11])
    return back[at_night & (np.abs(rise[back] + HOUR - usual) < usual / 2)]
