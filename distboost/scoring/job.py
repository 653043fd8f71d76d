"""What predicting and evaluating both begin with."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from distboost.booster import Booster, ModelSource
from distboost.data.matrix import DMatrix
from distboost.engine.cluster import Cluster
from distboost.model.model import Model
from distboost.workers import Workers


def as_model(source: Booster | ModelSource) -> Model:
    return Booster(model_file=source).model


def as_matrix(data: Any) -> DMatrix:
    return data if isinstance(data, DMatrix) else DMatrix(data)


@contextmanager
def cluster_of(workers: Workers | None, model: Model) -> Iterator[Cluster]:
    """The given workers, which stay as they are, or else this process's threads."""
    with ExitStack() as stack:
        threads = model.params.nthread if model.params.nthread > 0 else None
        yield Cluster(workers or stack.enter_context(Workers(threads=threads)))
