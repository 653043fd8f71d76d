"""Learning to rank."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from distboost.errors import ParameterError
from distboost.scoring import evaluate
from distboost.sklearn.base import MatrixArguments, XGBModel
from distboost.sklearn.inputs import FitData, evaluation_sets

QUERY_COLUMN = "qid"


class XGBRanker(XGBModel):
    """Ranks the rows of each query. A data frame may carry its query ids in a column named qid, for grid searches."""

    _kind = "ranker"
    _default_objective = "rank:ndcg"

    def __init__(self, *, objective: Any = _default_objective, **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on queries given as sizes (`group`) or as an id for each row (`qid`). Weights are for each query."""
        if group is None and qid is None and not _has_query_column(X):
            raise ParameterError("Ranking needs queries: pass group or qid, or give X a column named qid.")
        if eval_group is None and eval_qid is None and not all(_has_query_column(X) for X, _ in eval_set or []):
            raise ParameterError("eval_set needs queries too: pass eval_group or eval_qid.")
        meta_info = {"group": group, "qid": qid, "weight": sample_weight, "base_margin": base_margin}
        eval_sets = evaluation_sets(
            eval_set, group=eval_group, qid=eval_qid, weight=sample_weight_eval_set, base_margin=base_margin_eval_set
        )
        return self._fit(FitData(X, y, meta_info, feature_weights), eval_sets, verbose, xgb_model)

    def score(self, X: Any, y: Any) -> float:
        """The last of `eval_metric`, or the objective's own metric, over the queries in the qid column of X."""
        if not _has_query_column(X):
            raise ParameterError("Scoring a ranker needs the queries, in a column of X named qid.")
        matrix = self._matrix(X, label=y)
        params, functions = self._training_arguments(None)
        best = self.get_booster()[: self._rounds_to_use()]
        if "custom_metric" in functions:
            matrix = matrix.as_trained(best.model.schema)  # each query's rows together
            return functions["custom_metric"](best.predict(matrix), matrix)[-1][1]
        return list(evaluate(best, matrix, params.get("eval_metric"), workers=self.workers).values())[-1]

    def _matrix_arguments(self, X: Any, label_names: tuple[str, ...] = (), **meta_info: Any) -> MatrixArguments:
        if not _has_query_column(X):
            return super()._matrix_arguments(X, label_names, **meta_info)
        if meta_info.get("qid") is not None or meta_info.get("group") is not None:
            raise ParameterError("The queries are given twice: in the qid column of X, and as qid or group.")
        if "label" in meta_info:
            meta_info["qid"] = np.asarray(X[QUERY_COLUMN])
        return super()._matrix_arguments(
            X[[name for name in X.columns if name != QUERY_COLUMN]], label_names, **meta_info
        )


def _has_query_column(X: Any) -> bool:
    return QUERY_COLUMN in getattr(X, "columns", ())
