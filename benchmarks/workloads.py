"""What is trained. Parameters are XGBoost's; `libraries.py` translates them for LightGBM."""

from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks import generators, real_tables
from benchmarks.datasets import QUERY_ROWS, Data
from benchmarks.generators import continuous, documents, few_valued
from benchmarks.real_tables import RealTable

# A warm-up before the clock starts loads each library's code, starts its threads or workers, and compiles ours.
WARM_UP_ROWS, WARM_UP_ROUNDS = 2000, 2

_OBJECTIVES = {
    "binary": {"objective": "binary:logistic"},
    "regression": {"objective": "reg:squarederror"},
    "multiclass": {"objective": "multi:softprob"},
    "ranking": {"objective": "rank:ndcg", "lambdarank_num_pair_per_sample": 32},
}


@dataclass(frozen=True)
class Workload:
    title: str
    data: Data
    rounds: int
    settings: dict = field(default_factory=dict)
    evals: tuple[str, ...] = ()  # the parts, "train" or "test", whose AUC is computed after every round
    estimator: bool = False  # trained through the scikit-learn interface

    @property
    def params(self):
        trees = {} if self.settings.get("booster") == "gblinear" else {"max_depth": 6, "eta": 0.1}
        metric = {"eval_metric": "auc"} if self.evals else {}
        classes = {"num_class": self.data.classes} if self.data.task == "multiclass" else {}
        return _OBJECTIVES[self.data.task] | classes | trees | metric | self.settings

    @property
    def caption(self):
        return f"{self.title}, {self.rounds} round{'s' * (self.rounds > 1)}"

    def scaled(self, scale):
        return replace(self, data=self.data.scaled(scale))


_DENSE = Data(continuous, 1_000_000, 28)
_SAMPLING = {"subsample": 0.5, "colsample_bytree": 0.7, "colsample_bylevel": 0.7, "colsample_bynode": 0.7}
_LEAF_WISE = {"grow_policy": "lossguide", "max_leaves": 255, "max_depth": 0}

_FIXED = {
    "dense": Workload("1M x 28, depth 6", _DENSE, 100),
    "deep": Workload("2M x 50, depth 8", Data(continuous, 2_000_000, 50), 50, {"max_depth": 8}),
    "long": Workload("10M x 28, depth 6", Data(continuous, 10_000_000, 28), 50),
    "flights": Workload("Flights, depth 10", Data(None, 300_000, 10), 100, {"max_depth": 10}),
    "few-valued": Workload("Few-valued 1M x 100", Data(few_valued, 1_000_000, 100), 100),
    "leaf-wise": Workload("1M x 28, 255 leaves", _DENSE, 100, _LEAF_WISE),
    "wide": Workload("Wide 100k x 1,000", Data(continuous, 100_000, 1000), 50),
    "sparse": Workload("Sparse 500k x 20,000", Data(documents, 500_000, 20_000), 50),
    "sampled": Workload("1M x 28, sampled, AUC", _DENSE, 100, _SAMPLING, evals=("test",)),
    "regression": Workload("Regression 500k x 50", Data(continuous, 500_000, 50, "regression"), 100),
    "multiclass": Workload("10 classes 500k x 50", Data(continuous, 500_000, 50, "multiclass"), 20),
    "ranking": Workload("Ranking 500k x 50", Data(continuous, 500_000, 50, "ranking"), 100),
    "small": Workload("Small 10k x 20", Data(continuous, 10_000, 20), 500),
}


def _real(title, load, rows, features, task="binary", estimator=False):
    return Workload(title, RealTable(load, rows, features, task), 200, estimator=estimator)


_REAL = {
    "fertility": _real("Fertility 204k x 7", real_tables.fertility, 203_700, 7, "regression"),
    "opinions": _real("GSS opinions 29k x 10", real_tables.abortion_opinions, 29_400, 10, estimator=True),
    "grants": _real("Grants 6,550 x 1,502", real_tables.grants, 6550, 1502),
    "birds": _real("Bird strikes 15k x 16", real_tables.bird_strikes, 15_400, 16, estimator=True),
}


class _Shapes:
    """Seed 0 gives each figure's nominal value. Any other draws it from around that, and draws other rows."""

    def __init__(self, seed):
        self._seed, self._rng = seed, np.random.default_rng(seed)

    def near(self, nominal, factor=1.4):
        return round(nominal * factor ** self._rng.uniform(-1, 1)) if self._seed else nominal

    def data(self, generator, rows, features, task="binary", classes=10, test_rows=None, **options):
        rows = self.near(rows // QUERY_ROWS) * QUERY_ROWS
        return Data(generator, rows, self.near(features), task, classes, options, self._seed, test_rows)

    def workload(self, kind, data, rounds, settings=(), **how):
        depth = 6 + (int(self._rng.integers(-1, 2)) if self._seed else 0)
        title = f"{kind} {_short(data.rows)} x {data.features:,}, depth {depth}"
        return Workload(title, data, rounds, {"max_depth": depth, **dict(settings)}, **how)


def _short(rows):
    return f"{rows / 1e6:.2g}M" if rows >= 10**6 else f"{rows / 1e3:.0f}k" if rows >= 10**4 else f"{rows:,}"


def _seeded(seed):
    shapes = _Shapes(seed)
    near, data, workload = shapes.near, shapes.data, shapes.workload
    few, many, percent, classes = near(1000), near(20_000), near(6, 1.25), near(50)
    return {
        "categories": workload(
            f"Categories of {few:,} levels,", data(generators.categories, 300_000, 18, levels=few), 100, estimator=True
        ),
        "many-categories": workload(
            f"Categories of {many:,} levels,", data(generators.categories, 300_000, 12, levels=many), 100
        ),
        "mostly-zeros": workload(
            f"{100 - percent}% zeros", data(generators.mostly_zeros, 200_000, 300, density=percent / 100), 100
        ),
        "one-hot": workload(
            "Dense one-hot", data(generators.dense_one_hot, 200_000, 300, groups=near(15)), 100, estimator=True
        ),
        "sparse-one-hot": workload(
            "Sparse one-hot", data(generators.sparse_one_hot, 200_000, 20_000, groups=near(20)), 100
        ),
        "tf-idf": workload("TF-IDF", data(generators.tf_idf, 20_000, 10_000, words=near(80)), 50, estimator=True),
        "many-bins": workload("1,024 bins", data(continuous, 400_000, 28), 100, {"max_bin": 1024}),
        "short-wide": workload("Short and wide", data(continuous, 400, 20_000, test_rows=2000), 20),
        "narrow": workload("Narrow", data(continuous, 45_000, 9, "regression"), 300, estimator=True),
        "small-evals": workload(
            "AUC on two sets,", data(continuous, 5000, 20, test_rows=2000), 300, evals=("train", "test"), estimator=True
        ),
        "ratings": workload("Ratings", data(generators.ratings, 1_400_000, 5), 100),
        "many-classes": workload(f"{classes} classes", data(continuous, 50_000, 30, "multiclass", classes), 20),
    }


def training_workloads(seed=0):
    """Half of the generated workloads take their shapes from `seed`."""
    return _FIXED | _seeded(seed) | _REAL


TRAINING = training_workloads()

_MEDIUM = Data(continuous, 200_000, 28)
_FOREST = {"num_parallel_tree": 100, "subsample": 0.8, "colsample_bynode": 0.8, "eta": 1}
_BY_GRADIENT = {"sampling_method": "gradient_based", "subsample": 0.3}
_REVISED = {"tree_method": "hist", "updater": "grow_quantile_histmaker,refresh,prune", "subsample": 0.5, "gamma": 5}
_CLASSES = Data(continuous, 200_000, 28, "multiclass")

METHODS = {
    "approx": Workload("approx 200k x 28", _MEDIUM, 20, {"tree_method": "approx"}),
    "exact": Workload("exact 200k x 28", _MEDIUM, 10, {"tree_method": "exact"}),
    "dart": Workload("DART 200k x 28", _MEDIUM, 50, {"booster": "dart", "rate_drop": 0.1}),
    "gblinear": Workload("gblinear 1M x 28", _DENSE, 30, {"booster": "gblinear"}),
    "gblinear-sparse": Workload("gblinear 500k x 20,000", _FIXED["sparse"].data, 30, {"booster": "gblinear"}),
    "by-gradient": Workload("gradient_based 1M x 28", _DENSE, 30, _BY_GRADIENT),
    "refresh": Workload("refresh and prune 200k x 28", _MEDIUM, 30, _REVISED),
    "mart": Workload("MART (XGBoost: Newton) 200k x 28", _MEDIUM, 30, {"boosting_step": "gradient"}),
    "forest": Workload("Forest of 100, 200k x 28", _MEDIUM, 1, _FOREST),
    "vector-leaves": Workload("Vector leaves 200k x 28", _CLASSES, 30, {"multi_strategy": "multi_output_tree"}),
}
