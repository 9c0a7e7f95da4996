"""Train a grid of candidates, and say whether one beats the logged behaviour. One that does is linked as `best`."""

import argparse

import fql_trainer


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer tune", description=__doc__)
    parser.add_argument("keys", nargs="+", metavar="KEY=VALUE", help="as for training; algo.alpha=A,B,C sets the grid")
    parser.add_argument(
        "--steps", type=int, metavar="N", help="bounds every fit that is added where there is no simulator"
    )
    options = parser.parse_intermixed_args(arguments)
    print(f"\n{fql_trainer.tune(options.keys, steps=options.steps)}")
