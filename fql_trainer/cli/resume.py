"""Go on with a run or a sweep, from its newest whole checkpoint."""

import argparse

import fql_trainer
from fql_trainer.runs.settings import FREE_KEYS


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer resume", description=__doc__)
    parser.add_argument("folder", metavar="RUN_OR_SWEEP")
    parser.add_argument(
        "keys",
        nargs="*",
        default=[],
        metavar="KEY=VALUE",
        help=f"any of {', '.join(FREE_KEYS)}; hydra/launcher=stack or slurm, and hydra.launcher.*, to train elsewhere",
    )
    options = parser.parse_args(arguments)
    result = fql_trainer.resume(options.folder, options.keys)

    from fql_trainer.runs.saved import SavedRun
    from fql_trainer.sweeps.sweep import shortfall

    if isinstance(result, fql_trainer.Run):
        print(f"Finished. The policy is in {result.path}")
    elif isinstance(result, fql_trainer.Tuning):
        print(f"\n{result}")
    elif error := shortfall([SavedRun(run.path) for run in result]):
        raise error
