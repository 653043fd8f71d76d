"""DMatrix: data, with its labels and with how to read it. Files are not read until it is used."""

import copy
import numbers
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Self

import numpy as np
import xxhash

from distboost.data import arguments
from distboost.data.batch import SparseRows, Targets
from distboost.data.category_lists import Categories
from distboost.data.dataset import Dataset, MatrixInputs, describe_inputs, holdout_rows, per_row
from distboost.data.decoding.dispatch import filter_here, has_columns
from distboost.data.filters import Labelled, Latest, RowFilter, RowMask, parse_filters
from distboost.data.from_xgboost import is_xgboost_matrix, unpack
from distboost.data.iterator import DataIter, read_batches
from distboost.data.labels import class_name, needs_classes
from distboost.data.queries import QueryGroups, QueryRuns, runs_of_ids, runs_of_sizes
from distboost.data.schema import Schema
from distboost.data.selection import Holdout, latest_rows
from distboost.data.sources.opening import CopyPolicy, open_source, single_path, split_uri
from distboost.data.spec import ROLE_KEYWORDS, ColumnKey, DataSpec, FileOptions, listed, option
from distboost.errors import DataError, ParameterError, require
from distboost.storage.files import AnyPath
from distboost.storage.outputs import check_outputs

ColumnKeys = ColumnKey | Sequence[ColumnKey]

_FLOAT_FIELDS = {keyword: role for role, keyword in ROLE_KEYWORDS.items() if role != "query"}


@dataclass
class _GetterCache:
    """What the getters need, read once and in this process rather than by the workers."""

    inputs: MatrixInputs

    @cached_property
    def without_targets(self) -> Dataset:
        return describe_inputs(self.inputs.with_spec(labelled=False))

    @cached_property
    def without_features(self) -> Dataset:
        return describe_inputs(self.inputs.with_spec(targets_only=True))

    @cached_property
    def in_input_order(self) -> Dataset:
        """Without features too, and with the rows not grouped by query."""
        return describe_inputs(self.inputs.with_spec(targets_only=True), regroup=False)

    @cached_property
    def targets(self) -> Targets:
        return self.in_input_order.read_targets()


class DMatrix:
    """Rows to train on, evaluate or score, with XGBoost's arguments, getters and setters.

    `data` is an array, a sparse matrix, a table (pandas, polars, Arrow), a Ray dataset, a `DataIter`, XGBoost's
    DMatrix, or one or more paths of files, folders or globs. `label`, `weight`, `base_margin`, `qid` and the bounds are
    arrays, or else columns by name or position. `features` keeps columns, `drop` leaves them out, and `categorical`
    takes their values as names. The options from `format` on say how files are written; docs/data.md has them all.

    `filters` keeps the rows that meet some conditions, in pyarrow's form, and `drop_unlabeled` those that have a label.
    Arrays that are given here have an entry for every row, whether it is kept or not. `version` is a Delta table's.

    Rows in memory are copied, so later changes to them have no effect. Those of a memory map are not, and a change to
    them is an error.

    `nthread` limits the threads that copy or check rows in memory. The workers read them, on threads of their own.
    `silent` has no effect, since nothing is printed.
    """

    _copy_policy = CopyPolicy.COPY

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
        features: ColumnKeys | None = None,
        drop: ColumnKeys | None = None,
        categorical: ColumnKeys | None = None,
        positive_label: Any = None,
        filters: Any = None,
        drop_unlabeled: bool = False,
        version: int | str | datetime | None = None,
        format: str | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        skip_rows: int | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        date_format: str | None = None,
        missing_text: str | Sequence[str] | None = None,
    ) -> None:
        if data_split_mode:
            raise ParameterError("data_split_mode must be 0, since distboost divides data by rows only.")
        data, in_uri = split_uri(data)
        words = [missing_text] if isinstance(missing_text, str) else missing_text
        spec = DataSpec(
            features=None if features is None else arguments.column_keys("features", features),
            drop=() if drop is None else arguments.column_keys("drop", drop),
            categorical=() if categorical is None else arguments.column_keys("categorical", categorical),
            missing=arguments.missing_value(missing),
            enable_categorical=enable_categorical is None or bool(enable_categorical),
            positive_label=None if positive_label is None else class_name(positive_label),
            files=FileOptions(
                format=format or in_uri.get("format"),
                delimiter="\t" if delimiter in ("\\t", "tab") else delimiter,
                header=header,
                skip_rows=skip_rows,
                encoding=encoding,
                decimal=decimal,
                thousands=thousands,
                date_format=date_format,
                missing_text=None if words is None else tuple(words),
                indexing_mode=in_uri.get("indexing_mode"),
            ),
        )
        self._content_key: str | None = None
        self._trained_max_bin: int | None = None
        row_filters: list[RowFilter] = [] if filters is None else [parse_filters(filters)]
        threads = int(nthread) if isinstance(nthread, numbers.Integral) else 0
        inputs, self._feature_weights = _open(data, spec, self._copy_policy, version, threads)
        self._set_inputs(inputs)
        self.set_info(
            label=in_uri.get("label_column") if label is None else label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_names=feature_names,
            feature_types=feature_types,
            feature_weights=feature_weights,
        )
        if row_filters or drop_unlabeled:
            self._filter(row_filters, drop_unlabeled)

    @classmethod
    def borrowing(cls, data: Any, **options: Any) -> Self:
        """A matrix that neither copies nor checks its rows, for a call that is done with them when it returns."""
        matrix = cls.__new__(cls)
        matrix._copy_policy = CopyPolicy.BORROW
        cls.__init__(matrix, data, **options)
        return matrix

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Set those that are not None."""
        if group is not None and qid is not None:
            raise ParameterError("Give either group or qid, not both.")
        if group is not None:
            self.set_group(group)
        if qid is not None:
            self._set("query", qid)
        if feature_names is not None:
            self.feature_names = feature_names
        # XGBoost takes a model's categories here, to match them by name. Training and prediction always do that.
        if feature_types is not None and not isinstance(feature_types, Categories):
            self.feature_types = feature_types
        fields = {"label": label, "weight": weight, "base_margin": base_margin, "feature_weights": feature_weights}
        fields |= {"label_lower_bound": label_lower_bound, "label_upper_bound": label_upper_bound}
        for field, value in fields.items():
            if value is not None:
                self.set_float_info(field, value)

    def set_float_info(self, field: str, data: Any) -> None:
        if field == "feature_weights":
            self._feature_weights = arguments.feature_weights(data)
        else:
            self._set(_role(field), data)

    set_float_info_npy2d = set_float_info

    def set_uint_info(self, field: str, data: Any) -> None:
        self.set_group(np.diff(data) if _group_field(field) == "group_ptr" else data)

    def set_label(self, label: Any) -> None:
        self._set("label", label)

    def set_weight(self, weight: Any) -> None:
        """One weight for each row; when ranking, for each query."""
        self._set("weight", weight)

    def set_base_margin(self, margin: Any) -> None:
        self._set("base_margin", margin)

    def set_group(self, group: Any) -> None:
        """The number of rows in each query."""
        self._set("query", None)
        self._set_inputs(replace(self.inputs, queries=runs_of_sizes(group)))

    def get_float_info(self, field: str) -> np.ndarray:
        """A copy of the values, in input order; empty if there are none."""
        if field == "feature_weights":
            return np.empty(0, np.float32) if self._feature_weights is None else self._feature_weights.copy()
        role = _role(field)
        array = self.inputs.arrays.get(role)
        if array is None or (role == "label" and (array.dtype.kind == "U" or needs_classes(self.inputs.spec))):
            array = getattr(self._cache.targets, role)
        if array is None:
            return np.empty(0, np.float32)
        if role == "weight" and (queries := self._queries()) is not None and len(array) == queries.starts[-1]:
            array = (array if queries.order is None else array[queries.order])[queries.starts[:-1]]
        array = np.array(array.T, np.float32, order="C")
        return array if role in ("label", "base_margin") and array.shape[1] > 1 else array.ravel()

    def get_uint_info(self, field: str) -> np.ndarray:
        queries = self._queries()
        starts = np.empty(0, np.uint32) if queries is None else queries.starts.astype(np.uint32)
        return starts if _group_field(field) == "group_ptr" else np.diff(starts)

    def get_label(self) -> np.ndarray:
        """The labels; for text labels, the codes of their classes."""
        return self.get_float_info("label")

    def get_weight(self) -> np.ndarray:
        return self.get_float_info("weight")

    def get_base_margin(self) -> np.ndarray:
        return self.get_float_info("base_margin")

    def get_group(self) -> np.ndarray:
        return self.get_uint_info("group")

    def get_data(self) -> Any:
        """The decoded features as a scipy CSR matrix, in which missing values are absent."""
        sparse, dataset = require("scipy.sparse", purpose="DMatrix.get_data"), self._cache.without_targets
        batches = [SparseRows.of(batch.values) for batch in dataset.blocks(1)[0].batches()]
        starts, features, values = SparseRows.concatenate(batches)
        return sparse.csr_matrix((values, features, starts), shape=(dataset.rows, dataset.schema.feature_count))

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """The names of the codes in `get_data`. Unlike in XGBoost, `to_arrow` works without `export_to_arrow`."""
        return Categories(self._cache.without_targets.schema)

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """`(starts, values)`: the cuts of feature f are `values[starts[f]:starts[f + 1]]`.

        They are found anew, in this process, for the `max_bin` that the matrix was last trained with.
        """
        return self._cuts(self._trained_max_bin)

    def save_binary(self, fname: AnyPath, silent: bool = True) -> None:
        """Write the rows, with their targets, queries and features' names and types, for `DMatrix(fname)` to load."""
        from distboost.data.saved import save_matrix

        check_outputs({"fname": fname}, self.paths())
        cache = _GetterCache(self.inputs)
        save_matrix(fname, self.inputs.spec, cache.without_targets, cache.in_input_order, self._feature_weights)

    def num_row(self) -> int:
        rows = self._known_rows()
        return self._cache.without_features.rows if rows is None else rows

    def num_col(self) -> int:
        return self._cache.without_targets.schema.feature_count

    def num_nonmissing(self) -> int:
        values = (batch.values for batch in self._cache.without_targets.blocks(1)[0].decoded())
        return sum(int(np.sum(part == part)) if isinstance(part, np.ndarray) else len(part.values) for part in values)

    @property
    def feature_names(self) -> Sequence[str] | None:
        names = self.inputs.spec.feature_names or self._cache.without_targets.schema.feature_names
        return None if names is None else list(names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._set_inputs(self.inputs.with_spec(feature_names=None if names is None else arguments.feature_names(names)))

    @property
    def feature_types(self) -> Sequence[str] | None:
        types = self.inputs.spec.feature_types or self._cache.without_targets.schema.feature_types
        return None if types is None else list(types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        types = [types] * self.num_col() if isinstance(types, str) else types
        self._set_inputs(self.inputs.with_spec(feature_types=None if types is None else arguments.feature_types(types)))

    @property
    def feature_weights(self) -> np.ndarray | None:
        return self._feature_weights

    def slice(self, rindex: Any, allow_groups: bool = False) -> Self:
        """These rows, in this order, with their targets. With `allow_groups` they keep their queries."""
        queries = self._queries()
        if queries is not None and not allow_groups:
            raise DataError("Slicing would cut queries apart. Give allow_groups=True if that is meant.")
        rows, count = np.asarray(rindex), self.num_row()
        if rows.ndim != 1 or (len(rows) and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count)):
            raise DataError(f"slice takes a list of row numbers from 0 to {count - 1}.")
        rows = rows.astype(np.int64)
        selected = rows if self.inputs.selected is None else self._cache.in_input_order.source_rows()[rows]
        return self._derived(replace(self._with_targets_of(rows, count, queries), selected=selected))

    def holdout(self, fraction: float, by: ColumnKey | None = None) -> tuple[Self, Self]:
        """Split into a training set and a validation set of about this share of the rows, or of the queries.

        A fixed hash of the row number decides, so the split is the same for any files, workers and seed. With `by`,
        the validation set has instead the rows that are latest in that column. Equal values stay together.
        """
        if not 0 < fraction < 1:
            raise ParameterError(f"The fraction to hold out must lie between 0 and 1, not {fraction!r}.")
        inputs = self.inputs
        if by is not None:
            return self._holdout_latest(fraction, by)
        sides = Holdout(fraction, False), Holdout(fraction, True)
        if inputs.selected is None and not inputs.arrays and inputs.queries is None:
            train, valid = (self._derived(replace(inputs, selected=side)) for side in sides)
        else:
            train, valid = (self.slice(holdout_rows(side, self.num_row(), self._queries()), True) for side in sides)
        return train, valid

    def times(self, by: ColumnKey) -> np.ndarray:
        """Each row's value in a column, as a number that keeps their order."""
        inputs = self.inputs
        times = filter_here(inputs.source, inputs.spec, inputs.spec, "by").times(_one_column(by))
        return times[self._cache.in_input_order.source_rows()]

    def as_trained(self, reference: Schema | None = None) -> Self:
        """This matrix with its rows in the order of training, and with the reference's codes for its classes."""
        matrix = self
        self._set_inputs(self.inputs)  # files may have changed since the getters last read them
        if reference is not None and (reference.class_names or reference.query_names):
            matrix = self._derived(self.inputs.with_spec(reference=reference))
        queries = matrix._queries()
        return matrix if queries is None or queries.order is None else matrix.slice(queries.order, allow_groups=True)

    def paths(self) -> list[str]:
        """Every file that would be read, found by listing alone."""
        return [file.name for file in getattr(self.inputs.source, "all_files", list)()]

    def table_version(self) -> tuple[str, int] | None:
        """The id of the Delta table that the rows are from, and the version that is read. None for other data."""
        return getattr(self.inputs.source, "pinned", None)

    def at_version(self, earlier: Sequence[Any] | None) -> Self:
        """This matrix of an earlier `table_version`, if that is of the same table and no version was stated."""
        if earlier is None or self.table_version() is None:
            return self
        source = self.inputs.source.at(*earlier)  # type: ignore[attr-defined]
        return self if source is self.inputs.source else self._derived(replace(self.inputs, source=source))

    def check_trainable(self, max_bin: int) -> None:
        """Refuse to be a training set with this many bins, if the matrix was made for something else."""
        self._trained_max_bin = max_bin

    def content_key(self) -> str:
        """A string that changes when the rows, their targets or the way they are read do. Files go by size and time."""
        inputs = self.inputs
        digest = xxhash.xxh3_128(repr((inputs.source.content_id(), inputs.spec, sorted(inputs.arrays))).encode())
        arrays = [inputs.arrays[role] for role in sorted(inputs.arrays)]
        for part in (*arrays, *(inputs.queries or ()), inputs.selected):
            if isinstance(part, np.ndarray):
                digest.update(f"{part.dtype}{part.shape}".encode())
                digest.update(part.tobytes())
            else:
                digest.update(repr(part).encode())
        if self._content_key not in (None, digest.hexdigest()):
            self._set_inputs(inputs)
        self._content_key = digest.hexdigest()
        return self._content_key

    def _filter(self, filters: list[RowFilter], drop_unlabeled: bool) -> None:
        """The workers apply the filters, unless targets are given as arrays. Those must be cut down now."""
        inputs = self.inputs
        label = inputs.arrays.get("label") if drop_unlabeled else None
        if drop_unlabeled and label is None:
            filters.append(Labelled(inputs.spec.roles.get("label", ())))
        filtered = inputs.with_spec(filters=tuple(filters))
        if not inputs.arrays and inputs.queries is None:
            return self._set_inputs(filtered)
        kept = filter_here(inputs.source, inputs.spec, filtered.spec, "filters").kept() if filters else None
        if label is not None:
            from distboost.data.decoding.filtering import report_unlabelled

            label = label if kept is None else per_row("label", label, len(kept), None)
            passed = np.ones(label.shape[1], np.bool_) if kept is None else kept
            kept = passed & ~(label == "" if label.dtype.kind == "U" else label != label).any(axis=0)
            report_unlabelled(Labelled(()), int(np.sum(passed) - np.sum(kept)), int(np.sum(kept)))
        assert kept is not None
        return self._set_inputs(self._keeping(kept))

    def _holdout_latest(self, fraction: float, by: ColumnKey) -> tuple[Self, Self]:
        inputs = self.inputs
        key = _one_column(by)
        if inputs.selected is None and not inputs.arrays and inputs.queries is None:
            filters = ((*inputs.spec.filters, Latest(key, fraction, side)) for side in (False, True))
            train, valid = (self._derived(inputs.with_spec(filters=each)) for each in filters)
            return train, valid
        later = latest_rows(self.times(key), fraction, self._queries(), key)
        return self._derived(self._keeping(~later)), self._derived(self._keeping(later))

    def _keeping(self, kept: np.ndarray) -> MatrixInputs:
        """Only the marked rows. Unlike in a slice, the others have no say in a table's schema, and are not checked."""
        inputs, rows = self.inputs, np.flatnonzero(kept)
        if inputs.selected is not None:
            return self.slice(rows, allow_groups=True).inputs
        weights = inputs.arrays.get("weight")
        by_query = weights is not None and len(weights) != len(kept)
        runs = inputs.queries
        queries = QueryGroups.of(runs) if runs is not None else self._queries() if by_query else None
        if runs is not None and runs.sizes.sum() != len(kept):
            raise DataError(f"The queries hold {runs.sizes.sum():,} rows, but the data has {len(kept):,}.")
        inputs = self._with_targets_of(rows, len(kept), queries)
        if inputs.spec.column_options() or has_columns(inputs.source, inputs.spec):
            return inputs.with_spec(filters=(*inputs.spec.filters, RowMask.of(kept)))
        return replace(inputs, selected=rows)

    def _with_targets_of(self, rows: np.ndarray, count: int, queries: QueryGroups | None) -> MatrixInputs:
        """The inputs with only these rows' entries in the targets that are arrays."""
        inputs = self.inputs
        arrays = {role: per_row(role, array, count, queries).take(rows, -1) for role, array in inputs.arrays.items()}
        runs = None if inputs.queries is None else QueryRuns.of(inputs.queries.per_row()[rows])
        return replace(inputs, arrays=arrays, queries=runs)

    def _set_inputs(self, inputs: MatrixInputs) -> None:
        self.inputs = inputs
        self._cache = _GetterCache(inputs)

    def _derived(self, inputs: MatrixInputs) -> Self:
        matrix = copy.copy(self)
        matrix._set_inputs(inputs)
        return matrix

    def _set(self, role: str, value: Any) -> None:
        """Set a target from columns or from an array. None, or an empty array, clears it."""
        inputs, rows = self.inputs, self._known_rows()
        roles = {name: keys for name, keys in inputs.spec.roles.items() if name != role}
        arrays = {name: array for name, array in inputs.arrays.items() if name != role}
        runs = None if role == "query" else inputs.queries
        if arguments.names_columns(value, rows):
            roles[role] = arguments.column_keys(ROLE_KEYWORDS[role], value)
        elif value is not None and role == "query":
            runs = runs_of_ids(value)
        elif value is not None and ((array := arguments.target_array(role, value)).size or rows == 0):
            arrays[role] = array if rows is None or role == "weight" else per_row(role, array, rows, None)
        # A column that held a label must not turn into a feature when an array takes its place.
        replaced = inputs.spec.roles.get(role, ())
        drop = inputs.spec.drop + tuple(key for key in replaced if key not in roles.get(role, ()))
        spec = replace(inputs.spec, roles=roles, drop=drop)
        names = arguments.column_names(value) if role == "label" else inputs.label_names
        self._set_inputs(replace(inputs, spec=spec, arrays=arrays, queries=runs, label_names=names))

    def _known_rows(self) -> int | None:
        selected = self.inputs.selected
        if selected is None:
            return None if self.inputs.spec.filters else self.inputs.source.rows
        return None if isinstance(selected, Holdout) else len(selected)

    def _cuts(self, max_bin: int | None) -> tuple[np.ndarray, np.ndarray]:
        from distboost.data.binning.plan import list_cuts  # imports numba

        dataset = describe_inputs(self.inputs)
        return list_cuts(dataset, dataset.blocks(1)[0], max_bin)

    def _queries(self) -> QueryGroups | None:
        return self._cache.without_features.queries


class QuantileDMatrix(DMatrix):
    """A DMatrix for a set number of bins. It keeps no copy of rows in memory, so a change to them is an error.

    `ref` marks an evaluation set. Those always get the cuts of the training set.
    """

    _copy_policy = CopyPolicy.CHECK

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        max_quantile_batches: int | None = None,
        **options: Any,
    ) -> None:
        if ref is not None:
            check_matrix("ref", ref)
        if max_quantile_batches is not None:
            warnings.warn("max_quantile_batches has no effect: the cuts come from all the batches.", stacklevel=2)
        super().__init__(data, label, **options)
        self.max_bin = max_bin
        self.ref = ref

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        return self._cuts(self.max_bin or self._trained_max_bin) if self.ref is None else self.ref.get_quantile_cut()

    def check_trainable(self, max_bin: int) -> None:
        if self.ref is not None:
            raise ParameterError(
                "A training set gets cuts from its own rows, so it cannot have a ref. Give ref to evaluation sets only."
            )
        if self.max_bin not in (None, max_bin):
            raise ParameterError(
                f"The QuantileDMatrix has max_bin={self.max_bin}, but the parameters have max_bin={max_bin}. "
                "Give both the same value."
            )
        super().check_trainable(max_bin)


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """XGBoost's matrix for data beyond memory. Here it is a QuantileDMatrix, since any matrix can train from disk."""

    def __init__(self, data: Any, *, cache_host_ratio: float | None = None, **options: Any) -> None:
        if cache_host_ratio is not None:
            warnings.warn("cache_host_ratio has no effect. Workers(max_memory=) limits the memory.", stacklevel=2)
        super().__init__(data, **options)


def check_matrix(subject: str, value: Any) -> None:
    if is_xgboost_matrix(value):
        raise ParameterError(
            f"{subject} must be a distboost.DMatrix, not an xgboost.{type(value).__name__}. Copy it with "
            "distboost.DMatrix(matrix)."
        )
    if not isinstance(value, DMatrix):
        raise ParameterError(f"{subject} must be a DMatrix, not a {type(value).__name__}.")


def _open(
    data: Any, spec: DataSpec, policy: CopyPolicy, version: Any, threads: int
) -> tuple[MatrixInputs, np.ndarray | None]:
    """The rows. An iterator or another matrix also brings targets, and the weights of the features."""
    if not spec.files.given() and version is None:  # `open_source` refuses those for other data
        if isinstance(data, DataIter):
            return read_batches(data, spec, DMatrix.borrowing)
        if is_xgboost_matrix(data):
            rows, info = unpack(data)
            copied = DMatrix.borrowing(rows, **info)
            names, types = copied.inputs.spec.feature_names, copied.inputs.spec.feature_types
            missing = np.nan if spec.missing is None else spec.missing  # XGBoost has settled what is missing
            spec = replace(spec, feature_names=names, feature_types=types, missing=missing)
            return replace(copied.inputs, spec=spec), copied.feature_weights
        if (path := single_path(data)) is not None:
            from distboost.data.saved import load_matrix

            if loaded := load_matrix(path, spec):
                return loaded
    return MatrixInputs(open_source(data, spec.files, policy, version, threads), spec, {}), None


def _one_column(by: ColumnKey) -> ColumnKey:
    if len(keys := arguments.column_keys("by", by)) != 1:
        raise ParameterError(f"{option('by')} takes one column, not {by!r}.")
    return keys[0]


def _role(field: str) -> str:
    if field not in _FLOAT_FIELDS:
        raise ParameterError(f"{field!r} is none of {listed([*_FLOAT_FIELDS, 'feature_weights'])}.")
    return _FLOAT_FIELDS[field]


def _group_field(field: str) -> str:
    if field not in ("group", "group_ptr"):
        raise ParameterError(f"{field!r} is neither 'group' nor 'group_ptr'.")
    return field
