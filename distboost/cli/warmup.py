"""`distboost warmup`."""

import click

from distboost.cli.console import echo, log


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
