"""Formats that are known and are not read, each with a way to convert it."""

from collections.abc import Sequence
from pathlib import Path

from fql_trainer.support.errors import UserError

BAG = (
    "which is not read. Write each topic to a CSV file of its own, as the rosbags library or PlotJuggler can, and name "
    "their folder. dataset.period then joins them by time."
)
LANCE = (
    "It is in Lance storage, which is not read. For a LeRobot dataset, use its version with Parquet files and videos. "
    "Otherwise convert it with pyarrow.parquet.write_table(lance.dataset(PATH).to_table(), 'log.parquet')."
)
#: By a file's first bytes.
REFUSED = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "It is a pickle, which is never loaded because that could "
    "run code. If you trust it, load it yourself, and pass it as fql_trainer.train(…, data=) or save it with np.savez.",
    (b"\x93NUMPY",): "It is a single array. Save observations, actions, rewards and terminals together with np.savez.",
    (b"version https://git-lfs",): "It is a Git LFS pointer, and not the data. Run `git lfs pull`.",
    (b"\x89MCAP",): f"It is an MCAP file, such as a ROS 2 bag, {BAG}",
    (b"#ROSBAG",): f"It is a ROS 1 bag, {BAG}",
    (b"SQLite format 3",): "It is an SQLite database, which is not read. Save a table of it with "
    "pandas.read_sql('SELECT * FROM NAME', sqlite3.connect(FILE)).to_parquet('log.parquet'). If it is a ROS 2 bag, "
    "write each topic to a CSV file with the rosbags library, and name their folder.",
    (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT"): "It is a MATLAB file, which is not read. In MATLAB, save a table with "
    "writetable(T, 'log.csv') or parquetwrite('log.parquet', T). In Python, load it with scipy.io.loadmat, or with "
    "mat73 for version 7.3, and save its arrays with np.savez, with a row for each step.",
    (b"TDSm",): "It is a LabVIEW TDMS file, which is not read. Save it as a table with npTDMS's as_dataframe.",
    (b"MDF     ", b"UnFinMF "): "It is an ASAM MDF file, which is not read. Export it as Parquet with asammdf.",
}
#: A folder that holds no data that can be read is judged by its files with these endings.
SUFFIXES = {".mcap", ".bag", ".db3", ".db", ".sqlite", ".sqlite3", ".mat", ".tdms", ".mf4", ".mdf", ".pkl", ".lance"}


def refuse_known_formats(file: Path) -> None:
    if file.suffix == ".lance":
        raise UserError(LANCE)
    if ".tfrecord" in file.name:
        raise UserError(
            "It is an RLDS dataset in TFRecord files, which are not read. Load it with tensorflow_datasets, and save "
            "each episode with np.savez into one folder, or name its LeRobot version."
        )
    with file.open("rb") as content:
        start = content.read(32)
    for magic, message in REFUSED.items():
        if start.startswith(magic):
            raise UserError(message)


def of_known_formats(files: Sequence[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in SUFFIXES or ".tfrecord" in file.name]
