"""Each worker parses the text that it will hold once, and keeps it no longer than it is asked to."""

import os

import numpy as np
import pytest

from distboost import DataError, DMatrix
from distboost.data.dataset import describe
from distboost.data.sources.chunk_cache import keeps_chunks
from distboost.distributed.cluster import Cluster
from distboost.distributed.layout import contiguous_layout
from distboost.distributed.parsing import parsing_once
from tests.data.reading import write


def features(block):
    return np.concatenate([batch.values[:, 0] for batch in block.decoded()])


def test_a_worker_finds_its_rows_among_those_that_it_scanned(workers, tmp_path):
    cluster = Cluster(workers)
    members = cluster.group.members  # earlier runs may have found one slower, but the blocks below are equal
    cluster.placement.switch_to(contiguous_layout(members, [member.threads for member in members]))
    numbers = np.arange(200 * cluster.shard_count).reshape(-1, 10)
    files = [
        write(tmp_path / f"{index}.csv", "x,y\n" + "".join(f"{x},{x % 2}\n" for x in own))
        for index, own in enumerate(numbers)
    ]
    with parsing_once(cluster):
        blocks = describe(DMatrix(tmp_path, "y"), cluster.scan).blocks(cluster.shard_count)
        for file in files:  # with the same size and time, so that only reading them again would notice
            before = file.stat()
            file.write_bytes(b"," * before.st_size)
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        np.testing.assert_array_equal(np.concatenate(cluster.scan(features, blocks)), numbers.ravel())
    assert not any(cluster.scan(lambda _: keeps_chunks(), blocks))
    with pytest.raises(DataError, match="changed while it was being read"):
        cluster.scan(features, blocks)
