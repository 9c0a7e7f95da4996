"""Order policies by an estimate of their value that needs no simulator."""

import argparse
import contextlib
import json
import sys

from fql_trainer.cli.arguments import folders_and_keys


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer rank", description=__doc__)
    parser.add_argument(
        "words",
        nargs="+",
        metavar="RUN_OR_SWEEP",
        help="also dataset.path=FILE and other dataset keys, to judge them on other data; device=; plugins=",
    )
    parser.add_argument("--discount", type=float, metavar="G", help="default: the runs' highest algo.discount")
    parser.add_argument("--steps", type=int, metavar="N", help="bounds the updates of each fit")
    parser.add_argument("--fits", type=int, metavar="N", help="for each policy's interval; default: 4")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_intermixed_args(arguments)
    folders, keys = folders_and_keys(options.words)

    from fql_trainer.api.rank import ranking
    from fql_trainer.tuning.wording import as_json, as_text

    with contextlib.redirect_stdout(sys.stderr):  # simulators print things
        found = ranking(folders, keys, discount=options.discount, steps=options.steps, fits=options.fits)
    print(json.dumps(as_json(found)) if options.json else as_text(found))
