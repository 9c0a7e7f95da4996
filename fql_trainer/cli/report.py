"""Write report.html and results.csv for runs and sweeps, into the first folder named."""

import argparse
from pathlib import Path


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer report", description=__doc__)
    parser.add_argument("folders", nargs="+", metavar="RUN_OR_SWEEP")
    folders = parser.parse_args(arguments).folders

    from fql_trainer.config.stored import find_runs
    from fql_trainer.report.page import write_report

    print("Wrote {} and {}".format(*write_report(find_runs(folders), Path(folders[0]).expanduser().resolve())))
