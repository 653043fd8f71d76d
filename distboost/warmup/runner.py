"""Running the warm-up's jobs, with a process for each core."""

import logging
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from distboost.compiler import cache, folders
from distboost.compiler.machine_code import HOST, PORTABLE_CPUS
from distboost.errors import DistboostError
from distboost.warmup.jobs import all_jobs
from distboost_actors.machine import usable_cores

_ADVICE = "Set NUMBA_CACHE_DIR to a folder that can be written, here and in later runs."


def writable_cache() -> Path:
    folder = folders.cache_directory() / folders.package_hash()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        raise DistboostError(f"Cannot write the compile cache {folder}: {error.strerror}. {_ADVICE}") from None
    return folder


def fill_cache(portable: bool) -> tuple[int, list[str]]:
    """Returns the number of kernels in the cache, and the CPUs for which it has them."""
    jobs, cpus = all_jobs(), list(dict.fromkeys([HOST, *(PORTABLE_CPUS if portable else ())]))
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(min(usable_cores(), len(jobs)), context, _silence)
    try:
        stored = _run_all(pool, [partial(_run_job, job) for job in jobs], "jobs")
        kernels = cache.cached_kernels()
        stored &= _run_all(
            pool, [partial(cache.compile_cached, each, cpu) for each in kernels for cpu in cpus], "files"
        )
    except BrokenExecutor:
        raise DistboostError("A process of the warm-up was killed, perhaps for lack of memory.") from None
    finally:
        pool.shutdown(cancel_futures=True)
    if not stored:
        raise DistboostError(f"Some kernels could not be stored in {writable_cache()}. Is the disk full? {_ADVICE}")
    return len(kernels), [cpu.name for cpu in cpus]


def _run_all(pool: Executor, tasks: Sequence[Callable[[], bool]], unit: str) -> bool:
    futures = [pool.submit(task) for task in tasks]
    results = [future.result() for future in tqdm(futures, unit=f" {unit}", disable=None, leave=False)]
    return all(results)


def _silence() -> None:
    """The jobs are odd on purpose, and would get advice."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def _run_job(job: Callable[[], Any]) -> bool:
    job()
    return not cache.unstored_kernels
