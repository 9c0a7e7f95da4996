"""Check a dataset, and show how it is read."""

import argparse
import contextlib
import json
import sys

import fql_trainer
from fql_trainer.support.files import FRAMES


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer inspect", description=__doc__)
    parser.add_argument("keys", nargs="+", metavar="KEY=VALUE", help="dataset.path=FILE, and any dataset or env key")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--frames", default=FRAMES, metavar="FILE.png", help=f"where sample frames of cameras go (default: {FRAMES})"
    )
    options = parser.parse_intermixed_args(arguments)
    with contextlib.redirect_stdout(sys.stderr):  # simulators print things
        inspection = fql_trainer.inspect(options.keys, frames=options.frames)
    print(json.dumps(inspection.summary) if options.json else inspection)
