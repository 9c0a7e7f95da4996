"""Roll a trained policy out in its simulator."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

import fql_trainer


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer evaluate", description=__doc__)
    parser.add_argument("run", metavar="RUN", help="a run's folder, policy file or checkpoint")
    parser.add_argument(
        "env",
        nargs="*",
        default=[],
        metavar="env.KEY=VALUE",
        help="changes to the simulator; also eval.candidates=N, eval.guidance=STEP, eval.info=[NAME], plugins=[MODULE]",
    )
    parser.add_argument("--episodes", type=int, metavar="N", help="default: the run's eval.episodes")
    parser.add_argument("--video", type=Path, metavar="FILE", help="film the first episode, as .mp4 or .gif")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_intermixed_args(arguments)
    with contextlib.redirect_stdout(sys.stderr):  # simulators print things
        evaluation = fql_trainer.evaluate(options.run, options.env, episodes=options.episodes, video=options.video)
    print(json.dumps(evaluation.as_json()) if options.json else evaluation)
