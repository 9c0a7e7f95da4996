"""One reader for each layout, chosen by content. Each is a module with `claims(path)` and `read(path, settings)`."""

from dataclasses import replace
from pathlib import Path

from fql_trainer.data.formats import arrays, folder, imitation, lerobot, minari, table, zarr
from fql_trainer.data.formats.faults import naming
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.data.store import cache_folder
from fql_trainer.support.errors import UserError, did_you_mean
from fql_trainer.support.limits import free_host_memory

READERS = (minari, lerobot, imitation, zarr, arrays, folder, table)

#: Files that no reader takes, by their first bytes.
REFUSED = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "It is a pickle, which is never loaded because that could "
    "run code. If you trust it, load it yourself, and pass it as fql_trainer.train(…, data=) or save it with np.savez.",
    (b"\x93NUMPY",): "It is a single array. Save observations, actions, rewards and terminals together with np.savez.",
    (b"version https://git-lfs",): "It is a Git LFS pointer, and not the data. Run `git lfs pull`.",
}


def read(path: Path, settings: DatasetSettings) -> Rows:
    if not path.exists():
        neighbours = [other.name for other in path.parent.glob("*")]
        raise UserError(f"{path} does not exist.{did_you_mean(path.name, neighbours)} Check dataset.path.")
    with naming(path):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(32)
            for magic, message in REFUSED.items():
                if start.startswith(magic):
                    raise UserError(message)
        if ".tfrecord" in path.name or any(next(path.glob(f"{'*/' * depth}*.tfrecord*"), None) for depth in range(3)):
            raise UserError(
                "It is an RLDS dataset in TFRecord files, which are not read. Load it with tensorflow_datasets, and "
                "save each episode with np.savez into one folder, or name its LeRobot version."
            )
        for reader in READERS:
            if reader.claims(path):
                rows = reader.read(path, settings if reader is table else mapped_if_large(path, settings))
                return replace(rows, files=rows.files or _files_under(path))
        held = ", ".join(sorted(other.name for other in path.glob("*"))[:10]) or "nothing"
        raise UserError(
            f"It is not a Minari dataset's folder, nor LeRobot's, and has no tables or arrays in it; it holds "
            f"{held}. Name one file, or a folder of CSV, Parquet, JSON-lines, .xlsx, .npz or HDF5 files."
        )


def _files_under(path: Path) -> list[Path]:
    """Without hidden folders, in which git and Hugging Face keep their own records."""
    if not path.is_dir():
        return [path]
    visible = (
        file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parent.parts)
    )
    return sorted(file for file in visible if file.is_file())


def mapped_if_large(path: Path, settings: DatasetSettings) -> DatasetSettings:
    """The size on disk decides, so that a small file which expands without end is still refused."""
    files = (file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    if settings.cache or sum(file.stat().st_size for file in files) < free_host_memory() / 2:
        return settings
    return settings.model_copy(update={"cache": str(cache_folder(None))})
