"""Text is parsed once while a cache is open, and nothing but the speed depends on that."""

import os
import resource
import tempfile
from collections import Counter

import numpy as np
import psutil
import pytest

from distboost import DataError, DMatrix
from distboost.data.dataset import describe
from distboost.data.decoding import tables
from distboost.data.sources import chunk_cache, csv, libsvm
from distboost.data.sources.base import Projection, scan_here
from distboost.data.sources.chunk_cache import SpillCache, open_chunk_cache
from tests.data.reading import assert_same_rows, decode, read, write

pytestmark = pytest.mark.usefixtures("small_chunks")

LINES = ["size,count,town,day,y"] + [
    f"{i / 10},{'' if i % 7 == 3 else i},town {i % 5},2024-01-{1 + i % 28:02},{i % 2}" for i in range(600)
]


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.csv", "\n".join(LINES))


@pytest.fixture
def parses(monkeypatch):
    """How often the chunk at each offset was parsed."""
    counts = Counter()

    def counting(parse):
        return lambda fragment, how, offset, chunk: counts.update([offset]) or parse(fragment, how, offset, chunk)

    for fragment in (csv.CsvFragment, libsvm.LibsvmFragment):
        monkeypatch.setattr(fragment, "_parse", counting(fragment._parse))
    return counts


@pytest.fixture
def on_disk(monkeypatch):
    monkeypatch.setattr(chunk_cache, "reader_bytes", lambda: 0)


@pytest.mark.parametrize("memory", [0, 8000, 2**26])
@pytest.mark.parametrize("small_file", [0, 2**30])
def test_each_chunk_is_parsed_once(path, parses, monkeypatch, memory, small_file):
    expected = read(DMatrix(path, "y"))
    parses.clear()
    monkeypatch.setattr(chunk_cache, "reader_bytes", lambda: memory)
    monkeypatch.setattr(csv, "_SMALL_BYTES", small_file)
    _cache = open_chunk_cache()
    for blocks in (1, 7):
        assert_same_rows(read(DMatrix(path, "y"), blocks=blocks), expected)
    del parses[min(parses)]  # the check of precision looks at the first chunk's exact values
    assert len(parses) > 30 and set(parses.values()) == {1}


def test_libsvm_is_parsed_once(tmp_path, parses, on_disk):
    matrix = DMatrix(write(tmp_path / "a.libsvm", "".join(f"{i % 2} 3:{i} 1:0.{i}\n" for i in range(500))))
    expected = read(matrix)
    parses.clear()
    _cache = open_chunk_cache()
    assert_same_rows(read(matrix), expected)
    assert len(parses) > 10 and set(parses.values()) == {1}


@pytest.mark.parametrize(
    "projection",
    [
        Projection(("size", "count"), skips_empty_rows=True),
        Projection(("count",), ("size",), ("y",), skips_empty_rows=True),
        Projection(("day",), ("town",), skips_empty_rows=True),
        Projection(("size",)),
        Projection(names=("town",), skips_empty_rows=True),
    ],
)
def test_any_projection_gives_what_it_gives_without_a_cache(path, on_disk, projection):
    [block] = describe(DMatrix(path, "y", drop=["day"])).blocks(1)
    fragment = block.source.fragments[2].between(1, 9)
    expected = list(fragment.read(projection))
    _cache = open_chunk_cache()
    decode(describe(DMatrix(path, "y", drop=["day"])))
    assert list(fragment.read(projection)) == expected


def test_large_values_keep_their_precision(tmp_path, on_disk):
    path = write(tmp_path / "a.csv", "time,y\n" + "".join(f"{1_700_000_000 + i},{i % 2}\n" for i in range(600)))
    _cache = open_chunk_cache()
    with pytest.raises(DataError, match="runs only from 1700000000 to 1700000599"):
        describe(DMatrix(path, "y"))


def test_dropped_chunks_give_their_disk_back(path, on_disk):
    expected, files = read(DMatrix(path, "y")), psutil.Process().num_fds()
    _cache = open_chunk_cache()
    dataset = describe(DMatrix(path, "y"))
    chunk_cache.drop_kept_chunks()
    np.testing.assert_array_equal(decode(dataset).values, expected[1])
    assert psutil.Process().num_fds() == files


def test_other_options_and_changed_files_are_parsed_again(path):
    expected = read(DMatrix(path, "y", missing_text=["0.1"]))
    _cache = open_chunk_cache()
    dataset = describe(DMatrix(path, "y"))
    assert_same_rows(read(DMatrix(path, "y", missing_text=["0.1"])), expected)
    write(path, path.read_text().replace("\n0.1,", "\n9.5,"))
    os.utime(path, ns=(0, 0))
    assert decode(dataset).values[1, 0] == read(DMatrix(path, "y"))[1][1, 0] == 9.5


def test_a_write_that_fails_is_a_miss(on_disk):
    cache, values = SpillCache(), [np.full(1000, index) for index in range(6)]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        for key, value in enumerate(values):
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]) if key < 4 else limits)
            cache.put(key, value)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.get(2) is None and cache.get(3) is None
    for key in (0, 1, 4, 5):
        np.testing.assert_array_equal(cache.get(key), values[key])


def test_half_of_the_free_disk_is_left(on_disk, monkeypatch):
    monkeypatch.setattr(
        os, "fstatvfs", lambda file: os.statvfs_result([1, 1, 0, 0, 50_000 - os.fstat(file)[6]] + [0] * 5)
    )
    cache = SpillCache()
    for key in range(6):
        cache.put(key, np.zeros(1000))
    assert [cache.get(key) is not None for key in range(6)] == [True] * 3 + [False] * 3


def test_the_files_have_no_names_and_go_with_the_cache(path, on_disk, tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    before, cache = psutil.Process().num_fds(), open_chunk_cache()
    read(DMatrix(path, "y"))
    assert psutil.Process().num_fds() == before + 1 and not list(folder.iterdir())
    del cache
    assert psutil.Process().num_fds() == before and not chunk_cache.keeps_chunks()


def test_a_fragment_keeps_its_place_in_every_group(path, monkeypatch):
    monkeypatch.setattr(tables, "_LARGEST_GROUP", 10)
    expected, places = read(DMatrix(path, "y")), []

    def scan(function, items):
        if None in items:
            assert sum(item is not None for item in items) <= 16
            places.extend((item.offsets, place) for place, item in enumerate(items) if item is not None)
        return scan_here(function, items)

    assert_same_rows(read(DMatrix(path, "y"), scan=scan), expected)
    assert len(places) > 30 and [place for _, place in sorted(places)] == list(range(len(places)))


def test_the_first_bad_line_is_named_whichever_is_scanned_first(path):
    write(path, "\n".join(line + ",0" * (number >= 25) for number, line in enumerate(LINES * 2, 1) if number != 602))
    with pytest.raises(DataError, match="There are 6 cells in line 25 of"):
        describe(DMatrix(path, "y", skip_rows=0, delimiter=","))
