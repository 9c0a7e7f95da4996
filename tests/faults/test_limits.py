"""What cannot fit is refused before anything is trained."""

import gzip
import json
import lzma
import math
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from fql_trainer.cli.main import main
from tests.faults.simulators import BASE
from tests.helpers import PENDULUM, metrics


@pytest.mark.parametrize("sweep", [[], ["-m"], ["-m", "hydra/launcher=slurm"]], ids=["run", "sweep", "cluster"])
@pytest.mark.parametrize(
    "settings",
    [
        ["model.hidden=[1000000,1000000]"],
        ["model.hidden=[1e18,1e18]"],
        ["model.critic.count=1e12"],
        ["trainer.batch_size=1e11"],
        ["algo.td_steps=1e10"],
        ["algo.flow_steps=1e6"],
        ["trainer.online_steps=1e13"],
        ["eval.episodes=1e10"],
        ["eval.candidates=1e10"],
        ["model.hidden=[1000000]", "eval.episodes=1e5", "eval.candidates=1e5"],
    ],
    ids=" ".join,
)
def test_an_impossible_size_is_refused_by_its_key(settings, sweep, capsys):
    assert main([*sweep, *BASE, *PENDULUM, "algo=fql", *settings]) == 2
    key = settings[-1].partition("=")[0].replace("model.critic.count", "sizes under model")
    assert key in capsys.readouterr().err.splitlines()[-1]
    assert not list(Path().rglob("config.yaml"))


@pytest.mark.parametrize(
    "command",
    [
        ["-m", *BASE, "seed=range(100000)"],
        ["-m", *BASE, "seed=range(101)", "algo.lr=range(1,101)"],
        ["-m", *BASE, "seed=range(1000000000000)"],
        ["-m", *BASE, "seed=shuffle(range(1000000000000))", "hydra/sweeper=basic"],
        [*BASE, "seed=range(100000)", "hydra.mode=MULTIRUN"],
        ["tune", "dataset.path=data.npz", "algo.alpha=range(100000)"],
    ],
)
def test_too_many_jobs_are_refused(command, capsys):
    assert main(command) == 2
    assert "more than 10,000 jobs" in capsys.readouterr().err


def test_options_have_limits_too(capsys):
    for command in (["evaluate", "run", "--episodes"], ["record", "--out", "x", "--episodes"], ["rank", "x", "--fits"]):
        assert main([*command, "10000000000"]) == 2
        assert f"{command[-1][2:]} cannot be 10000000000: the limit is" in capsys.readouterr().err


@pytest.mark.parametrize(("suffix", "packer"), [(".gz", gzip), (".xz", lzma)])
@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        ("a.jsonl", b'{"obs":1,"action":0.5,"reward":1}\n', b" "),
        ("a.json", b'[{"obs":1,"action":0.5,"reward":1}', b"\n"),
        ("a.csv", b"obs,action,reward\n", b"1,1,1\n"),
    ],
)
def test_a_small_file_that_unpacks_without_end_is_refused(name, start, filler, suffix, packer, capsys):
    Path(name + suffix).write_bytes(packer.compress(start) + packer.compress(filler * 2**21) * 2_000)
    assert main(["inspect", f"dataset.path={name}{suffix}"]) == 2
    assert "unpacks to more than 200 times its size" in capsys.readouterr().err


@pytest.mark.parametrize("width", [1, 1_000])
def test_so_is_an_arrow_file(width, capsys):
    rows = 2**20 // width
    cells = pa.FixedSizeListArray.from_arrays(np.zeros(rows * width), width)
    batch = pa.record_batch({"obs": cells, "action": np.zeros(rows), "reward": np.zeros(rows)})
    with pa.ipc.new_file("a.arrow", batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as file:
        for _ in range(100):
            file.write(batch)
    assert main(["inspect", "dataset.path=a.arrow"]) == 2
    assert "unpacks to more than 200 times its size" in capsys.readouterr().err


def test_an_array_whose_header_never_ends_is_refused(capsys):
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("observations.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff" + b" " * 2**20)
    assert main(["inspect", "dataset.path=a.npz"]) == 2
    assert "expected 4294967295 bytes got 65524" in capsys.readouterr().err


@pytest.mark.parametrize("depth", [500, 100_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deep_json_is_refused(depth, opening, closing, capsys):
    row = f'{{"action": 0.5, "reward": 1, "obs": {opening * depth}"x"{closing * depth}}}'
    Path("deep/data").mkdir(parents=True)
    files = {"deep.jsonl": row, "deep.json": f"[{row}]", "deep/data/metadata.json": f'["minari_version", {row}]'}
    for name, text in files.items():
        Path(name).write_text(text)
        assert main(["inspect", f"dataset.path={Path(name).parts[0]}"]) == 2
        assert f"{Path(name).parts[0]}: " in capsys.readouterr().err


@pytest.mark.slow
def test_the_report_of_long_runs_stays_small():
    assert main(["-m", *BASE, "algo=fql", "algo.alpha=range(1,13)", "hydra.sweep.dir=sweep"]) == 0
    line = metrics("sweep/0")[-1]
    lines = ({name: value * math.sin(i * i) for name, value in line.items()} | {"step": i} for i in range(1, 10_001))
    text = "".join(json.dumps(line) + "\n" for line in lines)
    for file in Path("sweep").glob("*/metrics.jsonl"):
        file.write_text(text)
    assert main(["report", "sweep"]) == 0
    assert Path("sweep/report.html").stat().st_size < 3_000_000
