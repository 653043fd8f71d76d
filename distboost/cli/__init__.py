"""The `distboost` command.

The help must appear at once, so numpy, pyarrow and the modules that use them are imported only inside functions.
That includes `callbacks` and `dry_run` in this package.
"""

import atexit
import gc

import click

from distboost.cli import cv, evaluate, inspect, predict, report, train, tune, warmup
from distboost.cli.console import CommandGroup
from distboost.version import __version__


@click.group(
    cls=CommandGroup,
    commands=[
        train.train,
        tune.tune,
        cv.cv,
        predict.predict,
        evaluate.evaluate,
        inspect.inspect,
        report.report,
        warmup.warmup,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, prog_name="distboost", message="%(prog)s %(version)s")
def main() -> None:
    """Gradient boosting on threads, processes or a Ray cluster, with XGBoost's parameters and model files.

    \b
      distboost train flights.csv --label late -p objective=binary:logistic --rounds 200 --output model.json
      distboost predict model.json tomorrow.csv --keep flight_id --output scores.csv

    Each command has its own --help.
    """
    # Imports make many objects and no garbage. Searching them, then and at the exit, is a fifth of a small job's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
