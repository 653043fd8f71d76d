"""`distboost train --dry-run`: how the data would be read, all its problems, and the memory that training needs."""

import copy
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypedDict

from distboost.checkpoint.manager import CheckpointConfig, CheckpointManager
from distboost.cli.console import echo, echo_table
from distboost.data.batch import Block
from distboost.data.dataset import Dataset, describe
from distboost.data.filters import Conditions, Labelled, Latest, RowFilter
from distboost.data.matrix import DMatrix
from distboost.data.schema import Schema
from distboost.data.sources.base import Scan
from distboost.data.spec import AbsentColumn, ColumnError, ColumnKey, DataSpec, TargetError
from distboost.distributed.cluster import Cluster
from distboost.distributed.memory import estimate_bytes
from distboost.engine.default_objective import (
    classifying_binary_labels,
    has_binary_label,
    with_binary_label,
    with_classes,
)
from distboost.errors import DataError, DistboostError, counted
from distboost.objectives.registry import make_objective
from distboost.training.arguments import inherit_params, load_base_model
from distboost.training.new_categories import describe_new_categories, new_categories
from distboost.workers import Workers

SHOWN_COLUMNS = 1000


class DryRun(TypedDict):
    """What `--json` prints."""

    rows: int
    features: int
    evaluation_rows: dict[str, int]
    objective: str
    columns: list[dict[str, str]]
    classes: dict[str, int] | None
    new_categories: dict[str, list[str]]
    estimated_bytes: int
    problems: list[str]


class _Checker:
    """Reads a matrix again and again, each time without the cause of the last error, until all its rows can be read."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self.problems: dict[str, None] = {}  # in order, and each once
        self.columns: list[ColumnKey] = []  # those that the problems are about

    def read(
        self, matrix: DMatrix, reference: Schema | None, *, extend: bool = False
    ) -> tuple[Dataset, dict[str, int] | None] | None:
        """The data set and its classes. None if a problem remains that cannot be got round."""
        matrix, spec = copy.copy(matrix), matrix.inputs.spec
        for column in self.columns:
            spec = _without(spec, column, stored=False)
        while True:
            matrix.inputs = replace(matrix.inputs, spec=spec)
            try:
                dataset = describe(matrix, self._scan, reference, extend=extend)
                return dataset, dataset.class_counts(self._scan)
            except DataError as error:
                spec = self._note(error, spec)
            if spec == matrix.inputs.spec:
                return None

    def _note(self, first: DataError, spec: DataSpec) -> DataSpec:
        for error in [first, *first.others] if isinstance(first, ColumnError) else [first]:
            self.problems[str(error)] = None
            if isinstance(error, TargetError):
                spec = replace(spec, checks_targets=False)
            elif isinstance(error, ColumnError) and error.column is not None:
                self.columns.append(error.column)
                spec = _without(spec, error.column, stored=not isinstance(error, AbsentColumn))
        return spec


def _without(spec: DataSpec, column: ColumnKey, *, stored: bool) -> DataSpec:
    """The options with no mention of the column but, if the data has it, to drop it."""

    def others(keys: Iterable[ColumnKey]) -> tuple[ColumnKey, ...]:
        return tuple(key for key in keys if str(key).casefold() != str(column).casefold())

    roles = {role: others(keys) for role, keys in spec.roles.items() if others(keys)}
    return replace(
        spec,
        roles=roles,
        features=others(spec.features or ()) or None,
        drop=others(spec.drop) + (column,) * stored,
        categorical=others(spec.categorical),
        positive_label=spec.positive_label if "label" in roles else None,
        filters=tuple(each for each in spec.filters if others(_columns_of(each)) == _columns_of(each)),
    )


def _columns_of(row_filter: RowFilter) -> tuple[ColumnKey, ...]:
    if isinstance(row_filter, Conditions):
        return tuple(condition.column for each in row_filter.alternatives for condition in each)
    if isinstance(row_filter, Latest):
        return (row_filter.column,)
    return row_filter.columns if isinstance(row_filter, Labelled) else ()


def dry_run(
    matrix: DMatrix,
    sets: dict[str, DMatrix],
    given: dict[str, Any],
    workers: Workers,
    xgb_model: str | None,
    checkpoint_options: dict[str, Any],
) -> tuple[DryRun | None, list[str]]:
    """What was found, unless the problems left nothing to show, and the problems."""
    checkpoints = CheckpointConfig.parse(**checkpoint_options)
    base, base_path = load_base_model(xgb_model)
    params = inherit_params(base, given)
    checkpoint = CheckpointManager(checkpoints, base_path).peek() if checkpoints and checkpoints.resume else None
    if checkpoint and "objective" not in params.given():
        params = params.updated({"objective": checkpoint.model.params.objective}, warn=False)
    cluster = Cluster(workers)
    checker = _Checker(cluster.scan)
    versions = checkpoint.state.table_versions if checkpoint else {}
    read = checker.read(matrix.at_version(versions.get("")), base.schema if base else None, extend=base is not None)
    if read is None:
        return None, list(checker.problems)
    (dataset, classes), refused = read, set(checker.columns)
    schema, outputs = dataset.schema, 1
    if not checker.problems and not any(column.role.startswith("label") for column in dataset.columns):
        checker.problems["The data has no label. Name its column with --label."] = None
    try:
        params = with_classes(params.for_features(schema.feature_names, schema.feature_count), schema.class_names)
        if base is None:
            with classifying_binary_labels():
                params = with_binary_label(params, lambda: _is_binary(dataset, classes, cluster))
        outputs = make_objective(params).outputs(max(dataset.label_columns, 1))
    except DistboostError as error:
        checker.problems[str(error)] = None
    others = {}
    for name, each in sets.items():
        if each is not matrix and (read := checker.read(each.at_version(versions.get(name)), schema)):
            others[name] = read[0]
    columns = (column._replace(role="refused") if column.name in refused else column for column in dataset.columns)
    found: DryRun = {
        "rows": dataset.rows,
        "features": schema.feature_count,
        "evaluation_rows": {name: each.rows for name, each in others.items()},
        "objective": params.objective,
        "columns": [column._asdict() for column in columns],
        "classes": classes,
        "new_categories": new_categories(base.schema, schema) if base else {},
        "estimated_bytes": sum(estimate_bytes(each, outputs) for each in (dataset, *others.values())),
        "problems": list(checker.problems),
    }
    return found, found["problems"]


def _is_binary(dataset: Dataset, classes: dict[str, int] | None, cluster: Cluster) -> bool:
    if dataset.label_columns > 1:  # their classes are not counted
        return all(cluster.scan(_has_binary_labels, dataset.blocks(cluster.shard_count)))
    return classes is not None and classes.keys() <= {"0", "1"}


def _has_binary_labels(block: Block) -> bool:
    return all(has_binary_label(batch.targets) for batch in block.batches())


def print_dry_run(found: DryRun) -> None:
    columns, rows = found["columns"], found["rows"]
    echo_table([("Column", "Role", "Type"), *(list(column.values()) for column in columns[:SHOWN_COLUMNS])])
    if len(columns) > SHOWN_COLUMNS:
        echo(f"... and {len(columns) - SHOWN_COLUMNS:,} more, which --json lists.")
    if classes := found["classes"]:
        echo()
        echo_table([("Class", "Rows", "Share"), *((name, f"{n:,}", f"{n / rows:.1%}") for name, n in classes.items())])
    echo()
    echo(f"{counted(rows, 'row')} and {counted(found['features'], 'feature')} to train on, with {found['objective']}.")
    for name, size in found["evaluation_rows"].items():
        echo(f"{counted(size, 'row')} to evaluate on, as {name}.")
    if line := describe_new_categories(found["new_categories"]):
        echo(line)
    echo(f"The data needs about {math.ceil(found['estimated_bytes'] / 1e6):,} MB of memory over all workers.")
