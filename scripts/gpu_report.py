"""Check a GPU: the main command, the tests marked gpu, the benchmark beside JAX, and a profile of the kernels.

A check that fails or runs out of time does not stop the others. The exit code is 1 if any did.
"""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fql_trainer.support.device import pick_device
from fql_trainer.support.errors import UserError
from fql_trainer.support.limits import usable_cores
from scripts.benchmarks.workload import hardware

ROOT = Path(__file__).parents[1]
FALLBACK = "goes on without it", "acts without a CUDA graph"
LINES_OF_OUTPUT = 120
#: Each holds a CUDA context, and compiles on further cores.
MOST_WORKERS = 12
#: The README's first command on recorded data, whose preset would otherwise choose smaller networks.
MAIN_JOB = ["algo=fql", "env=halfcheetah", "dataset.recorded=true", "model.hidden=[512,512,512,512]"]
MAIN_JOB += ["algo.flow_steps=10", "algo.lr=3e-4", "algo.lr_schedule=constant", "algo.tau=0.005", "algo.alpha=100"]
TINY = ["model.hidden=[8]", "trainer.batch_size=8", "algo.flow_steps=1", "trainer.compile=false", "device=cpu"]


@dataclass
class Check:
    name: str
    #: Arguments of `python`, for commands that run one after another.
    commands: Sequence[Sequence[str]]
    #: Its share of the time allowed.
    share: float


@dataclass
class Result:
    name: str
    verdict: str
    seconds: float
    output: str


def files_with_gpu_tests() -> list[str]:
    """The other files may import packages that this machine lacks."""
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [str(file.relative_to(ROOT)) for file in files if "pytest.mark.gpu" in file.read_text()]


def stages(scratch: Path, tiny: bool) -> list[list[Check]]:
    """The checks of a stage run side by side. Those that measure time have a stage to themselves."""
    size, steps, run = TINY * tiny, 2 if tiny else 3_000, scratch / "run"
    main = [*MAIN_JOB, f"trainer.steps={steps}", "logger=none", f"hydra.run.dir={run}"]
    # A full-length run would choose to compile by itself. Fewer episodes only save the time to record them.
    main += ["trainer.compile=true", f"env.behaviour.episodes={1 if tiny else 20}", *size, *["eval.episodes=1"] * tiny]
    training = [["-m", "fql_trainer", *main], ["-m", "fql_trainer", "resume", str(run), f"trainer.steps={2 * steps}"]]
    workers = 0 if tiny else min(MOST_WORKERS, max(1, usable_cores() - 4))  # the rest serve the main command
    tests = ["-m", "pytest", "-m", "gpu", "-q", "--tb=short", f"-n={workers}", *files_with_gpu_tests()]
    benchmark = ["-m", "scripts.benchmarks", "algo=fql", *size]
    speed = [*benchmark, "--no-torchrl", "--runs=1"]
    if tiny:
        speed += ["--rounds=1", "--seconds=0.1"]
    else:
        speed += ["--runs=16", "--also=trainer.streams=false", "--rounds=3", "--seconds=1"]
    return [
        [Check("The main command, and resuming it", training, 0.47), Check("The GPU tests", [tests], 0.47)],
        [Check("Speed beside JAX", [speed], 0.41)],
        [Check("The kernels of an update", [[*benchmark, "--measure=kernels"]], 0.1)],
    ]


def perform(check: Check, minutes: float) -> Result:
    began, verdict, output = time.monotonic(), "passed", ""
    for arguments in check.commands:
        code, said = _run(arguments, began + 60 * minutes * check.share - time.monotonic())
        output += f"$ python {shlex.join(arguments)}\n" + "".join(said.splitlines(True)[-LINES_OF_OUTPUT:]) + "\n"
        if code != 0:
            verdict = "FAILED: out of time" if code is None else f"FAILED: exit code {code}"
            break
        if any(words in said for words in FALLBACK):
            verdict = "FAILED: it fell back from the fast path"
        elif "pytest" in arguments and " passed" not in said:
            verdict = "skipped: no GPU"
    print(f"{check.name}: {verdict}", flush=True)
    return Result(check.name, verdict, time.monotonic() - began, output)


def _run(arguments: Sequence[str], seconds: float) -> tuple[int | None, str]:
    """The exit code, which is None if time ran out, and the output. No process that it started is left."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments], stdout=log, stderr=log, cwd=ROOT, env=environment, start_new_session=True
        )
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return code, log.read()


def report(machine: str, results: Sequence[Result]) -> str:
    lines = ["# GPU check", "", machine, "", "| Check | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {result.name} | {result.verdict} | {result.seconds:.0f} |" for result in results]
    for result in results:
        lines += ["", f"## {result.name}", "", "````", result.output.strip(), "````"]
    return "\n".join(lines) + "\n"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("scripts/check_gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/gpu_report.md"), help="default: %(default)s")
    parser.add_argument("--minutes", type=float, default=9.5, help="the time allowed in all; default: %(default)s")
    parser.add_argument("--tiny", action="store_true", help="try the script itself, with tiny networks on the CPU")
    options = parser.parse_args(arguments)
    try:
        machine = hardware(pick_device("cpu" if options.tiny else "cuda"))
    except UserError as error:
        parser.error(f"{error} With --tiny, this script needs no GPU.")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    results: list[Result] = []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as threads:
        for checks in stages(Path(scratch), options.tiny):
            results += threads.map(lambda check: perform(check, options.minutes), checks)
            options.out.write_text(report(machine, results), encoding="utf-8")  # in case the next stage never ends
    print(f"The report is in {options.out}")
    return int(any(result.verdict.startswith("FAILED") for result in results))


if __name__ == "__main__":
    sys.exit(main())
