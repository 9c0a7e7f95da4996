"""Write report.html, results.csv and a file for each figure, for runs and sweeps."""

import argparse

import fql_trainer
from fql_trainer.cli.arguments import folders_and_keys


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer report", description=__doc__)
    parser.add_argument("words", nargs="+", metavar="RUN_OR_SWEEP", help="also plugins=[MODULE]")
    parser.add_argument("--out", metavar="DIR", help="default: the first folder named")
    parser.add_argument("--format", choices=["pdf", "svg"], default="pdf", help="of the figures; default: pdf")
    options = parser.parse_intermixed_args(arguments)
    folders, keys = folders_and_keys(options.words)
    print(fql_trainer.report(folders, keys, out=options.out or folders[0], format=options.format))
