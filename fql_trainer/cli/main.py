"""Picks the command, and turns its errors into messages and exit codes."""

import atexit
import errno
import faulthandler
import gc
import signal
import sys
import textwrap
from collections.abc import Sequence
from importlib import import_module

from fql_trainer.config.location import options
from fql_trainer.support.errors import Interrupted, UnfinishedError, UserError, did_you_mean
from fql_trainer.support.files import disk_faults
from fql_trainer.support.outlets import outlets

#: Each is a module of this package with `run(arguments)`.
COMMANDS = (
    *("train", "resume", "inspect", "evaluate", "rank", "tune"),
    *("shadow", "trial", "report", "export", "serve", "record"),
)

HELP = """\
Offline reinforcement learning: a better policy from logged behaviour.

usage: fql-trainer [KEY=VALUE ...]             train
       fql-trainer -m KEY=A,B [...]            sweep
       fql-trainer resume RUN_OR_SWEEP         go on from the newest checkpoint
       fql-trainer inspect dataset.path=FILE   check a dataset, and show how it is read
       fql-trainer evaluate RUN                roll a trained policy out
       fql-trainer rank RUN_OR_SWEEP ...       order policies without a simulator
       fql-trainer tune [KEY=VALUE ...]        sweep α, and choose
       fql-trainer shadow RUN KEY=VALUE ...    say what a policy would have done in a newer log
       fql-trainer trial RUN --plan FILE       plan a trial against the incumbent, or read its log
       fql-trainer report RUN_OR_SWEEP ...     write report.html, results.csv and figures
       fql-trainer export RUN --out FILE       write the policy as .onnx or .pt2, or for LeRobot
       fql-trainer serve RUN                   answer a robot over a WebSocket
       fql-trainer record env=NAME ...         record a Minari dataset, or regenerate OGBench's

examples:
  fql-trainer algo=fql env=halfcheetah experiment=quickstart
  fql-trainer algo=fql dataset.path=logs.npz algo.alpha=30
  fql-trainer algo=fql dataset.id=D4RL/door/human-v2

choices:
{choices}

common keys:
  dataset.path, dataset.id   a file or folder; a Minari id
  algo.alpha                 how close the policy stays to the data; tune this first
  model.hidden               layer sizes, as [256,256]
  trainer.steps              number of updates
  seed, device               auto, cpu or cuda:N

`--cfg job` prints every key with its value, and `COMMAND --help` a command's options.
Exit codes: 0 done, 2 wrong input or settings, 128 + n after signal n, 1 anything else."""


def _skip_the_last_collection() -> None:
    """Python would spend two seconds on torch's objects before it exits.

    A library that is built with nanobind, such as a recent Triton, would then print each of its objects as a leak.
    """
    if all(metaclass.__module__ != "nanobind" for metaclass in type.__subclasses__(type)):
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours
        gc.set_threshold(50_000)  # importing torch and tracing make so many objects that collecting took a second
        atexit.register(_skip_the_last_collection)
        if sys.stderr:
            faulthandler.enable()  # shows where a simulator's compiled code crashed
    with outlets() as (out, _):
        code = _exit_code(list(sys.argv[1:] if arguments is None else arguments))
        out.flush()
        if out.error and out.error.errno != errno.EPIPE:  # a reader that has left did not want the rest
            print(f"Error: The output cannot be written ({out.error.strerror}). Send it elsewhere.", file=sys.stderr)
            return code or 1
    return code


def _exit_code(arguments: list[str]) -> int:
    try:
        with disk_faults():
            _dispatch(arguments)
    except (UserError, UnfinishedError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt as stop:
        return 128 + (stop.signal_number if isinstance(stop, Interrupted) else signal.SIGINT)
    return 0


def _choices(group: str) -> str:
    label = f"  {group}=".ljust(29)
    return textwrap.fill(", ".join(options(group)), 100, initial_indent=label, subsequent_indent=" " * len(label))


def _dispatch(arguments: list[str]) -> None:
    command = "train"
    if arguments and "=" not in arguments[0] and not arguments[0].startswith(("-", "~")):
        command = arguments.pop(0)
    if command not in COMMANDS:
        raise UserError(
            f"There is no command {command!r}.{did_you_mean(command, COMMANDS)} "
            f"The commands are {', '.join(COMMANDS)}, and a setting is written KEY=VALUE."
        )
    if command == "train" and (not arguments or {"-h", "--help"} & set(arguments)):
        groups = ("algo", "mixer", "env", "experiment", "model/critic", "logger")
        print(HELP.format(choices="\n".join(map(_choices, groups))))
    else:
        import_module(f"{__package__}.{command}").run(arguments)
