"""Write a policy as a graph that runs without fql_trainer, with its scaling inside and for any batch size."""

import argparse
from pathlib import Path

import fql_trainer


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer export", description=__doc__)
    parser.add_argument("run", metavar="RUN", help="a run's folder, policy file or checkpoint")
    parser.add_argument("keys", nargs="*", default=[], metavar="plugins=[MODULE]")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="ending in .onnx or .pt2, or a folder")
    parser.add_argument("--format", choices=["lerobot"], help="write a folder that LeRobot loads")
    parser.add_argument("--deterministic", action="store_true", help="fix the noise at zero, and take none")
    parser.add_argument(
        "--unfamiliar", action=argparse.BooleanOptionalAction, help="flag steps unlike the data's (default: if it can)"
    )
    parser.add_argument("--applied", action="store_true", help="take the action that was really applied before")
    parser.add_argument("--fallback", action="store_true", help="take your controller's action, for unfamiliar steps")
    options = parser.parse_intermixed_args(arguments)
    flags = {name: getattr(options, name) for name in ("deterministic", "unfamiliar", "applied", "fallback", "format")}
    print(fql_trainer.export(options.run, options.out, options.keys, **flags))
