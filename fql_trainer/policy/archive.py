"""The file format of policies and checkpoints: safetensors, with a JSON description and a checksum in its header."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from fql_trainer.support.errors import RemediedError, UserError, first_line
from fql_trainer.support.files import replacing, require_space

NEWEST_FORMAT = 5
#: Format 2 adds `parts` to the description, and each later one an entry there.
FORMAT_OF_A_PART = {"images": 3, "max_change": 4, "relative": 5, "widened": 5}
HEADER = "fql_trainer"


class DamagedError(RemediedError):
    remedy = "Copy it again, or use a file from the run's checkpoints folder."


def write_archive(path: Path, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    version = _lowest_format(description)
    header = {"format": version, "checksum": _checksum(tensors, description), "description": description}
    with replacing(path) as partial:
        mode = partial.stat().st_mode
        try:  # `save` would hold the whole content in memory, twice
            safetensors.torch.save_file(tensors, partial, {HEADER: json.dumps(header)})
        except safetensors.SafetensorError:  # it has no errno, but a write of our own gets the disk's error too
            require_space(partial, sum(value.nbytes for value in tensors.values()) + len(json.dumps(header)))
            raise
        # The library has put a file of its own in this one's place, which only its owner may read.
        with contextlib.suppress(OSError):
            partial.chmod(mode)


def read_archive(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[HEADER])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        version, checksum, description = header["format"], header.get("checksum"), header.get("description")
    except KeyError:
        remedy = "Name a run's folder or its policy file."
        raise DamagedError(f"{path} was not written by fql_trainer.", remedy) from None
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise DamagedError(f"{path} is not a whole safetensors file ({first_line(error)}).") from error
    if version not in range(1, NEWEST_FORMAT + 1):
        raise UserError(
            f"{path} has format {version}, and this release reads formats 1 to {NEWEST_FORMAT}. Upgrade fql_trainer."
        )
    if checksum != _checksum(tensors, description):
        raise DamagedError(f"{path} is damaged: its content does not match its checksum.")
    return tensors, description


def stored_checksum(path: Path) -> str:
    """That of a file which `read_archive` accepts."""
    with safetensors.safe_open(path, "pt") as file:
        return str(json.loads(file.metadata()[HEADER])["checksum"])


def _lowest_format(description: Mapping[str, Any]) -> int:
    """A file gets the lowest format that can hold it, so that earlier releases open what they can act with."""
    if description.get("algo", {}).get("execute"):
        return 5
    return max((FORMAT_OF_A_PART.get(name, 2) for name in description.get("parts", {})), default=1)


def _checksum(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
