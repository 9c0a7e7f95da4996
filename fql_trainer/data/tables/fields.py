"""Which of a table's columns hold which field. `dataset.columns` decides, and otherwise the columns' names do."""

import re
from collections.abc import Sequence

from fql_trainer.data.fields import REQUIRED
from fql_trainer.data.names import ENVIRONMENT_IDS, KEYS, SYNONYMS, UNIT, MissingColumnError, matching
from fql_trainer.data.settings import ColumnSettings, DatasetSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import natural, plain

#: Each field's columns, in order.
Fields = dict[str, list[str]]

#: The first pattern that any name matches decides.
PATTERNS = {
    "observations": [r"(observations?|obs)(_.+|\d+)?(?<!_next)", r"states?(_.+|\d+)?(?<!_next)"],
    "actions": [r"actions?|acts?", r"(actions?|acts?)(_(?!.*(prob|logp|logit|mask|dist_|name|next)).+|\d+)"],
    "action_masks": [r"(action_masks?|avail_actions|legal_actions)(_?\d+)?"],
    "steps": [r"step|time_?step|step_(id|index|idx|number|count)|frame_index|(sequence|transition)_number"],
    "times": [r"time_?stamp(_utc)?|date_?time", r"date|time(_utc|_s)?", r"ts|t"],
    "step_types": ["step_type"],
    "discounts": ["discount"],
    # TorchRL and LeRobot put `next` before what follows an action.
    **{
        field: [f"(next_)?{word}" for word in SYNONYMS[field].split()]
        for field in ("rewards", "terminals", "timeouts", "dones", "episode_terminals", "episode_starts", "episodes")
    },
}
#: Anywhere in a name, this makes it the next value of the column that is named without it.
LATER = re.compile(r"(^|_)(next|new|prime|tp1)(?![a-z])")
#: Any letter but the one in a number such as 1e-3.
LETTER = r"[^\W\d_eE]"
ONE_COLUMN = PATTERNS.keys() - {"observations", "actions", "action_masks", "times"}


def choose(names: Sequence[str], dataset: DatasetSettings) -> Fields:
    fields, settings = _guess(names), dataset.columns
    compound = len(fields["episodes"]) < 2
    if compound:  # each parallel environment may count its own episodes
        fields["episodes"] = [name for name in names if plain(name) in ENVIRONMENT_IDS][:1] + fields["episodes"]
    for key, patterns in settings.given().items():
        fields[KEYS[key]] = matching(key, patterns, names)
        if key == "terminated":
            fields.pop("dones", None)
    if not fields["step_types"]:  # dm_env's discount means nothing without it
        del fields["discounts"]
    fields = {field: found for field, found in fields.items() if found}
    for field in REQUIRED:
        if field not in fields:
            key = field.removesuffix("s")
            raise MissingColumnError(
                f"No column is named as the {key}. The columns are {', '.join(names[:40])}. Say which hold it with "
                f"dataset.columns.{key}=[NAME,NAME] or with a pattern such as 'temp_*'."
            )
    task = matching("task", settings.task or [], names, strict=False)  # it becomes an observation by itself
    fields["observations"] = [name for name in fields["observations"] if name not in task] or fields["observations"]
    _part_next_observations(fields, names, settings)
    _require_distinct(fields, several_ids=compound or settings.episode is not None)
    return fields


def fields_named(names: Sequence[str], settings: ColumnSettings) -> int:
    """How many of the fields that a table needs most are among those names."""
    if settings.tag:
        patterns = {"tag": settings.tag, "value": settings.value or [], "time": settings.time or []}
        return sum(bool(matching(key, patterns[key], names, strict=False)) for key in patterns)
    return len(fields_among(names, settings).keys() & {*REQUIRED, "rewards"})


def fields_among(names: Sequence[str], settings: ColumnSettings) -> Fields:
    """As `choose`, for some of a log's names. Nothing is checked."""
    given = {KEYS[key]: matching(key, patterns, names, strict=False) for key, patterns in settings.given().items()}
    return {field: found for field, found in (_guess(names) | given).items() if found}


def _word(name: str) -> str:
    """A column's name without its unit, as in `Reward (EUR)`. A trailing prime becomes `_next`."""
    without_unit = re.sub(UNIT, "", name)
    return plain(re.sub(r"['\u2032]\s*$", "_next", without_unit))


def _guess(names: Sequence[str]) -> Fields:
    words = {name: _word(name) for name in names if re.search(LETTER, name)}
    ordered = sorted(words, key=lambda name: natural(words[name]))
    fields = {}
    for field, patterns in PATTERNS.items():
        found = ([name for name in ordered if re.fullmatch(pattern, words[name])] for pattern in patterns)
        fields[field] = next(filter(None, found), [])
    return fields


def _part_next_observations(fields: Fields, names: Sequence[str], settings: ColumnSettings) -> None:
    """A pattern such as `obs_*` also catches `obs_next_0`. Only a user who names it in full gets it as an input."""
    later = {LATER.sub("", _word(name)).strip("_"): name for name in names if LATER.search(_word(name))}
    twins = {name: later[_word(name)] for name in fields["observations"] if _word(name) in later}
    twins = {name: twin for name, twin in twins.items() if twin not in (settings.observation or ())}
    caught = [name for name in fields["observations"] if name in twins.values()]
    fields["observations"] = [name for name in fields["observations"] if name not in caught]
    if settings.next_observation is not None:
        return
    if len(twins) == len(fields["observations"]):
        fields["next_observations"] = list(twins.values())
    elif caught:
        raise UserError(
            f"The column {caught[0]} may hold a next observation, but not every observation column has such a partner. "
            "If it is a next observation, set dataset.columns.next_observation=[] to leave it out. If it is an "
            "ordinary observation, write its full name in dataset.columns.observation."
        )


def _require_distinct(fields: Fields, several_ids: bool) -> None:
    for field, names in fields.items():
        single = field in ONE_COLUMN and not (field == "episodes" and several_ids)
        if len({name.strip() for name in names}) < len(names) or (single and len(names) > 1):
            raise UserError(
                f"The {field} could be in any of the columns {', '.join(names)}. Give each column a name of its own, "
                "and say which is meant with dataset.columns."
            )
    for field in ("actions", "rewards", "next_observations"):
        if both := [name for name in fields.get(field, ()) if name in fields["observations"]]:
            raise UserError(
                f"The column {both[0]} is among the observations and the {field}, so the policy would see what comes "
                "after its decision. Leave it out of dataset.columns.observation."
            )
