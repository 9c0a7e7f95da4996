"""Record episodes in a simulator as a Minari dataset, which dataset.path=DIR then trains on.

With env=ogbench, regenerate a task's play data, which dataset.recorded=true then trains on.
"""

import argparse
from pathlib import Path

import fql_trainer
from fql_trainer.support.limits import RECORDED_EPISODES


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer record", description=__doc__)
    parser.add_argument("env", nargs="*", default=[], metavar="env=NAME", help="a preset, or env=gym env.id=ID")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="a new or empty folder; regenerated data goes to the cache without it"
    )
    parser.add_argument("--policy", metavar="RUN|random", help="default: the preset's behaviour policy")
    parser.add_argument(
        "--episodes",
        type=int,
        metavar="N",
        help=f"default: the preset's number, or {RECORDED_EPISODES}",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")
    options = parser.parse_intermixed_args(arguments)
    how = {"policy": options.policy, "episodes": options.episodes, "seed": options.seed}
    print(fql_trainer.record(options.env, options.out, **how))
