"""Measure the update at its paper's size, on 1M transitions in HalfCheetah's shapes."""

import argparse
import tempfile
from pathlib import Path

from scripts.benchmarks import cameras, checkpoints, jobs, kernels, loading, memory, online, speed, startup
from scripts.benchmarks.workload import job_for, write_data


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="as for training; speed does FQL and IQL if no algo is named"
    )
    parser.add_argument(
        "--measure",
        choices=[
            "speed",
            "jobs",
            "kernels",
            "memory",
            "startup",
            "loading",
            "assembly",
            "checkpoints",
            "acting",
            "serving",
            "online",
            "cameras",
            "disk",
        ],
        default="speed",
    )
    parser.add_argument("--runs", type=int, action="append", help="a stack's size; repeat it for several")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender")
    parser.add_argument("--seconds", type=float, default=4, help="speed: length of a turn")
    parser.add_argument(
        "--also", action="append", default=[], metavar="KEY=VALUE", help="speed: a further row, with these settings"
    )
    parser.add_argument("--no-torchrl", dest="torchrl", action="store_false", help="speed: leave TorchRL out")
    parser.add_argument(
        "--capped", default=cameras.CAPPED, metavar="COMMAND", help="disk: runs what follows it under the cap on memory"
    )
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.measure == "jobs":
            return jobs.run(Path(scratch), options)
        if options.measure == "loading":
            return loading.run(Path(scratch))
        if options.measure == "assembly":
            return loading.assembly(Path(scratch))
        if options.measure in ("cameras", "disk"):
            return (cameras.on_disk if options.measure == "disk" else cameras.beside_a_plain_loop)(
                Path(scratch), options
            )
        if options.measure == "acting":
            from scripts.benchmarks import acting  # it needs the `export` extra

            return acting.run(Path(scratch), options.rounds)
        if options.measure == "serving":
            from scripts.benchmarks import serving  # it needs the `serve` extra

            return serving.run(Path(scratch))
        overrides = [write_data(Path(scratch)), *options.overrides]
        if options.measure == "speed":
            chosen = any(override.startswith(("algo=", "experiment=")) for override in overrides)
            for algorithm in [[]] if chosen else [["algo=fql"], ["algo=iql"]]:
                speed.run([*algorithm, *overrides], Path(scratch), options)
        elif options.measure == "kernels":
            kernels.run(job_for(overrides), options.runs)
        elif options.measure == "memory":
            memory.run(job_for(overrides), options.runs)
        elif options.measure == "online":
            online.run(overrides, options.runs, options.rounds, options.seconds)
        elif options.measure == "checkpoints":
            checkpoints.run(overrides, Path(scratch), options.runs)
        else:
            startup.run(overrides, Path(scratch), options.rounds)


if __name__ == "__main__":
    main()
