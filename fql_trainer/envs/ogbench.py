"""OGBench's single-task names, such as `antmaze-large-navigate-singletask-task2-v0`."""

import re
from typing import Any

from fql_trainer.errors import UserError, missing_extra

NAME = re.compile(r"(?P<env>.+)-(?P<data>\w+)-(?P<task>singletask(-task\d)?)-(?P<version>v\d+)")


def import_ogbench() -> Any:
    try:
        import ogbench
    except ModuleNotFoundError:
        raise missing_extra("OGBench", "ogbench") from None
    return ogbench


def _parts(name: str) -> dict[str, str]:
    if name.startswith(("visual-", "powderworld-")):
        raise UserError(f"The observations of {name} are images, which are not supported. Choose a state-based task.")
    if (found := NAME.fullmatch(name)) is None:
        raise UserError(f"{name} is not an OGBench single-task name, such as antmaze-large-navigate-singletask-v0.")
    return found.groupdict()


def gymnasium_id(name: str) -> str:
    """It leaves out the kind of data."""
    return "{env}-{task}-{version}".format(**_parts(name))


def dataset_name(name: str) -> str:
    """All five tasks share one."""
    return "{env}-{data}-{version}".format(**_parts(name))
