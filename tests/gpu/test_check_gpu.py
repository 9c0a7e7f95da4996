import importlib.metadata
import os
import re
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts import gpu_report
from scripts.gpu_report import Check
from tests.helpers import ROOT


def packages_of_an_offline_machine():
    """Those of the packages that `scripts/gpu_wheels` brings or expects which are installed here."""
    lists = dict(re.findall(r"^(\w+)=\(\n(.*?)\)", (ROOT / "scripts/gpu_wheels").read_text(), re.MULTILINE | re.DOTALL))
    installed = {canonicalize_name(package.name): package for package in importlib.metadata.distributions()}
    names = [*lists["present"].split(), "triton"]  # a CUDA build of torch needs it
    for name in (name for name in names if name in installed):  # the list grows
        needs = (
            need
            for need in map(Requirement, installed[name].requires or [])
            if not need.marker or need.marker.evaluate()
        )
        names += {canonicalize_name(need.name) for need in needs} - {*names}
    return [installed[name] for name in {*names, *lists["brought"].split()} & installed.keys()]


@pytest.mark.slow
def test_it_runs_at_a_tiny_size_with_only_the_packages_of_a_machine_without_a_network(tmp_path):
    venv.create(home := tmp_path / "machine", symlinks=True)  # it has no pip either
    site = Path(sysconfig.get_path("purelib", vars={"base": home}))
    files = ((package, file) for package in packages_of_an_offline_machine() for file in package.files)
    tops = {file.parts[0]: package for package, file in files if file.parts[0] not in ("..", "__pycache__")}
    for name, package in tops.items():
        (site / name).symlink_to(package.locate_file(name))
    assert not {"wandb", "av", "pettingzoo", "pip", "zarr"} & tops.keys()

    command = [ROOT / "scripts/check_gpu", "--tiny", "--minutes=60", f"--out={tmp_path / 'report.md'}"]
    environment = os.environ | {"PYTHON": str(home / "bin/python"), "PYTHONPATH": str(ROOT / "tests/site")}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr + "".join(map(Path.read_text, tmp_path.glob("report.md")))
    report = Path("report.md").read_text()
    assert len(re.findall(r"\| (passed|skipped: no GPU) \|", report)) == 4
    assert re.search(r"Step 2: return.*Resuming from step 2.*Step 4: return", report, re.DOTALL)
    assert re.search(
        r"\| JAX .* \| 1 \| [\d,.]+ \|.*\n\| fql_trainer \(not compiled, float32\) \| 1 \| [\d,.]+ \|", report
    )
    assert "`aten::mm`" in report


def test_it_goes_on_past_a_failure_a_fallback_and_a_hang(monkeypatch):
    programs = ["1 / 0", "print('so training goes on without it')", "import time; time.sleep(600)", "print('fine')"]
    checks = [[Check(code, [["-c", code]], 0.001 if "sleep" in code else 1)] for code in programs]
    monkeypatch.setattr(gpu_report, "stages", lambda scratch, tiny: checks)
    assert gpu_report.main(["--tiny", "--out=report.md"]) == 1
    report = Path("report.md").read_text()
    verdicts = ["FAILED: exit code 1", "FAILED: it fell back from the fast path", "FAILED: out of time", "passed"]
    assert re.findall(r"\| ([^|]+) \| \d+ \|\n", report) == verdicts
    assert "ZeroDivisionError" in report
