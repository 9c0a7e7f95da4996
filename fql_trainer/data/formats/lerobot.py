"""A LeRobot dataset's folder, in version 2.1 or 3.0: tables of steps, with cameras in videos or inside the tables."""

import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fql_trainer.data.cameras import load_cameras
from fql_trainer.data.column import Column, joined
from fql_trainer.data.faults import naming
from fql_trainer.data.formats.lerobot_meta import (
    Listed,
    compared_with_the_description,
    is_struck,
    listed_episodes,
    with_joints,
    with_task_names,
)
from fql_trainer.data.formats.pictures import picture_column, video_column
from fql_trainer.data.formats.refused import LANCE
from fql_trainer.data.formats.table import about_files, openers
from fql_trainer.data.intake import with_cameras
from fql_trainer.data.names import matching
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import natural

#: A video's frame belongs to a row if their times differ by less than this share of the time between frames.
TOLERANCE = 0.25


def claims(path: Path) -> bool:
    return (path / "meta/info.json").is_file()


def read(path: Path, settings: DatasetSettings) -> Rows:
    info = json.loads((path / "meta/info.json").read_bytes())
    if (
        info.get("storage_format") == "lance"
        or next(path.glob("*.lance"), None)
        or next(path.glob("data/*.lance"), None)
    ):
        raise UserError(LANCE)
    if settings.period or settings.columns.tag:
        raise UserError("A LeRobot dataset has a row for each step already. Leave out dataset.period and its keys.")
    kinds = {name: kind["dtype"] for name, kind in info["features"].items()}
    cameras = [name for name, kind in kinds.items() if kind in ("image", "video")]
    depths = [name for name in cameras if _is_depth(info["features"][name])]
    chosen, unseen = _chosen(path, kinds, cameras, settings)
    left_out = [name for name in depths if name in chosen and not _named_in_full(name, settings)]
    if not (chosen := [name for name in chosen if name not in left_out]):
        cause = f", since {', '.join(left_out)} holds depth" if left_out else ""
        raise UserError(
            f"It has no observation.* column that can be read{cause}. Name some with dataset.columns.observation."
        )
    listed = listed_episodes(path)
    every = _tables(path / "data")
    if not (files := [file for file in every if not is_struck(file, listed)]):
        raise UserError("It has none of the episodes that its meta folder lists. Download or copy it again.")
    states = [name for name in chosen if name not in cameras]
    table_settings = settings.with_columns(observation=states or ["index"])  # a table needs some column
    rows = _steps(path, files, listed, table_settings)
    held = _read(files, ["episode_index"])["episode_index"].value_counts().to_dict() if listed else {}
    rows = compared_with_the_description(rows, info, listed, held, struck_files=len(every) - len(files))
    rows = replace(with_joints(rows, info, states), corrected=rows.corrected or bool(left_out))
    if unseen:
        rows = rows.with_warnings(f"The policy does not see {', '.join(unseen)}: the folder has no videos.")
    rows = rows.with_warnings(*_about_depth(left_out, [name for name in depths if name in chosen]))
    if seen := [name for name in chosen if name in cameras]:
        return _with_its_cameras(_with_states_named(rows, states), path, files, info, seen, listed, settings)
    return rows


def _steps(path: Path, files: list[Path], listed: Listed | None, settings: DatasetSettings) -> Rows:
    import pyarrow.parquet as pq  # late: Arrow and pandas take a second to import

    from fql_trainer.data.tables.gather import gather
    from fql_trainer.data.tables.steps import rows_of

    with naming(files[0].relative_to(path).as_posix()):
        numbers_tasks = "task_index" in pq.read_schema(files[0]).names
    if numbers_tasks := numbers_tasks and settings.columns.task in (None, ["task"], ["task_index"]):
        settings = settings.with_columns(task=["task_index"])
    only = None if listed is None else ("episode_index", list(listed))
    rows = rows_of(gather(openers(path, files, settings, only), settings), lists_episodes=True)
    return (with_task_names(rows, path) if numbers_tasks else rows).with_notes(about_files(path, files))


def _is_depth(feature: dict[str, Any]) -> bool:
    about = (feature.get("info") or {}) | (feature.get("video_info") or {})
    return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


def _named_in_full(name: str, settings: DatasetSettings) -> bool:
    return bool({name, name.removeprefix("observation.")} & set(settings.columns.observation or ()))


def _about_depth(left_out: Sequence[str], seen: Sequence[str]) -> Iterator[str]:
    if left_out:
        yield f"The policy does not see {', '.join(left_out)}: it holds depth, and only pictures are read as cameras."
    if seen:
        yield (
            f"{', '.join(seen)} holds depth, but is read as a grey picture with the top 8 bits of the video's levels. "
            "The policy takes such pictures, and not distances."
        )


def _chosen(
    path: Path, kinds: dict[str, str], cameras: list[str], settings: DatasetSettings
) -> tuple[list[str], list[str]]:
    """The names or patterns to observe, and the cameras that are left out although the user has not chosen."""
    if (patterns := settings.columns.observation) is not None:
        # A policy knows them by their short names.
        short = {name.removeprefix("observation."): name for name in kinds if name.startswith("observation.")}
        patterns = [pattern if pattern in kinds else short.get(pattern, pattern) for pattern in patterns]
        if not matching("observation", patterns, cameras, strict=False):
            return patterns, []
        return matching("observation", patterns, list(kinds)), []
    observed = sorted((name for name in kinds if name.startswith("observation.")), key=natural)
    absent = [] if (path / "videos").exists() else [name for name in cameras if kinds[name] == "video"]
    return [name for name in observed if name not in absent], absent


def _tables(folder: Path) -> list[Path]:
    if not (files := sorted(folder.glob("**/*.parquet"), key=lambda file: natural(str(file)))):
        raise UserError(f"It has no Parquet files under {folder.name}/. Download or copy it again.")
    return files


def _with_states_named(rows: Rows, states: Sequence[str]) -> Rows:
    """Beside a camera, even a single column needs its name."""
    if not states:
        current, sources = (
            {**rows.current, "observation": rows.observations[:, :0]},
            {**rows.sources, "observations": ""},
        )
        return replace(rows, current=current, sources=sources).with_declared(
            observation_keys={}, observation_prefix="observation."
        )
    return rows.with_declared(
        observation_keys=rows.declared.observation_keys or {states[0]: rows.observations.shape[-1]}
    )


def _with_its_cameras(
    rows: Rows,
    path: Path,
    files: list[Path],
    info: dict[str, Any],
    names: list[str],
    listed: Listed | None,
    settings: DatasetSettings,
) -> Rows:
    steps = _read(files, ["episode_index", "timestamp"])
    steps = steps if listed is None else steps[steps["episode_index"].isin(listed)]
    episodes, times = steps["episode_index"].to_numpy(), steps["timestamp"].to_numpy(float)
    if (np.lexsort((times, episodes)) != np.arange(len(times))).any():
        raise UserError("Its rows are not in the order of their episodes and times. Save it again with lerobot.")
    sources = {
        name.removeprefix(rows.declared.observation_prefix): _videos(path, info, name, episodes, times)
        if info["features"][name]["dtype"] == "video"
        else _pictures(path, files, name, listed)
        for name in names
    }
    cameras, (numbers,) = load_cameras([sources], settings)
    return replace(
        with_cameras(rows, cameras, [numbers if rows.file_order is None else numbers[rows.file_order]]),
        sources={**rows.sources, "observations": ", ".join(filter(None, [rows.sources["observations"], *names]))},
        unread=[name for name in rows.unread if name.removesuffix(".bytes").removesuffix(".path") not in names],
    )


def _read(files: Sequence[Path], columns: list[str]) -> Any:
    import pandas as pd

    return pd.concat([pd.read_parquet(file, columns=columns) for file in files])


def _pictures(root: Path, files: Sequence[Path], name: str, listed: Listed | None) -> Column:
    import pyarrow.parquet as pq

    @functools.cache
    def wanted(file: Path) -> list[bool]:
        return [listed is None or number in listed for number in _read([file], ["episode_index"])["episode_index"]]

    def cells(file: Path) -> Iterator[Any]:
        with pq.ParquetFile(file) as table:
            for batch in table.iter_batches(64, columns=[name]):
                yield from batch.column(name).to_pylist()

    def contents(file: Path) -> Iterator[bytes]:
        return ((cell or {}).get("bytes") or b"" for cell in itertools.compress(cells(file), wanted(file)))

    counts = {file: sum(wanted(file)) for file in files}
    return joined(
        name,
        [
            picture_column(f"{name} in {file.relative_to(root)}", count, functools.partial(contents, file))
            for file, count in counts.items()
            if count
        ],
    )


def _videos(root: Path, info: dict[str, Any], name: str, episodes: np.ndarray, times: np.ndarray) -> Column:
    """Version 2.1 has a file for each episode. Version 3.0 lists the file and the time at which each begins."""
    numbers, starts = np.unique(episodes, return_index=True)
    places = {
        number: {"episode_index": number, "episode_chunk": number // info.get("chunks_size", 1000), "from_timestamp": 0}
        for number in numbers.tolist()
    }
    if "{file_index" in info["video_path"]:
        listed = {f"videos/{name}/{key}": key for key in ("chunk_index", "file_index", "from_timestamp")}
        table = _read(_tables(root / "meta/episodes"), ["episode_index", *listed]).rename(columns=listed)
        places = table.set_index("episode_index").to_dict("index")
    columns = []
    for number, moments in zip(numbers.tolist(), np.split(times, starts[1:]), strict=True):
        if number not in places:
            raise UserError(f"meta/episodes does not list episode {number}. Download or copy it again.")
        file = root / _filled(info["video_path"], places[number] | {"video_key": name})
        moments = moments + places[number]["from_timestamp"]
        columns.append(video_column(f"{name} in episode {number}", file, moments, TOLERANCE / info["fps"]))
    return joined(name, columns)


def _filled(template: str, values: dict[str, Any]) -> Path:
    """`str.format` would let the file's template read the attributes of Python's objects.

    >>> _filled("videos/{video_key}/file-{file_index:03d}.mp4", {"video_key": "top", "file_index": 7}).as_posix()
    'videos/top/file-007.mp4'
    """
    path = Path(re.sub(r"{(\w+)(?::(\d\dd))?}", lambda field: format(values[field[1]], field[2] or ""), template))
    if path.is_absolute() or ".." in path.parts:
        raise UserError(f"meta/info.json puts a video outside the dataset's folder, at {path}. Correct its video_path.")
    return path
