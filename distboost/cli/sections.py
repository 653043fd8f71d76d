"""The options that several commands share. Their names are the keywords of DMatrix and Workers."""

import click

from distboost.cli.command import Section, option
from distboost.cli.program import hush
from distboost.cli.values import COUNT, DURATION, SIZE, Assignment, PortRange


def _column(name: str, help: str, multiple: bool = False) -> click.Option:
    return option(name, metavar="COLUMN", multiple=multiple, help=help + " Repeatable." * multiple)


_COLUMNS = "Columns, by name or by position (from 0; -1 is the last)"
_BASE_MARGIN = _column("--base-margin", "Each row's starting margin, in place of the intercept.", multiple=True)
_TARGETS = [
    _column("--label", "What to predict. LIBSVM files need none.", multiple=True),
    _column("--weight", "Each row's weight."),
    _column("--qid", "Each row's query, for ranking."),
    _column("--label-lower-bound", "The least survival time, for survival:aft."),
    _column("--label-upper-bound", "The greatest survival time, for survival:aft."),
    _BASE_MARGIN,
]
_DROP = _column("--drop", "Leave this column out.", multiple=True)

TRAINING_COLUMNS = Section(
    _COLUMNS,
    "reading",
    [
        *_TARGETS,
        _column("--features", "Use only these as features.", multiple=True),
        _DROP,
        _column("--categorical", "Treat these numbers as categories. Text always is.", multiple=True),
        option("--positive-label", metavar="CLASS", help="Which of two classes the probability is of."),
    ],
)
EVALUATION_COLUMNS = Section(_COLUMNS, "reading", [*_TARGETS, _DROP])
PREDICTION_COLUMNS = Section(_COLUMNS, "reading", [_BASE_MARGIN, _DROP])

READING = Section(
    "Reading files (most need none of these)",
    "reading",
    [
        option("--format", type=click.Choice(["parquet", "csv", "tsv", "libsvm", "arrow"]), help="The files' format."),
        option("--header/--no-header", default=None, help="Whether the first line names the columns."),
        option("--delimiter", metavar="CHAR", help="What stands between cells."),
        option("--skip-rows", type=click.IntRange(min=0), metavar="N", help="Lines above the table, such as a title."),
        option("--encoding", metavar="NAME", help="The text encoding, if not UTF-8."),
        option("--decimal", metavar="CHAR", help="The decimal mark, if not a point."),
        option("--thousands", metavar="CHAR", help="The mark between groups of digits."),
        option("--date-format", metavar="FORMAT", help="How dates are written, as in %d/%m/%Y."),
        option("--missing", type=float, metavar="NUMBER", help="A number that stands for a missing value."),
        option("--missing-text", metavar="TEXT", multiple=True, help="A text that does. Repeatable."),
    ],
)

CLUSTER = Section(
    "Workers",
    "cluster",
    [
        option(
            "--backend",
            type=click.Choice(["threads", "processes", "ray"]),
            help="Where the work runs. Default: ray inside a Ray job or with RAY_ADDRESS set, else threads.",
        ),
        option(
            "--workers", "count", type=COUNT, metavar="N", help="How many. Default: sized to the machine or cluster."
        ),
        option("--threads", type=COUNT, metavar="N", help="Threads in each worker."),
        option("--max-restarts", type=click.IntRange(min=0), metavar="N", help="Lost workers to survive. Default: 10."),
        option(
            "--cpus-per-worker", "cpus", type=float, metavar="N", help="Ray: CPUs to reserve. Default: one a thread."
        ),
        option("--gpus-per-worker", "gpus", type=float, metavar="N", help="Ray: GPUs to reserve."),
        option("--memory-per-worker", "memory", type=SIZE, help="Ray: memory to reserve, as in 4GiB."),
        option(
            "--resources-per-worker",
            "resources",
            type=Assignment(click.FLOAT),
            metavar="NAME=AMOUNT",
            multiple=True,
            help="Ray: a custom resource to reserve. Repeatable.",
        ),
        option("--ports", type=PortRange(), help="Ray: the ports on which workers may listen, for firewalls."),
        option("--start-timeout", type=DURATION, help="How long workers may take to start."),
        option("--placement-timeout", type=DURATION, help="Ray: how long a busy cluster has to make room."),
        option(
            "--replace-timeout", type=DURATION, help="How long to wait for a place for a lost worker's replacement."
        ),
        option("--heartbeat-timeout", type=DURATION, help="How long a worker may give no sign of life."),
    ],
)

data_argument = click.argument("data", nargs=-1, required=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
quiet_option = click.option(
    "--quiet", "-q", is_flag=True, expose_value=False, callback=hush, help="Show no progress or notices."
)
rounds_option = click.option(
    "--rounds", type=click.IntRange(min=0), default=100, show_default=True, metavar="N", help="Boosting rounds."
)
params_option = click.option(
    "-p",
    "--param",
    "params",
    type=Assignment(),
    metavar="KEY=VALUE",
    multiple=True,
    help="One of XGBoost's parameters, as in -p max_depth=8. Repeatable.",
)
stopping_option = click.option(
    "--early-stopping-rounds", type=COUNT, metavar="N", help="Stop after N rounds without a better last metric."
)
