"""What a LeRobot dataset's `meta` folder says: which episodes count, and the names of tasks and joints."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fql_trainer.data.expressions import Values
from fql_trainer.data.extras import TASK
from fql_trainer.data.rows import Rows
from fql_trainer.specs import Joints
from fql_trainer.support.errors import UserError
from fql_trainer.support.plurals import amount

#: The length of each episode, by its number. It is None where the list does not say.
Listed = dict[int, int | None]


def listed_episodes(root: Path) -> Listed | None:
    """People remove an episode by striking it from this list, and leave its files. It is None if there is no list."""
    entries: list[dict[str, Any]] = []
    if (file := root / "meta/episodes.jsonl").is_file():
        entries = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
    elif files := sorted(root.glob("meta/episodes/**/*.parquet")):
        import pyarrow.dataset  # late: it takes half a second

        table = pyarrow.dataset.dataset(files)
        entries = table.to_table(
            [name for name in ("episode_index", "length") if name in table.schema.names]
        ).to_pylist()
    return {int(entry["episode_index"]): entry.get("length") for entry in entries} or None


def is_struck(file: Path, listed: Listed | None) -> bool:
    """Version 2.1 has a file for each episode. One that is not listed is never opened, since it may be damaged."""
    found = re.fullmatch(r"episode_(\d+)", file.stem)
    return bool(listed and found and int(found[1]) not in listed)


def compared_with_the_description(
    rows: Rows, info: Mapping[str, Any], listed: Listed | None, held: Mapping[int, int], struck_files: int
) -> Rows:
    """`held` has the number of rows of each episode in the files that were opened."""
    if struck := struck_files + len(held.keys() - (listed or {}).keys()):
        note = f"The list of episodes in the meta folder lacks {amount(struck, 'episode')}, now left out."
        rows = replace(rows.with_notes(note), corrected=True)
    elif len(rows) != info.get("total_frames", len(rows)):
        return rows.with_warnings(
            f"meta/info.json counts {info['total_frames']:,} frames, but the files hold {len(rows):,}. "
            "If the copy was cut off, download it again."
        )
    lengths = (listed or {}).items()
    if wrong := [number for number, length in lengths if held.get(number, 0) != (length or held.get(number))]:
        return rows.with_warnings(
            f"The meta folder lists {amount(len(wrong), 'episode')} that the files hold with another length, or not at "
            f"all. The first is episode {wrong[0]}. If the copy was cut off, download it again."
        )
    return rows


def with_task_names(rows: Rows, root: Path) -> Rows:
    """The tables hold each row's `task_index`. Without a list of the tasks, those numbers are their names."""
    entries: list[dict[str, Any]] = []
    if (file := root / "meta/tasks.jsonl").is_file():
        entries = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
    elif (file := root / "meta/tasks.parquet").is_file():
        import pandas as pd

        tasks = pd.read_parquet(file)  # the text is its index, or else a column
        entries = (tasks if "task" in tasks else tasks.rename_axis("task").reset_index()).to_dict("records")
    texts = {str(entry["task_index"]): str(entry["task"]).strip() for entry in entries}
    numbers, indices = rows.extras[TASK]
    if texts and len(indices) > 1 and (unknown := [index for index in indices if index not in texts]):
        raise UserError(f"meta/{file.name} does not list the task_index {unknown[0]}. Download or copy it again.")
    return replace(
        rows, extras={**rows.extras, TASK: Values(numbers, tuple(texts.get(index) or index for index in indices))}
    )


def with_joints(rows: Rows, info: Mapping[str, Any], states: Sequence[str]) -> Rows:
    """With the names of the numbers that were read."""

    def names(field: str, width: int) -> tuple[str, ...]:
        features = [info["features"].get(column, {}) for column in rows.sources[field].split(", ")]
        found = tuple(name for feature in features for name in _names(feature))
        return found if any(found) and len(found) == width else ()

    observed = names("observations", rows.observations.shape[-1]) if states else ()
    joints = Joints(observed, names("actions", rows.actions.shape[-1]))
    for kind, numbers in vars(joints).items():
        if listed := ", ".join(name or "unnamed" for name in numbers[:40]):
            rows = rows.with_notes(f"The numbers of an {kind} are {listed}.")
    return rows.with_declared(joints=joints)


def _names(feature: Mapping[str, Any]) -> list[str]:
    """
    >>> _names({"shape": [2], "names": {"motors": ["pan", "lift"]}}), _names({"shape": [2], "names": ["state"]})
    (['pan', 'lift'], ['', ''])
    """
    width, names = (feature.get("shape") or [1])[0], feature.get("names") or []
    if isinstance(names, dict):
        groups = list(names.values())
        in_groups = all(isinstance(group, list) for group in groups)
        names = [name for group in groups for name in group] if in_groups else sorted(names, key=names.__getitem__)
    return [str(name) for name in names] if len(names) == width else [""] * width
