"""Learning to rank with LambdaMART."""

from typing import ClassVar, NamedTuple

import numpy as np

from distboost.data.distributed_rows import DistributedRows, ScoredRows, cached_per_shard
from distboost.errors import DataError
from distboost.numerics.elementary import exp, log
from distboost.numerics.randomness import Purpose, stream
from distboost.numerics.reproducible_sums import ACCUMULATOR_SIZE, accumulate_at, accumulator_value, load_accumulator
from distboost.numerics.simd import LANES
from distboost.objectives import lambdamart
from distboost.objectives.base import Objective, ObjectiveState, labels_of
from distboost.objectives.intercept import NO_WEIGHT
from distboost.objectives.queries import (
    GRADE_RULE,
    NO_CUTOFF,
    allows_grades,
    as_one_query,
    discounts_of,
    gains_of,
    ideal_dcg,
    ideal_order,
    one_query_scratch,
    queries_of,
    query_sums,
    rank_rows,
)
from distboost.objectives.weighted_sums import ratios
from distboost.params import Params

_BIAS_NAMES = "ti+", "tj-"  # XGBoost's names for the position biases of a pair's more and less relevant row
_SAMPLED_POSITIONS = 32
_MIN_POSITIONS = 256
_SMALLEST_BIAS = 1e-16


class _RankingRound(NamedTuple):
    key: np.uint64
    biases: np.ndarray  # float32[2, positions]; no positions unless they are being learnt
    mean_weight: float | None  # None if all rows are one query


class _RoundResults:
    """What a shard keeps between the exchanges of one round."""

    gradients: np.ndarray  # float32[rows, 2], if all rows are one query
    position_costs: np.ndarray | None = None  # accumulators, int64[2, positions, 4]


@cached_per_shard
def _results(part: ScoredRows) -> _RoundResults:
    return _RoundResults()


class _LambdaMart(Objective):
    metric: ClassVar[int]
    metric_name: ClassVar[str] = "ndcg"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.pairing = lambdamart.LambdaRankParams(
            self.metric,
            params.lambdarank_num_pair_per_sample,
            params.lambdarank_pair_method == "mean",
            params.lambdarank_normalization,
            params.lambdarank_score_normalization,
        )

    @property
    def default_metric(self) -> str:
        return self.metric_name if self.pairing.sampled else f"{self.metric_name}@{self.pairing.pair_count}"

    def estimate_base_score(self, data: DistributedRows, outputs: int) -> np.ndarray:
        return np.zeros(outputs, np.float32)

    def prepare(self, data: DistributedRows, round_index: int, state: ObjectiveState) -> _RankingRound:
        key = stream(Purpose.PAIRS, self.params.seed, round_index) if self.pairing.sampled else np.uint64(0)
        longest, sums = zip(*data.map(_summarise_queries), strict=True)
        if sums[0] is None:
            prepared = _RankingRound(key, self._biases(state, data.rows), None)
            as_one_query(data, self._fill_one_query, prepared)
            data.exchange(_send_gradients, _receive_gradients, data.map(_row_range))
            return prepared
        if not (mean_weight := ratios(sums)[0]) > 0:
            raise DataError(NO_WEIGHT)
        return _RankingRound(key, self._biases(state, max(longest)), mean_weight)

    def fill_gradients(self, part: ScoredRows, prepared: _RankingRound, gradients: np.ndarray) -> None:
        if prepared.mean_weight is None:
            gradients[0] = _results(part).gradients
        else:
            self._fill_queries(part, prepared, queries_of(part).weights / prepared.mean_weight, gradients[0])

    def next_state(self, data: DistributedRows, state: ObjectiveState) -> ObjectiveState:
        if not self.params.lambdarank_unbiased:
            return state
        first, *others = [costs for costs in data.map(_position_costs) if costs is not None]
        for costs in others:
            accumulate_at(
                first.reshape(-1, ACCUMULATOR_SIZE), np.arange(2 * first.shape[1]), costs.reshape(-1, ACCUMULATOR_SIZE)
            )
        before = self._biases(state, first.shape[1])
        return {name: self._next_biases(before[side], first[side]) for side, name in enumerate(_BIAS_NAMES)}

    def _biases(self, state: ObjectiveState, longest: int) -> np.ndarray:
        # Keep as many as XGBoost does, so that it can continue our model. A huge count is cut to the longest query.
        top = min(self.pairing.pair_count, max(longest, _MIN_POSITIONS))
        positions = min(_SAMPLED_POSITIONS, longest) if self.pairing.sampled else top
        biases = np.ones((2, positions if self.params.lambdarank_unbiased else 0), np.float32)
        for side, name in zip(biases, _BIAS_NAMES, strict=True):
            known = state.get(name, side)[: len(side)]
            side[: len(known)] = known
        return biases

    def _next_biases(self, before: np.ndarray, sums: np.ndarray) -> np.ndarray:
        costs = [accumulator_value(load_accumulator(stored)) for stored in sums.tolist()]
        if costs[0] < _SMALLEST_BIAS:
            return before
        power = 1.0 / (1.0 + self.params.lambdarank_bias_norm)
        return np.array([exp(power * log(cost / costs[0])) if cost else 0.0 for cost in costs], np.float32)

    def _fill_one_query(self, whole: ScoredRows, prepared: _RankingRound) -> None:
        gradients = _results(whole).gradients = np.empty((whole.targets.rows, 2), np.float32)
        self._fill_queries(whole, prepared, np.ones(1), gradients)

    def _fill_queries(
        self, part: ScoredRows, prepared: _RankingRound, weights: np.ndarray, gradients: np.ndarray
    ) -> None:
        queries, (gain, discounts, ideal) = queries_of(part), self.gains(part)
        order = rank_rows(part, part.margins[0])
        rows = lambdamart.RankedQueries(part.margins[0], gain, order, queries.starts, discounts, ideal, weights)
        table = np.zeros((lambdamart.TABLE_FIELDS, (queries.longest // LANES + 1) * LANES), np.float32)
        if not (self.pairing.sampled or prepared.biases.size):
            lambdamart.top_pair_gradients(rows, self.pairing, table, gradients)
            return
        costs = _results(part).position_costs = np.zeros((*prepared.biases.shape, ACCUMULATOR_SIZE), np.int64)
        known = np.hstack([prepared.biases, np.zeros((2, 1))])
        inverses = (known >= _SMALLEST_BIAS) / np.maximum(known, _SMALLEST_BIAS)
        biases = lambdamart.PositionBias(inverses, np.zeros_like(inverses), costs)
        sampling = lambdamart.PairSampling(
            prepared.key, part.first_row, ideal_order(part), np.empty(queries.longest, np.int64)
        )
        lambdamart.batched_pair_gradients(
            rows, self.pairing, sampling, biases, lambdamart.new_pair_batch(), table, gradients
        )

    def gains(self, part: ScoredRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's gain and, for NDCG, each rank's discount and each query's ideal DCG."""
        return labels_of(part.targets, self.name)[0], np.empty(0), np.empty(0)


class LambdaRankPairwise(_LambdaMart):
    name = "rank:pairwise"
    metric = lambdamart.PAIRWISE


class LambdaRankNdcg(_LambdaMart):
    name = "rank:ndcg"
    metric = lambdamart.NDCG
    label_rule = GRADE_RULE

    def allows(self, label: np.ndarray) -> np.ndarray:
        return allows_grades(label, self.params.ndcg_exp_gain)

    def gains(self, part: ScoredRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        exponential, cutoff = self.params.ndcg_exp_gain, NO_CUTOFF if self.pairing.sampled else self.pairing.pair_count
        return gains_of(part, exponential), discounts_of(part), ideal_dcg(part, exponential, cutoff)


class LambdaRankMap(_LambdaMart):
    name = "rank:map"
    metric = lambdamart.MAP
    metric_name = "map"
    label_rule = "0 or 1"

    def allows(self, label: np.ndarray) -> np.ndarray:
        return (label == 0) | (label == 1)


@cached_per_shard
@cached_per_shard
def _summarise_queries(part: ScoredRows) -> tuple[int, np.ndarray | None]:
    """The size of the longest query, and the sums for the mean weight of the queries whose weight is not zero."""
    if part.targets.query is None:
        return 0, None
    queries = queries_of(part)
    return queries.longest, query_sums(queries.weights, np.sign(queries.weights))


def _row_range(part: ScoredRows) -> slice:
    return slice(part.first_row, part.first_row + part.targets.rows)


def _send_gradients(part: ScoredRows, ranges: list[slice]) -> list[np.ndarray | None]:
    return [None if part.shard else _results(one_query_scratch(part)).gradients[rows] for rows in ranges]


def _receive_gradients(part: ScoredRows, messages: list[np.ndarray], ranges: list[slice]) -> None:
    _results(part).gradients = messages[0]


def _position_costs(part: ScoredRows) -> np.ndarray | None:
    return _results(one_query_scratch(part) if part.targets.query is None else part).position_costs
