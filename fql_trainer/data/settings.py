"""The keys under `dataset`."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fql_trainer.data.expressions import Expression
from fql_trainer.data.names import KEYS
from fql_trainer.support.limits import LARGEST_SIDE
from fql_trainer.support.schema import Count, Positive, RecordedEpisodes, Settings, word_or_number


def _listed(value: Any) -> Any:
    return value if value is None or isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    """Columns without names are counted."""
    return {str(key): str(name) for key, name in value.items()} if isinstance(value, dict) else value


#: One number for every action column, or a list with one each.
Bound = Annotated[list[float] | None, BeforeValidator(_listed)]


ImageSize = Annotated[
    Annotated[list[Annotated[int, Field(ge=1, le=LARGEST_SIDE)]], Field(min_length=1, max_length=2)] | None,
    BeforeValidator(_listed),
]


#: Names or globs. An empty list says that there is no such column.
Patterns = Annotated[list[str] | None, BeforeValidator(_listed)]


def _share_or_name(value: Any) -> Any:
    if isinstance(value, list) and value:
        return value
    if isinstance(value, str) and not re.fullmatch(r"[\d.]+%?", value):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1:
        raise ValueError(
            f"dataset.keep cannot be {value!r}: it should be successful, a share such as 0.1, a list of tasks, or "
            "mask/NAME."
        )
    return float(value)


Keep = Annotated[float | str | list[str], BeforeValidator(_share_or_name)]


#: `dataset.success` is a file if it ends like one of these.
LABEL_FILES = (".csv", ".tsv", ".txt", ".parquet", ".jsonl", ".json", ".xlsx", ".xls", ".ods")
ALL_SUCCEEDED = "true"
Success = Annotated[str, BeforeValidator(lambda value: ALL_SUCCEEDED if value is True or value == "True" else value)]


def is_a_label_file(success: object) -> bool:
    return isinstance(success, str) and success.lower().endswith(LABEL_FILES)


def _seconds(duration: str) -> float:
    """It is NaN if the text is no duration."""
    import pandas as pd  # late: it takes half a second

    try:
        return float(pd.Timedelta(f"{duration}s" if re.fullmatch(r"[\d.]+", duration) else duration).value) / 1e9
    except (ValueError, OverflowError):
        return math.nan


class ColumnSettings(Settings):
    observation: Patterns = None
    next_observation: Patterns = None
    action: Patterns = None
    reward: Patterns = None
    episode: Patterns = None
    step: Patterns = None
    time: Patterns = None
    terminated: Patterns = None
    truncated: Patterns = None
    #: Observed columns that no action can change.
    external: Patterns = None
    #: For a table with a row for each reading: the columns that name its signal, and that hold its value.
    tag: Patterns = None
    value: Patterns = None
    task: Patterns = None
    #: Marks the rows in which a person took over.
    intervention: Patterns = None
    #: For each action, the column with the random part that was added to it.
    dither: dict[str, str] | None = None
    #: The probability with which a discrete action was chosen.
    propensity: str | None = None
    #: In the log of a trial, who acted.
    arm: str | None = None

    @property
    def ordered(self) -> bool:
        """Whether the user has put the parts of an observation or an action in order."""
        return bool(self.observation or len(self.action or ()) > 1)

    def given(self) -> dict[str, list[str]]:
        """The keys that name the fields of a transition."""
        return {key: patterns for key, patterns in self if patterns is not None and key in KEYS}


class DatasetSettings(Settings):
    #: A file, a folder or a glob, or a list of those.
    path: str | Annotated[list[str], Field(min_length=1)] | None
    weights: list[Positive] | None = None
    id: str | None
    recorded: bool
    random_episodes: RecordedEpisodes = 10
    reward: str | None = None
    limits: Annotated[list[str], BeforeValidator(_listed)] = []
    unconfounded: bool = False
    #: By action, the most that it may move in one step.
    max_change: dict[str, Positive] | None = None
    #: A column's name, a table of labels, or true for all episodes. A list has one of those for each dataset.
    success: Annotated[
        Success | Annotated[list[Success], Field(min_length=1)] | None,
        word_or_number("dataset.success", "a column, a table of labels or true, or a list with one for each dataset"),
    ] = None
    keep: Keep | None = None
    missing: Literal["refuse", "hold", "cut"] = "refuse"
    clock: Annotated[list[Literal["day", "week", "year"]], BeforeValidator(_listed)] = []
    second_axis: Literal["auto", "agents", "environments", "time", "features"] = "auto"
    shift_actions: Annotated[Literal["auto"] | bool, word_or_number("dataset.shift_actions", "auto, true or false")] = (
        "auto"
    )
    max_episode_steps: Count | None
    actions: Literal["auto", "continuous", "discrete", "mixed"]
    num_actions: Count | None = None
    action_low: Bound
    action_high: Bound
    #: True pairs each action with the observed column of its name. A mapping names that column.
    relative_actions: Annotated[bool | dict[str, str], BeforeValidator(_as_text)] = False
    normalize: bool
    normalize_rewards: bool = False
    sparse: bool = False
    reward_scale: Annotated[
        Literal["return_range"] | Positive, word_or_number("dataset.reward_scale", "above 0, or return_range")
    ]
    reward_shift: float
    terminals: Literal["auto", "end", "continue"] = "auto"
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.0

    #: One side of a square, or a height and a width.
    image_size: ImageSize = None
    cache: str | None = None

    columns: ColumnSettings = ColumnSettings()
    #: Such as 5min, or a number of seconds.
    period: str | None = None
    max_gap: Positive | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    sheet: str | None = None

    @property
    def paths(self) -> list[str]:
        return _listed(self.path) or []

    @property
    def period_in_seconds(self) -> float | None:
        return None if self.period is None else _seconds(self.period)

    @property
    def table_keys(self) -> list[str]:
        """Those that are set, of the keys that only a table with a time column can follow."""
        keys = {"max_gap": self.max_gap, "clock": self.clock, "period": self.period, "columns.tag": self.columns.tag}
        return [key for key, value in keys.items() if value]

    @property
    def kept_tasks(self) -> list[str]:
        """The names in `keep`, unless it chooses episodes in another way."""
        if isinstance(self.keep, str):
            return [] if self.keep == "successful" or self.keep.startswith("mask/") else [self.keep]
        return self.keep if isinstance(self.keep, list) else []

    @property
    def success_column(self) -> str | None:
        is_a_name = isinstance(self.success, str) and self.success != ALL_SUCCEEDED
        return str(self.success) if is_a_name and not is_a_label_file(self.success) else None

    def for_dataset(self, number: int) -> Self:
        """For that one of the listed datasets."""
        return self.model_copy(update={"success": self.success[number]}) if isinstance(self.success, list) else self

    def with_columns(self, **changes: Any) -> Self:
        return self.model_copy(update={"columns": self.columns.model_copy(update=changes)})

    def for_a_fit(self) -> Self:
        """For models of the data, which standardise the observations, and take actions and rewards as they are."""
        plain = {"normalize": True, "normalize_rewards": False, "reward_scale": 1.0, "reward_shift": 0.0}
        return self.model_copy(update=plain | {"relative_actions": False})

    def for_arrays(self) -> Self:
        """Without the keys that put a table's rows in order."""
        untimed = self.with_columns(step=None, time=None, tag=None, value=None)
        return untimed.model_copy(update={"max_gap": None, "period": None})

    def without_columns(self) -> Self:
        return self.model_copy(update={"columns": ColumnSettings()})

    @field_validator("reward")
    @classmethod
    def _listed_operations_only(cls, text: str | None) -> str | None:
        if text is not None:
            Expression("dataset.reward", text)
        return text

    @field_validator("limits")
    @classmethod
    def _conditions_only(cls, texts: list[str]) -> list[str]:
        for text in texts:
            if not Expression("dataset.limits", text).is_a_condition:
                raise ValueError(f"dataset.limits cannot hold {text!r}: a limit is a comparison, such as Room>=17.")
        return texts

    @field_validator("period")
    @classmethod
    def _a_duration(cls, text: str | None) -> str | None:
        if text is not None and not _seconds(text) >= 1e-6:
            raise ValueError(f"dataset.period cannot be {text!r}: it should be a duration, such as 5min, 1h or 100ms.")
        return text

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name).decode(name)
        except LookupError:
            raise ValueError(f"dataset.encoding cannot be {name!r}: try utf-8, utf-16 or cp1252.") from None
        return name

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.path is not None and self.id is not None:
            raise ValueError(f"Both dataset.path ({self.path}) and dataset.id ({self.id}) are set. Keep one of them.")
        return self
