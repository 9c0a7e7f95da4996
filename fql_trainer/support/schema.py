"""The base of all typed settings, and how their faults become messages."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator

from fql_trainer.support.errors import UnregisteredError, UserError, did_you_mean
from fql_trainer.support.limits import MOST_CANDIDATES, MOST_FLOW_STEPS, MOST_RECORDED_EPISODES

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Candidates = Annotated[int, Field(ge=1, le=MOST_CANDIDATES)]
FlowSteps = Annotated[int, Field(ge=1, le=MOST_FLOW_STEPS)]
RecordedEpisodes = Annotated[int, Field(ge=1, le=MOST_RECORDED_EPISODES)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def word_or_number(key: str, allowed: str) -> WrapValidator:
    """For a setting with two kinds of value, gives one message in place of one for each kind."""

    def check(value: Any, usual: Callable[[Any], Any]) -> Any:
        try:
            return usual(value)
        except ValidationError:
            raise ValueError(f"{key} cannot be {value!r}: it should be {allowed}.") from None

    return WrapValidator(check)


class Settings(BaseModel):
    """Immutable, checked values. Their defaults live in `configs/`.

    A field has a default here too only if some release stored files without it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Any, section: str = "") -> Self:
        """Check `values`, naming any fault by its config key under `section`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            prefix = f"{section}." if section else ""
            given = dict(flatten(values, prefix)) if isinstance(values, Mapping) else {}
            raise UserError(_explain(error.errors(), prefix, given)) from None

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """With new values under those dotted keys, checked."""
        return self.parse(with_values(self.model_dump(), changes))


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every leaf of nested settings, under its dotted key."""
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def with_values(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings, with new values under those dotted keys. Unlike OmegaConf, it leaves all text as it is."""
    changed = copy.deepcopy(dict(config))
    for key, value in changes.items():
        *sections, last = key.split(".")
        inner = changed
        for section in sections:
            if not isinstance(inner.get(section), dict):
                inner[section] = {}
            inner = inner[section]
        inner[last] = value
    return changed


def unknown_key(key: str, known: Iterable[str], algorithm: str | None = None) -> str:
    hint = did_you_mean(key, (other for other in known if other != key))
    where = f" in algo={algorithm}" if algorithm and key.startswith(("algo.", "model.")) else ""
    return f"There is no setting {key}{where}.{hint or ' `fql-trainer --cfg job` lists them all.'}"


def _explain(faults: Sequence[Mapping[str, Any]], prefix: str, given: dict[str, Any]) -> str:
    keys = [(prefix + ".".join(part for part in fault["loc"] if isinstance(part, str))).rstrip(".") for fault in faults]
    fault, key = faults[0], keys[0]
    match fault["type"]:
        case "extra_forbidden" | "invalid_key":
            leaf = next((leaf for leaf in given if leaf.startswith(f"{key}.")), key)
            algorithm = given.get("algo.name") if key.startswith("algo.") else None
            preset = " If an experiment sets it, that experiment is for another algorithm." if algorithm else ""
            return unknown_key(leaf, given.keys() - keys, algorithm) + preset
        case "missing":
            return f"{key} has no value. Set it with +{key}=VALUE."
        case "value_error":  # one of our own checks, whose message is complete
            return str(fault["ctx"]["error"])
        case "model_type" | "dict_type":
            return f"{key} is a group of settings, not {fault['input']!r}. Set one of them, as in {key}.NAME=VALUE."
        case "less_than_equal" if (most := fault["ctx"]["le"]) > 1:
            return f"{key} cannot be {fault['input']!r}: the limit is {most:,}. Give a lower number."
        case "list_type":
            return f"{key} cannot be {fault['input']!r}: it should be a list, as in {key}=[{fault['input']}]."
    return f"{key} cannot be {fault['input']!r}: {fault['msg'].replace('Input', 'it', 1)}."


S = TypeVar("S", bound=Settings)


class Registry(Generic[S]):
    """Settings classes by name, so that configs and stored files name a thing and never the code to import."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._classes: dict[str, type[S]] = {}
        self._owners: dict[str, str] = {}

    def add(self, name: str, settings: type[S], owner: type) -> None:
        """A name cannot pass to another class, or stored policies would load as something else."""
        full_name = f"{owner.__module__}.{owner.__qualname__}"
        if self._owners.setdefault(name, full_name) != full_name:
            raise UserError(f"The {self.kind} name {name!r} is taken by {self._owners[name]}. Register another name.")
        self._classes[name] = settings

    def get(self, name: str) -> type[S] | None:
        return self._classes.get(name)

    def parse(self, values: Mapping[str, Any], section: str) -> S:
        name = str(values.get("name"))
        if name not in self._classes:
            cause = f"{section}.name is {name!r}, but the known {self.kind}s are {', '.join(sorted(self._classes))}."
            raise UnregisteredError(cause)
        return self._classes[name].parse(values, section)
