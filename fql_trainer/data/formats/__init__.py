"""One reader for each layout, chosen by content. A reader is a module with `claims(path)` and `read(path)`."""

import zipfile
import zlib
from pathlib import Path

from fql_trainer.data.formats import arrays, minari
from fql_trainer.data.rows import Rows
from fql_trainer.errors import UserError, did_you_mean, first_line

READERS = (minari, arrays)


def read(path: Path) -> Rows:
    if not path.exists():
        neighbours = [other.name for other in path.parent.glob("*")]
        raise UserError(f"{path} does not exist.{did_you_mean(path.name, neighbours)} Check dataset.path.")
    try:
        for reader in READERS:
            if reader.claims(path):
                return reader.read(path)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except PermissionError:
        raise UserError(f"{path} may not be read by this user. Change its permissions, or copy it.") from None
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} is damaged or cut off ({first_line(error)}). Copy, download or save it again."
        ) from error
    raise UserError(
        f"{path} is not a Minari dataset's folder, nor a whole .npz or HDF5 file. If it should be one, it is cut off: "
        "copy it again. Otherwise save it with np.savez, as observations, actions, rewards and terminals."
    )
