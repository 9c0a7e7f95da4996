"""Plan a randomised comparison of a policy with the incumbent, or read the log of one."""

import argparse
import json

import fql_trainer
from fql_trainer.cli.arguments import folder_and_keys


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer trial", description=__doc__)
    parser.add_argument(
        "words", nargs="+", metavar="TUNED_OR_RUN", help="also dataset.path=LOG to read a trial; other dataset keys"
    )
    parser.add_argument(
        "--plan", metavar="FILE", help="where to write the schedule; with a log, the one to check it by"
    )
    parser.add_argument(
        "--gain", type=float, metavar="G", help="the gain in an episode to plan for; default: estimated"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="draw a new schedule")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_intermixed_args(arguments)
    found = fql_trainer.trial(*folder_and_keys(options.words), plan=options.plan, gain=options.gain, seed=options.seed)
    print(json.dumps(found.as_json()) if options.json else found)
