"""The `distboost` command.

Help must appear at once, so these modules import numpy, pyarrow and all that builds on them only inside functions.
"""

import click

from distboost.cli.describe import inspect, report
from distboost.cli.program import Program
from distboost.cli.score import evaluate, predict
from distboost.cli.train import train
from distboost.cli.validate import cv
from distboost.version import __version__


@click.group(
    cls=Program,
    commands=[train, cv, predict, evaluate, inspect, report],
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
