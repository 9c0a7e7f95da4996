"""The ways in which a command ends early. The command line maps each to its exit code."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """The input or the settings are wrong. The message names the cause and the remedy.

    Example:
        >>> import fql_trainer
        >>> try:
        ...     fql_trainer.train(["algo.alpah=3"])
        ... except fql_trainer.UserError as error:
        ...     print(error)
        There is no setting algo.alpah in algo=fql. Did you mean algo.alpha?
    """


class RemediedError(UserError):
    """An error whose `cause` stands apart, for callers that know a better remedy than the usual one."""

    remedy = ""

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause, remedy or self.remedy)
        self.cause = cause

    def __str__(self) -> str:
        return " ".join(self.args)


class UnregisteredError(RemediedError):
    """No algorithm or network has that name, perhaps because a plugin is not imported."""

    remedy = "If it is a plugin's, add plugins=[MODULE]."


class NoSimulatorError(RemediedError):
    """The simulator cannot be made on this machine."""


class UnfinishedError(RuntimeError):
    """A command did not reach its end, though its input was valid. The message says why."""


class SimulatorError(UnfinishedError):
    """A simulator raised an error, returned something unusable, or ended its process."""


class NoMemoryError(UnfinishedError):
    """A stack did not fit in the device's memory after all."""


class DivergedError(UnfinishedError):
    """A loss or a weight became NaN or infinite. The run's folder keeps its last good checkpoint."""


class StopTraining(Exception):
    """Raise this in a callback to end its run at this step. The run is evaluated, saved, and counts as finished.

    Example:
        >>> def stop_when_good(step, metrics, policy):
        ...     if metrics.get("eval/return_mean", -1e9) > -150:
        ...         raise StopTraining
    """


class Interrupted(KeyboardInterrupt):
    """A signal stopped training."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def missing_extra(what: str, extra: str) -> UserError:
    return UserError(f"{what} needs the extra {extra}. {install_hint(extra)}")


def install_hint(extra: str) -> str:
    return f'Install it: pip install "fql-trainer[{extra}]", or in a checkout scripts/setup {extra}.'


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely stands for. `alpha` is near `algo.alpha`."""

    def likeness(choice: str) -> tuple[float, float]:
        whole, last = (difflib.SequenceMatcher(None, word, text).ratio() for text in (choice, choice.split(".")[-1]))
        return max(whole, last), whole

    best = max(choices, key=likeness, default=None)
    return best if best is not None and likeness(best)[0] >= 0.6 else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no choice is near."""
    match = nearest(word, choices)
    return f" Did you mean {match}?" if match else ""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one line."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
