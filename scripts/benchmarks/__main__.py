"""Time FQL's update at the paper's size, on 1M transitions in HalfCheetah's shapes, beside TorchRL's."""

import argparse
import tempfile
from pathlib import Path

from scripts.benchmarks import speed
from scripts.benchmarks.workload import job_for, write_data


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="settings, as for training")
    parser.add_argument("--runs", type=int, action="append", help="a stack's size; default 1, and 4, 16, 64 on a GPU")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender")
    parser.add_argument("--seconds", type=float, default=4, help="length of a turn")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        job = job_for([write_data(Path(scratch)), *options.overrides])
        speed.run(job, options.runs, options.rounds, options.seconds)


main()
