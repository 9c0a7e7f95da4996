"""The default command: train a run or a sweep."""

from fql_trainer.config.app import Application


def run(arguments: list[str]) -> None:
    Application().run(arguments)
