"""No command replaces a file that it did not write."""

from pathlib import Path

import pytest

from fql_trainer.cli.main import main
from tests.cameras import save_watched
from tests.helpers import TINY, save


def mine(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")
    return Path(name)


@pytest.mark.parametrize("name", ["results.csv", "report.html", "figures/train_loss_qvalue.pdf"])
def test_report_writes_nothing_where_a_file_is_in_its_way(name, run_folder, capsys):
    file = mine(f"out/{name}")
    assert main(["report", str(run_folder), "--out", "out"]) == 2
    assert f"{name} is not part of an earlier report" in capsys.readouterr().err
    assert ([*filter(Path.is_file, Path("out").rglob("*"))], file.read_text()) == ([file], "mine")


def test_report_replaces_its_own_files_until_the_user_has_replaced_one(run_folder):
    report = ["report", str(run_folder), "--out", "out"]
    assert main(report) == main(report) == 0
    file = mine("out/figures/train_loss_qvalue.pdf")
    assert (main(report), file.read_text()) == (2, "mine")


@pytest.mark.parametrize("name", ["config.yaml", "summary.json", "metrics.jsonl", "curves.png", "policy.safetensors"])
def test_training_leaves_it(name):
    file = mine(f"run/{name}")
    assert (main([*TINY, save(), "hydra.run.dir=run"]), file.read_text()) == (2, "mine")


@pytest.mark.parametrize("name", ["choice.txt", "choice.json", "evidence.json", "sweep.json", "best"])
def test_tune_leaves_it(name, capsys):
    file = mine(f"tuned/{name}")
    assert (main(["tune", *TINY, save(), "hydra.sweep.dir=tuned"]), file.read_text()) == (2, "mine")
    assert name in capsys.readouterr().err


def test_tune_leaves_a_link_of_the_users():
    mine("tuned/notes/todo.txt")
    Path("tuned/best").symlink_to("notes")
    assert (main(["tune", *TINY, save(), "hydra.sweep.dir=tuned"]), Path("tuned/best").readlink()) == (2, Path("notes"))


def test_inspect_draws_beside_a_users_picture_and_over_one_that_is_named(capsys):
    inspect, picture, table = ["inspect", save_watched()[0]], mine("outputs/frames.png"), mine("log.csv")
    assert main(inspect) == main(inspect) == 0
    assert capsys.readouterr().out.count("outputs/frames_2.png") == 2
    assert (main([*inspect, "--frames", "log.csv"]), table.read_text(), picture.read_text()) == (2, "mine", "mine")
    named = mine("named.png")
    assert main([*inspect, "--frames", "named.png"]) == 0
    assert named.read_bytes().startswith(b"\x89PNG")
