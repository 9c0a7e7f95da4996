"""How long data takes from its file to the replay buffer, and how much memory that needs."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from scripts.benchmarks.workload import ACTION, OBSERVATION, ROWS, job_for, replay_for

MB = 1e6
REPEATS = 3
TAGS, MINUTES_IN_A_YEAR = 200, 525_600


def _arrays(rows: int, dtype: type = np.float32) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        "observations": rng.standard_normal((rows, OBSERVATION), np.float32).astype(dtype),
        "actions": np.tanh(rng.standard_normal((rows, ACTION), np.float32)).astype(dtype),
        "rewards": rng.standard_normal(rows, np.float32).astype(dtype),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % 1000 == 999,
    }


def _npz(path: Path, rows: int) -> None:
    content: dict[str, Any] = _arrays(rows, np.float64)
    with path.open("wb") as file:
        np.savez(file, **content)


def _hdf5(path: Path, rows: int) -> None:
    with h5py.File(path, "w") as file:
        file.update(_arrays(rows))


def _csv(path: Path, rows: int) -> None:
    arrays = _arrays(rows)
    columns = dict(zip(["episode", "step"], np.divmod(np.arange(rows), 1000), strict=True))
    for name in ("observations", "actions"):
        columns |= {f"{name}_{i}": values for i, values in enumerate(arrays.pop(name).T)}
    pyarrow.csv.write_csv(pa.table(columns | arrays), path)


def _long_parquet(path: Path, minutes: int) -> None:
    """A row for each reading of 200 tags. Each tag has its own second within the minute."""
    rng, tags = np.random.default_rng(0), pa.array([f"plant/unit_{number:03d}/value" for number in range(TAGS)])
    schema = pa.schema({"time": pa.timestamp("ms"), "tag": pa.string(), "value": pa.float64()})
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for first in range(0, minutes, 5_000):
            minute, tag = np.divmod(np.arange(first * TAGS, min(minutes, first + 5_000) * TAGS), TAGS)
            times = (1_704_067_200 + 60 * minute + tag // 4) * 1_000
            writer.write_table(pa.table([times, tags.take(tag), rng.normal(size=len(tag)).round(2)], schema=schema))


def _load(path: Path, *keys: str) -> tuple[float, float]:
    job = job_for([f"dataset.path={path}", "device=cpu", *keys])
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    replay_for(job)
    return time.perf_counter() - began, _peak() - before


def _peak() -> int:
    """Not `ru_maxrss`, which a new process inherits from its parent."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return 1024 * int(line.split()[1])


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def run(folder: Path) -> None:
    print(f"The sizes take {REPEATS} turns, each in a new process. Memory is the peak above that after the imports.\n")
    print("| File | Rows | Median, s | Times the smaller | As float32, MB | Peak memory, MB | Times the size |")
    print("|---|---|---|---|---|---|---|")
    files = {rows: folder / f"data{rows}" for rows in (ROWS, 10 * ROWS)}
    for name, write in {"HDF5, float32": _hdf5, "npz, float64": _npz, "CSV": _csv}.items():
        for rows, path in files.items():
            _apart(write, path, rows)
        os.sync()  # or the first loads would share the machine with the writing
        turns = [{rows: _apart(_load, path) for rows, path in files.items()} for _ in range(REPEATS)]
        seconds = {rows: statistics.median(turn[rows][0] for turn in turns) for rows in files}
        for rows in files:
            size, peak = 4 * rows * (OBSERVATION + ACTION + 1), max(turn[rows][1] for turn in turns)
            speed = f"{seconds[rows]:.1f} | {seconds[rows] / seconds[ROWS]:.1f}"
            memory = f"{size / MB:,.0f} | {peak / MB:,.0f} | {peak / size:.2f}"
            print(f"| {name} | {rows:,} | {speed} | {memory} |", flush=True)


def _assemble(path: Path) -> tuple[float, float, int]:
    observed = ",".join(f"plant/unit_{number:03d}/value" for number in range(0, 180, 20))
    keys = ["dataset.columns.tag=tag", "dataset.columns.value=value", "dataset.period=1min", "algo=bc"]
    keys += [f"dataset.columns.observation=[{observed}]", "dataset.columns.action=plant/unit_199/value"]
    return *_load(path, *keys), _peak()


def assembly(folder: Path) -> None:
    print(f"10 of {TAGS} tags are put on a grid. The sizes take {REPEATS} turns, each in a new process.\n")
    print("| Readings | Median, s | Peak memory above that after the imports, MB | Peak of the whole process, MB |")
    print("|---|---|---|---|")
    files = {minutes: folder / f"long{minutes}.parquet" for minutes in (MINUTES_IN_A_YEAR // 10, MINUTES_IN_A_YEAR)}
    for minutes, path in files.items():
        _apart(_long_parquet, path, minutes)
    os.sync()
    turns = [{minutes: _apart(_assemble, path) for minutes, path in files.items()} for _ in range(REPEATS)]
    for minutes in files:
        seconds, added, whole = zip(*(turn[minutes] for turn in turns), strict=True)
        memory = f"{max(added) / MB:,.0f} | {max(whole) / MB:,.0f}"
        print(f"| {minutes * TAGS:,} | {statistics.median(seconds):.1f} | {memory} |")
