"""`distboost warmup`, and the head start of a first run."""

import os

import click

from distboost.cli.console import echo, log
from distboost.cli.options import Kwargs


def compile_ahead(worker_options: Kwargs) -> None:
    """In a first run, put a second core to work while this one is still importing. Ray's workers may be elsewhere."""
    from distboost.compiler.helper import start_helper_if_cold

    if worker_options.get("backend", "ray" if os.environ.get("RAY_ADDRESS") else "threads") != "ray":
        start_helper_if_cold()


@click.command(short_help="Compile all kernels now, as when building an image.")
@click.option("--portable", is_flag=True, help="Also compile for other CPUs of this architecture. Use it for images.")
def warmup(portable: bool) -> None:
    """Fill the compile cache on all cores, so that later runs compile nothing.

    The cache is in NUMBA_CACHE_DIR, or else in the user's cache folder. Later runs need only read it.
    """
    from distboost.warmup import fill_cache, writable_cache

    folder = writable_cache()
    log.info("Compiling kernels into %s", folder)
    kernels, cpus = fill_cache(portable)
    echo(f"{folder} has {kernels:,} kernels for {', '.join(cpus)}.")
