"""Saying in which file a fault lies."""

import contextlib
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence

from fql_trainer.support.errors import UserError, first_line
from fql_trainer.support.plurals import amount


@contextlib.contextmanager
def naming(file: object) -> Iterator[None]:
    """Puts `file` before any message, and turns what libraries raise on a broken file into one."""
    prefix = f"{file}: " if file else ""
    try:
        yield
    except UserError as error:
        error.args = (f"{prefix}{error}",)
        raise
    except PermissionError:
        raise UserError(f"{prefix}You have no permission to read it. Change its permissions, or copy it.") from None
    except RecursionError:
        raise UserError(f"{prefix}Its lists or objects are nested hundreds deep. Save flat rows of numbers.") from None
    except MemoryError:
        raise UserError(f"{prefix}It does not fit in memory. Save fewer episodes or columns.") from None
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise UserError(
            f"{prefix}It is damaged or cut off ({first_line(error)}). Copy, download or save it again."
        ) from error


def about_other_files(names: Sequence[str]) -> str:
    """A warning about the files in a folder that are no logs."""
    return (
        f"The folder has {amount(len(names), 'file')} with none of the log's columns, now left out: "
        f"{', '.join(names[:5])}. If that is wrong, give them the same columns as the others."
    )
