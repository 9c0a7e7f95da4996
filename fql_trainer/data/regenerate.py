"""Regenerating OGBench's play data: on every core, episode by episode, so that a stopped job can go on."""

import contextlib
import functools
import io
import logging
import multiprocessing
import os
import shutil
import time
import zipfile
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

import filelock
import numpy as np
from tqdm import tqdm

from fql_trainer.envs.ogbench import import_ogbench
from fql_trainer.envs.oracles import Player
from fql_trainer.envs.pool import become_worker, cores, forkable
from fql_trainer.support.errors import SimulatorError
from fql_trainer.support.files import atomically, write_atomically
from fql_trainer.support.plurals import amount
from fql_trainer.support.progress import progress_bar
from fql_trainer.support.signals import Signals

log = logging.getLogger(__name__)

#: An array of this name marks a file as regenerated, whatever the file is called.
MARK = "regenerated"
#: Where there is no terminal for a bar.
SECONDS_BETWEEN_LINES = 60


@dataclass(frozen=True)
class Recipe:
    world: str
    episodes: int
    noise: float
    seed: int = 0

    def files_in(self, folder: Path) -> tuple[Path, Path, Path]:
        """The finished file, the folder of its episodes until then, and the lock.

        An episode does not depend on how many there are, so a stopped job may go on with another number.
        """
        series = f"{self.world}-play-regenerated-noise-{self.noise:g}-seed-{self.seed}"
        return (
            folder / f"{series}-{self.episodes}-episodes.npz",
            folder / f".{series}.parts",
            folder / f".{series}.lock",
        )


def regenerate(recipe: Recipe, folder: Path) -> Path:
    """The file in `folder`, in OGBench's layout. It is made only if it is not there, and appears only once whole."""
    file, parts, lock = recipe.files_in(folder)
    if file.exists():
        return file
    import_ogbench()
    folder.mkdir(parents=True, exist_ok=True)
    with Signals(), _alone(lock):
        if file.exists():  # the job that we waited for has made it
            return file
        parts.mkdir(exist_ok=True)
        missing = [number for number in range(recipe.episodes) if not (parts / f"{number}.npz").exists()]
        done = recipe.episodes - len(missing)
        log.info(
            f"Regenerating {amount(recipe.episodes, 'episode')} of {recipe.world}-play with OGBench's oracles, into "
            f"{folder}. "
            + (f"An earlier job left {done:,}." if done else "If this is stopped, the same command goes on with it.")
        )
        with contextlib.closing(_played(recipe, missing)) as played:
            for number, content in _with_progress(played, done, recipe.episodes):
                write_atomically(parts / f"{number}.npz", content)
        _join([parts / f"{number}.npz" for number in range(recipe.episodes)], file)
        if len(list(parts.glob("*.npz"))) == recipe.episodes:  # any more belong to a longer job that was stopped
            shutil.rmtree(parts)
    return file


@contextlib.contextmanager
def _alone(path: Path) -> Iterator[None]:
    """The jobs of a cluster may all ask for the same data at once."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.info("Another job is regenerating this data. Waiting for it.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _played(recipe: Recipe, numbers: Sequence[int]) -> Generator[tuple[int, bytes], None, None]:
    if not forkable():
        yield from (_episode(recipe, number) for number in numbers)
        return
    workers = max(1, min(cores(), len(numbers)))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), become_worker, (os.getpid(),))
    try:
        yield from pool.map(functools.partial(_episode, recipe), numbers)
    except BrokenProcessPool:
        raise SimulatorError(
            f"A process that played {recipe.world} crashed, or was killed. Run the same command again to go on."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _episode(recipe: Recipe, number: int) -> tuple[int, bytes]:
    content = io.BytesIO()
    np.savez(content, **_player(recipe.world, recipe.noise).episode(recipe.seed, number))
    return number, content.getvalue()


_player = functools.lru_cache(1)(Player)


def _with_progress(items: Iterator[tuple[int, bytes]], done: int, total: int) -> Iterator[tuple[int, bytes]]:
    began = last_line = time.monotonic()
    with progress_bar(initial=done, total=total, unit="episode") as bar:
        for count, item in enumerate(items, 1):
            yield item
            bar.update()
            if bar.disable and (now := time.monotonic()) - last_line >= SECONDS_BETWEEN_LINES:
                last_line, left = now, (now - began) / count * (total - done - count)
                log.info(f"Episode {done + count:,} of {total:,}, {tqdm.format_interval(left)} left")


def _join(parts: Sequence[Path], file: Path) -> None:
    """As `np.savez` would write the joined arrays, but an episode at a time, since frames may not fit in memory."""
    with (
        np.load(parts[0]) as first,
        atomically(parts[0].with_name("whole")) as stream,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        for name, array in first.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shape = (len(parts) * len(array), *array.shape[1:])
                header = np.lib.format.header_data_from_array_1_0(array) | {"shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for part in parts:
                    with np.load(part) as episode:
                        member.write(episode[name].tobytes())
        with archive.open(f"{MARK}.npy", "w") as member:
            np.save(member, True)
    parts[0].with_name("whole").replace(file)
