"""Where the YAML files are. This imports nothing, so that `--help` can list them at once."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
#: A wheel carries the folder inside the package, and a checkout has it beside the package.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def options(group: str) -> list[str]:
    return sorted(file.stem for file in (CONFIGS / group).glob("*.yaml"))
