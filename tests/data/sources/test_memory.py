"""Copying and hashing rows in memory on several threads."""

import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

from distboost.background import map_on_threads
from distboost.data.sources import memory
from distboost.data.sources.arrays import ArraySource, SparseSource
from distboost.data.sources.table import TableSource

FORMS = {
    "rows": ArraySource.of,
    "columns": lambda x: ArraySource.of(np.asfortranarray(x)),
    "strided": lambda x: ArraySource.of(x.repeat(2, axis=1)[:, ::2]),
    "sparse": lambda x: SparseSource.of(scipy.sparse.csr_array(x)),
    "table": lambda x: TableSource.of(pa.table({str(i): column for i, column in enumerate(x.T)})),
}


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(memory, "_TASK_BYTES", 256)


@pytest.mark.parametrize("form", FORMS)
def test_a_hash_follows_every_value_and_not_the_threads(form):
    x = np.random.default_rng(0).random((101, 7))
    source = FORMS[form](x)
    found = {replace(source, threads=threads).content_id() for threads in (0, 1, 3)}
    assert found == {source.content_id(), source.copy().content_id(), pickle.loads(pickle.dumps(source)).content_id()}
    for cell in (0, 350, x.size - 1):
        changed = x.copy()
        changed.flat[cell] += 1
        found.add(FORMS[form](changed).content_id())
    assert len(found) == 4


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(0, 3), (1, 500), (300, 11)])
def test_a_copy_keeps_the_values_and_the_order(shape, order):
    x = np.asarray(np.random.default_rng(0).random(shape), order=order)
    copy = memory.copy_of(x, 3)
    assert (np.array_equal(copy, x), copy.flags.fnc, np.shares_memory(copy, x)) == (True, x.flags.fnc, False)


def test_an_error_on_any_thread_reaches_the_caller():
    assert map_on_threads(str, range(50), 4) == list(map(str, range(50)))
    with pytest.raises(ZeroDivisionError):
        map_on_threads(lambda item: 1 / (item - 30), range(50), 4)
