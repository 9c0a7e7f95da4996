"""Success labels that come from outside the data: a table with a row for each episode, or the user's word for all."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from fql_trainer.data.episodes.find import Episodes
from fql_trainer.data.expressions import Values
from fql_trainer.data.extras import EPISODE, SUCCESS, SUCCESS_NAMES
from fql_trainer.data.faults import naming
from fql_trainer.data.formats.table import openers
from fql_trainer.data.names import assign
from fql_trainer.data.rewards import OUTCOMES
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import ALL_SUCCEEDED, DatasetSettings, is_a_label_file
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import plain
from fql_trainer.support.plurals import amount


def with_given_labels(rows: Rows, episodes: Episodes, settings: DatasetSettings) -> Rows:
    """With a label for each episode, as if the data had held them."""
    if settings.success == ALL_SUCCEEDED:
        succeeded = [True] * len(episodes.starts)
    elif is_a_label_file(settings.success):
        ids, file = _episode_ids(rows, episodes), Path(str(settings.success))
        with naming(file):
            labels = _read(file, settings)
            ids = _as_in_the_table(ids, labels)
            if missing := [each for each in dict.fromkeys(ids) if each not in labels]:
                raise UserError(
                    f"It has no label for {amount(len(missing), 'episode')}: {', '.join(missing[:10])}. Give every "
                    f"episode a row. The data's run from {ids[0]} to {ids[-1]}."
                )
            if EPISODE not in rows.extras and len(labels) > len(ids):
                raise UserError(
                    f"It labels {len(labels):,} episodes, and the data has {len(ids):,}. Those have no ids, so they "
                    "are counted from 0. Give each exactly one row."
                )
        succeeded, rows = [labels[each] for each in ids], replace(rows, files=[*rows.files, file])
    else:
        return rows
    flags = np.repeat(succeeded, np.diff(episodes.starts, append=len(rows)))[:, None].astype(np.float32)
    extras = {name: values for name, values in rows.extras.items() if name != EPISODE} | {SUCCESS: Values(flags)}
    return replace(rows, extras=extras, sources={**rows.sources, "success": f"dataset.success={settings.success}"})


def _episode_ids(rows: Rows, episodes: Episodes) -> list[str]:
    """The pieces of an episode that has a hole share one."""
    if EPISODE not in rows.extras:
        return [str(number) for number in np.cumsum(~episodes.holes[episodes.starts - 1] | (episodes.starts == 0)) - 1]
    numbers, labels = rows.extras[EPISODE]
    ids = [_spelled(labels[int(value)] if labels else value) for value in numbers[episodes.starts, 0].tolist()]
    if len(set(ids)) < (~episodes.holes[episodes.starts - 1] | (episodes.starts == 0)).sum():
        raise UserError(
            f"Several episodes have the id {max(ids, key=ids.count)}, so a table of labels cannot tell them apart. "
            "Give each an id of its own."
        )
    return ids


def _as_in_the_table(ids: list[str], labels: dict[str, bool]) -> list[str]:
    """An episode that is a group or a file, such as data/demo_7, may be listed as demo_7 or as 7."""
    stems = [PurePosixPath(each).stem for each in ids]
    numbers = [_spelled(found[0]) if (found := re.search(r"\d+$", stem)) else stem for stem in stems]
    spellings = (each for each in (ids, stems, numbers) if len(set(each)) == len(set(ids)))
    return max(spellings, key=lambda each: len(labels.keys() & each))


def _read(file: Path, settings: DatasetSettings) -> dict[str, bool]:
    if not file.is_file():
        raise UserError("It does not exist. dataset.success names a column, or a table of episode and success.")
    labels: dict[str, bool] = {}
    with openers(file, [file], settings.without_columns().model_copy(update={"sheet": None}))[0]() as sheet:
        episode = assign(sheet.names).get("episodes")
        success = next((name for name in sheet.names if plain(name) in SUCCESS_NAMES), None)
        if episode is None or success is None:
            raise UserError(f"It needs the columns episode and success, and has {', '.join(sheet.names[:20])}.")
        for cells, numbers in sheet.batches:
            columns = (map(_spelled, cells[name].to_pylist()) for name in (episode, success))
            for number, name, word in zip(numbers, *columns, strict=True):
                if not name and not word:
                    continue
                if not name or word.lower() not in OUTCOMES:
                    raise UserError(
                        f"In {sheet.row_name(number)}, episode {name!r} has the label {word!r}. Give each row an "
                        "episode, and true or false, yes or no, or 1 or 0."
                    )
                if labels.setdefault(name, label := OUTCOMES[word.lower()] == "1") != label:
                    raise UserError(f"It calls episode {name} both a success and a failure. Remove one of its rows.")
    return labels


def _spelled(cell: object) -> str:
    """
    >>> [_spelled(cell) for cell in (7, 7.0, " 007 ", True, "take 2", None)]
    ['7', '7', '7', 'True', 'take 2', '']
    """
    text = "" if cell is None else str(cell).strip()
    whole = re.fullmatch(r"0*(\d+)([.,]0{1,2})?", text)
    return whole[1] if whole else text
