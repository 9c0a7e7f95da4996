"""The columns that an expression reads, and others beside a transition, such as its task. They need not be observed."""

import math
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np

from fql_trainer.data.column import Column, column
from fql_trainer.data.expressions import Expression, Values
from fql_trainer.data.names import MissingColumnError, assign, bare, matching
from fql_trainer.data.settings import DatasetSettings, is_a_label_file
from fql_trainer.support.errors import UserError, did_you_mean
from fql_trainer.support.keys import natural, plain

#: Such a column is carried along under this prefix and its name in the expression, or under one of the names below.
EXTRA = "(extra)/"
SUCCESS, TASK, PROPENSITY, ARM = "(success)", "(task)", "(propensity)", "(arm)"
INTERVENTION, EPISODE = "(intervention)", "(episode)"
#: LeRobot's name for that column. An expression may use it for whichever column `dataset.columns.intervention` names.
INTERVENED = "intervention"
#: An empty cell in these says no.
YES_OR_NO = (SUCCESS, INTERVENTION)
#: In the log of a trial, a column of this name may give each row's episode of the schedule.
TRIAL_EPISODE = "trial_episode"
#: The name of the action follows it.
DITHER = "(dither) "
#: What `dataset.keep=successful` looks for, if `dataset.success` names nothing.
SUCCESS_NAMES = ("success", "is_success", "successful", "succeeded", "successes", "task_success", "episode_success")


def wanted(settings: DatasetSettings, names: Sequence[str]) -> dict[str, str]:
    """For each name that the settings use, the one among a file's `names` that it stands for."""
    found = {INTERVENTION: marks} if (marks := _intervention(settings, names)) else {}
    is_a_column = not marks and any(may_stand_for(INTERVENED, name) for name in names)
    named = [(key, name) for key, name in _in_expressions(settings) if name != INTERVENED or is_a_column]
    found |= {name: _resolve(key, name, names) for key, name in named}
    if settings.columns.task:
        first, *others = matching("task", settings.columns.task, [name.replace("@", "") for name in names])
        if others:
            raise UserError(f"dataset.columns.task matches {', '.join([first, *others])}. Name one column.")
        found[TASK] = next(name for name in names if name.replace("@", "") == first)
    found |= {name: _resolve(key, column, names) for name, (key, column) in _beside_actions(settings).items()}
    if settings.columns.arm:
        found |= {f"({TRIAL_EPISODE})": name for name in names if _last_word(name) == TRIAL_EPISODE}
    if settings.success_column:
        found[SUCCESS] = _resolve("dataset.success", settings.success_column, names)
    elif is_a_label_file(settings.success):
        usual = [name for field, name in assign(names).items() if field == "episodes"]
        if len(ids := matching("episode", settings.columns.episode or (), names) or usual) == 1:
            found[EPISODE] = ids[0]
    elif settings.success is None and settings.keep == "successful":
        likely = [name for name in names if _last_word(name) in SUCCESS_NAMES]
        if len(likely) != 1:
            raise MissingColumnError(
                "dataset.keep=successful needs to know which episodes succeeded. Name the column or the attribute that "
                "says so with dataset.success=NAME, or a table of episode and success with dataset.success=FILE. "
                f"The data has {', '.join((likely or names)[:40])}."
            )
        found[SUCCESS] = likely[0]
    return found


def reads_interventions(settings: DatasetSettings) -> bool:
    return any(name == INTERVENED for _, name in _in_expressions(settings))


def _intervention(settings: DatasetSettings, names: Sequence[str]) -> str | None:
    if (patterns := settings.columns.intervention) is None:
        used = [*(settings.columns.action or ()), *(settings.columns.observation or ())]
        free = set(names) - set(matching("", used, names, strict=False)) if settings.keep == "successful" else ()
        return min((name for name in free if plain(name).removeprefix("infos_") == INTERVENED), default=None)
    found = [name for name in names if plain(patterns[0]) == _last_word(name)] if len(patterns) == 1 else []
    if len(found := found or matching("intervention", patterns, names)) > 1:
        raise UserError(f"dataset.columns.intervention matches {', '.join(found)}. Name one column.")
    return found[0] if found else None


def named_in(settings: DatasetSettings) -> list[str]:
    """The names that `wanted` looks for, as the settings spell them."""
    successes = [*SUCCESS_NAMES, INTERVENED] if settings.keep == "successful" else []
    successes += [*filter(None, [settings.success_column]), *(settings.columns.intervention or ())]
    named = [*_in_expressions(settings), *_beside_actions(settings).values()]
    of_a_trial = [TRIAL_EPISODE] if settings.columns.arm else []
    return [*(name for _, name in named), *successes, *(settings.columns.task or ()), *of_a_trial]


def may_stand_for(name: str, column: str) -> bool:
    return plain(normalize("NFKC", name)) in {
        spelled(normalize("NFKC", column)) for spelled in (plain, bare, _last_word)
    }


def _beside_actions(settings: DatasetSettings) -> dict[str, tuple[str, str]]:
    """The columns that say how an action was chosen, each after its key."""
    columns = settings.columns
    named = {PROPENSITY: ("propensity", columns.propensity), ARM: ("arm", columns.arm)}
    named |= {DITHER + action: ("dither", column) for action, column in (columns.dither or {}).items()}
    return {name: (f"dataset.columns.{key}", column) for name, (key, column) in named.items() if column}


def _in_expressions(settings: DatasetSettings) -> list[tuple[str, str]]:
    """Each name, after the key whose expression has it."""
    texts = [("dataset.reward", settings.reward), *(("dataset.limits", limit) for limit in settings.limits)]
    return [(key, name) for key, text in texts if text for name in Expression(key, text).names]


def _last_word(name: str) -> str:
    return bare(name.replace(".", "/").rpartition("/")[2])


def _resolve(key: str, name: str, names: Sequence[str]) -> str:
    """The strictest spelling that matches decides: the name itself, then without its unit, then without its group."""
    name = normalize("NFKC", name)
    for spelled in (str.strip, plain, bare, _last_word):
        found = [
            other
            for other in names
            if spelled(normalize("NFKC", other)) == (name if spelled is str.strip else plain(name))
        ]
        if len(found) > 1:
            raise UserError(f"{key} names {name}, which could be any of {', '.join(found)}. Write it out in full.")
        if found:
            return found[0]
    hint = did_you_mean(plain(name), map(bare, names))
    raise MissingColumnError(f"{key} names {name}, which it does not have.{hint} It has {', '.join(names[:40])}.")


def extra_columns(columns: dict[str, Column], settings: DatasetSettings) -> dict[str, Column]:
    """For arrays. It is empty if a reader has added them already."""
    if any(name.startswith(EXTRA) for name in columns):
        return {}
    return {EXTRA + name: columns[source] for name, source in wanted(settings, list(columns)).items()}


def for_each_step(name: str, source: Column, steps: int) -> Column:
    """An episode's attribute is repeated. A success that is stored with each observation tells of the step before."""
    if math.prod(source.shape) == 1 and source.shape[:1] != (steps,):
        return column(source.name, np.broadcast_to(source.load().reshape(()), steps))
    if name.removeprefix(EXTRA) in YES_OR_NO and len(source) == steps + 1:
        return column(source.name, source.load()[1:])
    return source


def load(source: Column) -> Values:
    if source.dtype.kind not in "biuf" and not source.is_text:
        raise UserError(f"{source.name} holds values of type {source.dtype}. Save it as an array of numbers or text.")
    values = source.load().reshape(*source.shape[:1] or [1], -1)
    values = values.astype(bytes) if values.dtype.hasobject else values
    if values.dtype.kind not in "SU":
        return Values(values.copy())
    text = np.strings.decode(values, errors="replace") if values.dtype.kind == "S" else values
    labels, codes = np.unique(text, return_inverse=True)
    order = sorted(range(len(labels)), key=lambda number: natural(str(labels[number])))
    return Values(np.argsort(order)[codes].reshape(values.shape).astype(np.float32), tuple(labels[order].tolist()))
