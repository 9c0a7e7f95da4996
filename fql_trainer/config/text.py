"""Users' paths and names as text in Hydra's grammar, where `,`, `(`, `${` and others have meanings of their own."""

import os
import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from fql_trainer.runs.settings import RunSettings

PATH_KEYS = ("dataset.path", "dataset.cache", "trainer.init_from", "hydra.run.dir", "hydra.sweep.dir")
TEXT_KEYS = (
    *PATH_KEYS,
    *(
        "dataset.decimal",
        "dataset.time_format",
        "dataset.success",
        "dataset.keep",
        "dataset.sheet",
        "logger.project",
        "logger.group",
    ),
)

_SECTIONS = "|".join([*RunSettings.model_fields, "hydra"])
#: A `${` that neither calls a resolver nor names a setting, and so can only be text.
_NO_INTERPOLATION = re.compile(rf"(?<!\\)(?=\$\{{(?!\s*(({_SECTIONS})[.\[\s}}]|[\w.]+:|\.|\$\{{)))")


def as_typed(override: str) -> str:
    """Quotes and escapes what can only be meant as text, such as `logs (1).npz`, or any path that exists."""
    if (bare := override.lstrip("+")) != override:
        return override.removesuffix(bare) + as_typed(bare)
    key, _, value = override.partition("=")
    columns = key.startswith("dataset.columns.")
    if not columns and key not in TEXT_KEYS:
        return override
    if key in PATH_KEYS and value != "null" and os.path.lexists(os.path.expanduser(value)):  # noqa: PTH111
        return f"{key}={spelled('./???' if value == '???' else value)}"  # OmegaConf's mark of a missing value
    value = _NO_INTERPOLATION.sub(r"\\", value)
    try:
        (parsed,) = OverridesParser.create().parse_overrides([f"{key}={value}"])
    except HydraException:
        takes_a_list = columns or key in ("dataset.path", "dataset.keep", "dataset.success")
        if takes_a_list and value.startswith("[") and value.endswith("]"):
            names = (name.strip(" '\"") for name in value[1:-1].split(","))
            return f"{key}=[{','.join(map(_quoted, names))}]"
        return f"{key}={_quoted(value)}"
    number = key in PATH_KEYS and not parsed.is_sweep_override() and isinstance(parsed.value(), int | float)
    return f"{key}={_quoted(value) if number else value}"


def spelled(value: Any) -> str:
    r"""In Hydra's grammar.

    >>> print(*map(spelled, [None, True, 3e-05, [64, 64], "cosine", "7", "my logs.csv", "${x}"]))
    null true 3e-05 [64,64] cosine '7' 'my logs.csv' '\${x}'
    """
    if isinstance(value, list):
        return f"[{','.join(map(spelled, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{spelled(inner)}' for key, inner in value.items())}}}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    plain = re.fullmatch(r"[A-Za-z/_][A-Za-z0-9/_.-]*", value)
    if plain and value.lower() not in ("true", "false", "null", "inf", "nan"):
        return value
    return _quoted(escaped(value))


def escaped(text: str) -> str:
    """Escapes text so that OmegaConf does not interpolate it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def unescaped(value: Any) -> Any:
    """Undoes `escaped`, for values that do not pass through OmegaConf."""
    if isinstance(value, list):
        return list(map(unescaped, value))
    return re.sub(r"(?<!\\)(\\*)\1\\\$\{", r"\1${", value) if isinstance(value, str) else value


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
