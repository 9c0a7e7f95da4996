"""Which datasets a path stands for. It may name a file, a folder, a folder of datasets, or be a glob."""

import glob
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fql_trainer.data.faults import naming
from fql_trainer.data.formats import folder, imitation, lerobot, minari, refused, zarr
from fql_trainer.support.errors import UserError, did_you_mean
from fql_trainer.support.keys import natural

#: In a folder, these tell the tables and the arrays from whatever else lies there.
TABLES = {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".arrow", ".feather"}
ARRAYS = {".npz", ".h5", ".hdf5", ".hdf"}
#: Where there is no other data, these count as tables, and the first set before the second.
OTHER_TABLES = {".xlsx", ".xlsm", ".xls", ".ods"}, {".json", ".txt", ".dat"}
#: Systems keep their own records under such names. ROS's exports spell out the slash that a topic begins with.
HIDDEN = re.compile(r"\.|~\$|_(?!slash_)")
#: The formats of which a dataset is a whole folder.
FOLDER_FORMATS = (minari, lerobot, imitation, zarr)


class Source(NamedTuple):
    """One dataset: a file, a folder in one of the `FOLDER_FORMATS`, or some of the files under a folder."""

    path: Path
    files: Sequence[Path] = ()
    are_arrays: bool = False


def sources_at(path: Path, is_a_log: Callable[[Source], bool]) -> list[Source]:
    """The tables in a folder are one dataset, and so are its files of arrays that have the same layout.

    A workbook or a file of arrays that has the name of a logged table is a copy of it.
    """
    if path.is_file() or _is_a_dataset(path):
        return [Source(path)]
    root, entries = _entries(path)
    found = list(_walk(entries))
    if known := [file for file in refused.of_known_formats(found) if ".tfrecord" in file.name]:
        return [Source(known[0])]
    files = [file for file in found if file.is_file()]
    tables, whole = _ending_in(TABLES, files), [entry for entry in found if _is_a_dataset(entry)]
    by_stem = {file.with_suffix(""): Source(root, [file]) for file in tables}

    def is_a_copy(file: Path) -> bool:
        return file.with_suffix("") in by_stem and is_a_log(by_stem[file.with_suffix("")])

    arrays = [file for file in _ending_in(ARRAYS, files) if not is_a_copy(file)]
    if tables or arrays or whole:
        books = [file for file in _ending_in(OTHER_TABLES[0], files) if not is_a_copy(file)]
        books = [file for file in books if is_a_log(Source(root, [file]))]
        tables = sorted([*tables, *books], key=lambda file: natural(str(file)))
    else:
        if known := refused.of_known_formats(found):
            return [Source(known[0])]
        matched = [entry for entry in entries if entry.is_file() and not path.exists()]
        tables = next(filter(None, (_ending_in(suffixes, files) for suffixes in OTHER_TABLES)), matched)
    with naming(path):
        sources = [*map(Source, whole), *(Source(root, alike, True) for alike in folder.by_layout(root, arrays))]
    if not (sources := sources + ([Source(root, tables)] if tables else [])):
        held = ", ".join(entry.name for entry in entries[:10]) or "nothing"
        raise UserError(
            f"{path}: It is not a Minari dataset's folder, nor LeRobot's, and has no tables or arrays in it; it holds "
            f"{held}. Name one file, or a folder of CSV, Parquet, JSON-lines, .xlsx, .npz or HDF5 files."
        )
    return sorted(sources, key=lambda source: natural(str([*source.files, source.path][0])))


def datasets_in(path: Path) -> list[Path]:
    """The files and folders that a folder or a glob has at its top, as far as they may hold data."""
    if path.is_file() or _is_a_dataset(path):
        return [path]
    suffixes = TABLES | ARRAYS | OTHER_TABLES[0]
    return [
        entry
        for entry in _entries(path)[1]
        if any(_is_a_dataset(inner) or _ending_in(suffixes, [inner]) for inner in _walk([entry]))
    ]


def _entries(path: Path) -> tuple[Path, list[Path]]:
    """The folder that all of them lie under, and the entries of that folder or the matches of that glob."""
    if path.is_dir():
        return path, _visible(path.iterdir())
    root = next(parent for parent in path.parents if parent.is_dir())
    pattern = path.relative_to(root).as_posix()
    if not re.search(r"[*?\[]", pattern):
        neighbours = [other.name for other in path.parent.glob("*")]
        raise UserError(f"{path} does not exist.{did_you_mean(path.name, neighbours)} Check dataset.path.")
    matches = _visible(root / match for match in glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
    if not matches:
        held = ", ".join(entry.name for entry in _visible(root.iterdir())[:10]) or "nothing"
        raise UserError(f"{path} matches nothing; {root} holds {held}. Check dataset.path.")
    folders = {match for match in matches if match.is_dir()}
    return root, [match for match in matches if folders.isdisjoint(match.parents)]


def _visible(entries: Iterable[Path]) -> list[Path]:
    shown = (entry for entry in entries if not HIDDEN.match(entry.name))
    return sorted(shown, key=lambda entry: natural(str(entry)))


def _walk(entries: Sequence[Path], follows_links: bool = True) -> Iterator[Path]:
    """Every file and every whole dataset. A link to any other folder counts only at the top, so it forms no circle."""
    for entry in entries:
        if not entry.is_dir() or _is_a_dataset(entry):
            yield entry
        elif follows_links or not entry.is_symlink():
            yield from _walk(_visible(entry.iterdir()), follows_links=False)


def _is_a_dataset(path: Path) -> bool:
    if path.is_dir():
        return path.suffix == ".lance" or any(reader.claims(path) for reader in FOLDER_FORMATS)
    return path.name.endswith(".zarr.zip")


def _ending_in(suffixes: set[str], files: Sequence[Path]) -> list[Path]:
    return [file for file in files if suffixes & {suffix.lower() for suffix in file.suffixes}]
