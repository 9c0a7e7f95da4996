"""Compiling and loading the C kernels. They are the same for every graph, so a machine compiles them only once."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from fql_trainer.support.files import sync

SOURCES = Path(__file__).with_name("kernels")
FLAGS = ["-O2", "-fPIC", "-fno-math-errno", "-ffp-contract=off", "-fno-strict-aliasing", "-fvisibility=hidden"]


class CompilerError(Exception):
    """Its message has the cause and the remedy."""


class Library:
    """The loaded kernels.

    Attributes:
        lanes: The floats in a vector.
        panel_width: The columns of a matrix that a product works on at a time.
    """

    def __init__(self, file: Path) -> None:
        self._loaded = ctypes.CDLL(str(file))
        self.lanes, self.panel_width = (ctypes.c_int64.in_dll(self._loaded, n).value for n in ("lanes", "panel_width"))
        self.work = self._loaded.work
        self.work.argtypes, self.work.restype = [ctypes.c_void_p, ctypes.c_int64], None

    def has(self, kernel: str) -> bool:
        return hasattr(self._loaded, kernel)

    def address(self, kernel: str) -> int:
        return ctypes.c_void_p.from_buffer(getattr(self._loaded, kernel)).value or 0


def compiler() -> str:
    return os.environ.get("CC") or "cc"


def command(compiler: str) -> list[str]:
    """`compiler` may come with flags, which win over ours."""
    name, *given = shlex.split(compiler)
    return [name, "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native", *FLAGS, *given]


def begin_loading() -> Future[Library]:
    """Compiles in the background, if the cache lacks the kernels."""
    return _loading(compiler(), os.environ.get("XDG_CACHE_HOME") or "~/.cache")


def library() -> Library:
    return begin_loading().result()


@functools.cache
def _loading(compiler: str, caches: str) -> Future[Library]:
    background = ThreadPoolExecutor(1)
    loading = background.submit(load, compiler, caches)
    background.shutdown(wait=False)
    return loading


def load(compiler: str, caches: str) -> Library:
    """From our folder in `caches`, or else compiled anew."""
    words = command(compiler)
    # The macros name the compiler's version and the CPU's features, so unlike machines can share a home folder.
    digest = hashlib.sha256(repr(words).encode() + _run([*words, "-dM", "-E", "-x", "c", os.devnull]))
    for source in sorted(SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    try:
        file = Path(caches, "fql_trainer", f"kernels-{digest.hexdigest()[:16]}.so").expanduser()
        with contextlib.suppress(OSError):  # it is missing or damaged
            return Library(file)
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            sync(compiled := compile_kernels(words, Path(folder)))
            compiled.replace(file)
        return Library(file)
    except (OSError, RuntimeError):  # the cache cannot be written, or there is no home folder
        with tempfile.TemporaryDirectory() as folder:
            return Library(compile_kernels(words, Path(folder)))


def compile_kernels(command: list[str], folder: Path) -> Path:
    """Returns the shared library, which it makes in `folder`."""
    whole = "".join(f'#include "{source.name}"\n' for source in sorted(SOURCES.glob("*.c")))
    file = folder / "kernels.so"
    _run([*command, "-I", str(SOURCES), "-shared", "-o", str(file), "-x", "c", "-", "-lm"], whole.encode())
    return file


def _run(command: list[str], given: bytes = b"") -> bytes:
    remedy = "Install gcc or clang, or name another compiler in the environment variable CC"
    try:
        # In a session of its own, Ctrl-C does not reach it, and so cannot pass for a broken compiler.
        done = subprocess.run(command, input=given, capture_output=True, start_new_session=True)
    except OSError as error:
        raise CompilerError(f"the C compiler {command[0]} cannot be run ({error.strerror}). {remedy}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").splitlines() or [f"exit code {done.returncode}"]
        cause = next((line for line in said if "error" in line), said[0])
        raise CompilerError(f"the C compiler {command[0]} failed ({cause}). {remedy}")
    return done.stdout
