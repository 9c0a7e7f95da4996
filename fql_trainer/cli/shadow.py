"""Show a policy a log that it did not steer. Say what it would have done, and whether the system has changed."""

import argparse
import json

import fql_trainer
from fql_trainer.cli.arguments import folder_and_keys


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer shadow", description=__doc__)
    parser.add_argument("words", nargs="+", metavar="TUNED_OR_RUN", help="and dataset.path=LOG; other dataset keys")
    parser.add_argument("--steps", type=int, metavar="N", help="bounds the updates of the learned simulator's fit")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_intermixed_args(arguments)
    watched = fql_trainer.shadow(*folder_and_keys(options.words), steps=options.steps)
    print(json.dumps(watched.as_json()) if options.json else watched)
