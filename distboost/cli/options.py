"""The options that several commands share, the types of their values, and their grouping in the help.

Most options are named after the keywords of DMatrix and Workers, and are passed on to those.
"""

import inspect
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import click

import distboost as db
from distboost.cli.console import set_quiet

Kwargs = dict[str, Any]  # the options of a group that were given, to be passed on as keywords


class OptionGroup(NamedTuple):
    heading: str
    argument: str  # the command's parameter that receives the group's Kwargs; groups may share one
    options: list[click.Option]


def option(*names: str, **details: Any) -> click.Option:
    return click.Option(names, **details)


class GroupedCommand(click.Command):
    """Shows each group of options under a heading in the help, and passes each to the function as one dict.

    An option for which the function has a parameter of its own is passed there instead.
    """

    def __init__(self, *args: Any, groups: Sequence[OptionGroup], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.groups = groups
        self.params += [each for group in groups for each in group.options]

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        named = inspect.signature(self.callback).parameters
        for group in self.groups:
            given = ctx.params.setdefault(group.argument, {})
            for each in group.options:
                if each.name not in named and (value := ctx.params.pop(each.name)) not in (None, ()):
                    given[each.name] = list(value) if each.multiple else value
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        grouped = [each for group in self.groups for each in group.options]
        own = [each for each in self.get_params(ctx) if isinstance(each, click.Option) and each not in grouped]
        for heading, _, options in [OptionGroup("Options", "", own), *self.groups]:
            with formatter.section(heading):
                formatter.write_dl([record for each in options if (record := each.get_help_record(ctx))])


class Assignment(click.ParamType):
    """NAME=VALUE, as a pair. Pairs from a config file pass as they are."""

    name = "assignment"

    def __init__(self, value_type: click.ParamType = click.STRING) -> None:
        self.value_type = value_type

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Any]:
        if isinstance(value, tuple):
            name, text = value
        else:
            name, equals, text = (part.strip() for part in value.partition("="))
            if not (name and equals and text):
                self.fail(f"{value!r} is not of the form {param.metavar if param else 'NAME=VALUE'}.", param, ctx)
        return name, self.value_type.convert(text, param, ctx)


class Duration(click.ParamType):
    """A positive number with an optional unit, converted to seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        parts = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([smhd]?)", str(value).lower())
        if not parts or not float(parts[1]):
            self.fail(f"{value!r} is not a duration above zero, such as 90s, 45m or 8h.", param, ctx)
        return float(parts[1]) * {"m": 60, "h": 3600, "d": 86400}.get(parts[2], 1)


class PortRange(click.ParamType):
    name = "first-last"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, int]:
        if not (parts := re.fullmatch(r"(\d+)(?:-(\d+))?", value)):
            self.fail(f"{value!r} is not a range of ports, such as 20000-20015.", param, ctx)
        return int(parts[1]), int(parts[2] or parts[1])


COUNT = click.IntRange(min=1)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
DURATION = Duration()


def _column(name: str, help: str, multiple: bool = False) -> click.Option:
    return option(name, metavar="COLUMN", multiple=multiple, help=help + " Repeatable." * multiple)


_COLUMNS = "Columns, by name or by position (from 0; -1 is the last)"
_BASE_MARGIN = _column("--base-margin", "Each row's starting margin, in place of the intercept.", multiple=True)
_TARGETS = [
    _column("--label", "What to predict. LIBSVM files need none.", multiple=True),
    _column("--weight", "Each row's weight."),
    _column("--qid", "Each row's query, for ranking."),
    _column("--label-lower-bound", "The shortest survival time, for survival:aft."),
    _column("--label-upper-bound", "The longest survival time, for survival:aft."),
    _BASE_MARGIN,
    option("--drop-unlabeled", is_flag=True, default=None, help="Leave out the rows whose label is missing."),
]
_DROP = _column("--drop", "Leave out this column, or those that match a pattern such as 'id_*'.", multiple=True)

TRAINING_COLUMNS = OptionGroup(
    _COLUMNS,
    "data_options",
    [
        *_TARGETS,
        _column("--features", "Use only this column, or those that match a pattern.", multiple=True),
        _DROP,
        _column("--categorical", "Treat this numeric column as categories, like text.", multiple=True),
        option("--positive-label", metavar="CLASS", help="Which of two classes the predicted probability is for."),
    ],
)
EVALUATION_COLUMNS = OptionGroup(_COLUMNS, "data_options", [*_TARGETS, _DROP])
PREDICTION_COLUMNS = OptionGroup(_COLUMNS, "data_options", [_BASE_MARGIN, _DROP])

READING = OptionGroup(
    "Reading files (most need none of these)",
    "data_options",
    [
        option(
            "--where",
            "--filters",
            "filters",
            metavar="CONDITION",
            multiple=True,
            help="Use only the rows that meet it, as in 'month<=10' or 'carrier in (AA, UA)'. Repeatable.",
        ),
        option("--version", metavar="N|TIME", help="A Delta table's version. Default: the current one."),
        option("--format", type=click.Choice(["parquet", "csv", "tsv", "libsvm", "arrow"]), help="The files' format."),
        option("--header/--no-header", default=None, help="Whether the first line names the columns."),
        option("--delimiter", metavar="CHAR", help="The character between cells."),
        option("--skip-rows", type=click.IntRange(min=0), metavar="N", help="Lines above the table, such as a title."),
        option("--encoding", metavar="NAME", help="The text encoding, if not UTF-8."),
        option("--decimal", metavar="CHAR", help="The decimal mark, if not a point."),
        option("--thousands", metavar="CHAR", help="The mark between groups of digits."),
        option("--date-format", metavar="FORMAT", help="How dates are written, as in %d/%m/%Y."),
        option("--missing", type=float, metavar="NUMBER", help="A number that stands for a missing value."),
        option(
            "--missing-text", metavar="TEXT", multiple=True, help="Text that stands for a missing value. Repeatable."
        ),
    ],
)

WORKERS = OptionGroup(
    "Workers",
    "worker_options",
    [
        option(
            "--backend",
            type=click.Choice(["threads", "processes", "ray"]),
            help="Where the work runs. Default: ray inside a Ray job or with RAY_ADDRESS set, else threads.",
        ),
        option(
            "--workers", "count", type=COUNT, metavar="N", help="How many. Default: sized to the machine or cluster."
        ),
        option("--min-workers", "min_count", type=COUNT, metavar="N", help="Start as soon as there are this many."),
        option("--max-workers", "max_count", type=COUNT, metavar="N", help="Add workers during the run, up to N."),
        option("--threads", type=COUNT, metavar="N", help="Threads in each worker."),
        option("--max-memory", metavar="SIZE", help="Memory for each worker's rows, as in 8GiB. The rest go to disk."),
        option(
            "--cache-dir", metavar="FOLDER", help="Keep the binned rows here, on each worker's disk, for later jobs."
        ),
        option("--cache-size", metavar="SIZE", help="The most that --cache-dir may hold."),
        option(
            "--max-restarts",
            type=click.IntRange(min=0),
            metavar="N",
            help="How many losses of workers to survive. Default: any, while rounds finish.",
        ),
        option(
            "--allreduce",
            type=click.Choice(["auto", "shared_memory", "driver", "reduce_scatter"]),
            help="Force one way to sum the workers' histograms. All give the same model.",
        ),
        option(
            "--cpus-per-worker", "cpus", type=float, metavar="N", help="Ray: CPUs to reserve. Default: one a thread."
        ),
        option("--gpus-per-worker", "gpus", type=float, metavar="N", help="Ray: GPUs to reserve."),
        option("--memory-per-worker", "memory", metavar="SIZE", help="Ray: memory to reserve, as in 4GiB."),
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
        option("--placement-timeout", type=DURATION, help="Ray: how long to wait for a busy cluster's resources."),
        option("--replace-timeout", type=DURATION, help="How long training waits for a lost worker's replacement."),
        option("--heartbeat-timeout", type=DURATION, help="How long a worker may go without a heartbeat."),
    ],
)

data_argument = click.argument("data", nargs=-1, required=True)
by_option = click.option(
    "--by", metavar="COLUMN", multiple=True, help="Also measure the rows of each value of this column. Repeatable."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
quiet_option = click.option(
    "--quiet", "-q", is_flag=True, expose_value=False, callback=set_quiet, help="Show no progress or notices."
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
evals_option = click.option(
    "--eval", "evals", type=Assignment(), metavar="NAME=PATH", multiple=True, help="A set to evaluate on. Repeatable."
)
stopping_option = click.option(
    "--early-stopping-rounds",
    type=COUNT,
    metavar="N",
    help="Stop after N rounds in which the last metric did not improve.",
)


def make_workers(worker_options: Kwargs, params: dict[str, Any] | None = None) -> "db.Workers":
    # Ray sets this variable for every job that it runs.
    keywords: Kwargs = {"backend": "ray" if os.environ.get("RAY_ADDRESS") else "threads"}
    if (threads := (params or {}).get("nthread", 0)) > 0:
        keywords["threads"] = threads
    keywords |= worker_options | {"resources": dict(worker_options.get("resources", ()))}
    return db.Workers(**keywords)
