"""What a table's text and times become: categories, levels, and clocks."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fql_trainer.data.expressions import Values
from fql_trainer.data.extras import EPISODE, EXTRA, SUCCESS, TASK, YES_OR_NO
from fql_trainer.data.labels import renumbered
from fql_trainer.data.rows import Rows
from fql_trainer.data.tables import times
from fql_trainer.data.tables.cells import FEW_NUMBERS, NO_VALUE, NUMBER, says
from fql_trainer.data.tables.table import Table
from fql_trainer.specs import Category, Clock, Levels
from fql_trainer.support.errors import UserError


def without_placeholders(table: Table, closing: np.ndarray) -> Table:
    """Among actions that are text, a word such as "none" may only fill the `closing` rows. Such cells are emptied."""
    extras = {names[0] for field, names in table.fields.items() if field.startswith(EXTRA)}
    for name, place in table.places("actions").items():
        labels, actions = table.labels.get(name, ()), table.arrays["actions"]
        used = set(np.unique(actions[~closing, place]).tolist()) if labels else set()
        kept = tuple(label for code, label in enumerate(labels) if code in used or not says(NO_VALUE, label))
        if 0 < len(kept) < len(labels) and name not in extras and closing.mean() <= 0.5:
            numbers = np.array([kept.index(label) if label in kept else np.nan for label in labels])
            actions = actions.copy()
            actions[:, place] = renumbered(actions[:, place], numbers)
            table = replace(table.with_arrays({"actions": actions}), labels={**table.labels, name: kept})
    return table


def require_clean_labels(table: Table) -> None:
    for name, labels in table.labels.items():
        if [name] not in [table.fields.get(EXTRA + key) for key in (*YES_OR_NO, TASK, EPISODE)]:
            _require_clean(name, labels, only_action=[name] == table.fields["actions"])


def _require_clean(name: str, labels: tuple[str, ...], only_action: bool) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)) != label:
            raise UserError(
                f"In the column {name}, {other!r} and {label!r} differ only in spelling. Use one spelling for each "
                "label."
            )
    numbers = [label for label in labels if re.match(NUMBER, label)]
    if len(numbers) > FEW_NUMBERS and not only_action:
        text = next(label for label in labels if not re.match(NUMBER, label))
        raise UserError(
            f"The column {name} holds numbers such as {numbers[0]}, and text such as {text!r}. If the text marks a "
            "fault, empty those cells and set dataset.missing=hold or dataset.missing=cut."
        )


def with_text(rows: Rows, table: Table) -> Rows:
    labels = {**table.labels, **table.switches}
    observed, actions = table.places("observations"), table.fields["actions"]
    categories = {
        observed[name].start: Category(len(labels[name]), labels[name]) for name in observed if name in table.labels
    }
    levels = {}
    for name, place in table.places("actions").items():
        if words := labels.get(name):
            levels[place.start] = Levels(tuple(map(float, range(len(words)))), words, ordered=len(words) < 3)
    rows = rows.with_declared(
        observation_parts={**rows.declared.observation_parts, **categories},
        action_levels=levels,
        action_labels=labels[actions[0]] if len(actions) == 1 and actions[0] in table.labels else (),
    )
    names = {
        field.removeprefix(EXTRA): columns[0] for field, columns in table.fields.items() if field.startswith(EXTRA)
    }
    return replace(
        rows.with_warnings(*_about_labels(labels, [*observed, *actions], len(rows))),
        extras={key: Values(table.arrays[EXTRA + key], labels.get(name, ())) for key, name in names.items()},
        observed_extras={key: observed[name] for key, name in names.items() if name in observed},
        sources={**rows.sources, **{key.strip("()"): names[key] for key in (SUCCESS, TASK) if key in names}},
    )


def _about_labels(labels: Mapping[str, tuple[str, ...]], names: list[str], rows: int) -> Iterator[str]:
    for name, words in ((name, labels[name]) for name in names if name in labels):
        for label in words:
            if says(NO_VALUE, label) and label.lower() not in ("none", "bad"):
                yield (
                    f"In the column {name}, {label!r} is read as a label like the others. If it marks a dropout, empty "
                    "those cells and set dataset.missing=hold or dataset.missing=cut."
                )
        if len(words) > max(20, rows / 4):
            yield (
                f"The column {name} holds {len(words):,} different texts, such as {words[0]!r}, so a policy can learn "
                "little about each. If they are numbers, save them as such. If they are ids or notes, leave the "
                "column out."
            )


def with_clocks(rows: Rows, periods: list, reading: times.Times) -> Rows:
    """Appends each clock to the observation. A stored next observation is one usual step later."""
    written = reading.written
    step = float(np.nanmedian(np.diff(written))) if len(written) > 1 else 0.0
    written = np.where(np.isnan(written), np.roll(written, 1) + step, written)  # a final observation may have no time
    rise = np.diff(written, append=np.inf)
    later = written + np.where((rise > 0) & (rise < 1.5 * step), rise, step)
    clocks = dict(
        enumerate((Clock(period, reading.source) for period in dict.fromkeys(periods)), rows.observations.shape[-1])
    )

    def extended(side: Mapping[str, np.ndarray], seconds: np.ndarray) -> Mapping[str, np.ndarray]:
        if "observation" not in side:
            return side
        shares = [times.share_of(clock.period, seconds)[:, None] for clock in clocks.values()]
        return {**side, "observation": np.hstack([side["observation"], *shares], dtype=np.float32)}

    return replace(rows, current=extended(rows.current, written), next=extended(rows.next, later)).with_declared(
        observation_parts={**rows.declared.observation_parts, **clocks},
        observation_keys={**rows.declared.observation_keys, **{f"time of {period}": 1 for period in periods}},
    )
