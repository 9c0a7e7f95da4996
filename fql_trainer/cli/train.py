"""The default command: train a run or a sweep."""

from fql_trainer.config.app import run_app


def run(arguments: list[str]) -> None:
    run_app(arguments)
