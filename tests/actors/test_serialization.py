"""Numbers and arrays arrive as they were, and exceptions with their type, fields, causes and traceback."""

import json
import threading
import traceback

import numpy as np
import pytest

from distboost.tree.sampling import RowSample
from distboost_actors.serialization import deserialize, serialize, serialize_exception
from tests.actors.test_calls import CustomInitError


@pytest.mark.parametrize("value", [np.uint64(2**64 - 1), np.int64(-(2**63)), np.float64(-0.0), np.float32(0.1)])
def test_a_number_keeps_its_type_and_bits(value):
    for _ in range(2):  # the second time, the tuple's class is known
        copy = deserialize(serialize(RowSample(value, 0.5)))
        assert (type(copy), type(copy[0]), copy[0].tobytes()) == (RowSample, type(value), value.tobytes())


@pytest.mark.parametrize(
    "array", [np.array(3), np.zeros((0, 2), ">f4"), np.eye(3, 2, dtype=bool), np.arange(6.0).reshape(2, 3).T[::2]]
)
def test_a_small_array_arrives_equal_and_writable(array):
    array.flags.writeable = False
    copy = deserialize(serialize(array))
    np.testing.assert_array_equal(copy, array, strict=True)
    assert copy.flags.writeable and copy.flags.aligned


def sent(error, cause=None):
    try:
        raise error from cause
    except BaseException:
        return deserialize(serialize_exception(error))


@pytest.mark.parametrize(
    ("error", "field"),
    [
        (SystemExit(3), "code"),
        (FileNotFoundError(2, "No such file", "a.csv"), "filename"),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"), "reason"),
        (ModuleNotFoundError("no module", name="absent"), "name"),
        (json.JSONDecodeError("bad", "{", 1), "pos"),
        (CustomInitError(1, hint="other"), "hint"),
    ],
)
def test_an_exception_keeps_its_type_message_and_fields(error, field):
    error.add_note("a note")
    copy = sent(error)
    assert (type(copy), str(copy), getattr(copy, field)) == (type(error), str(error), getattr(error, field))
    assert copy.__notes__ == ["a note"]
    assert [frame.name for frame in traceback.extract_tb(copy.__traceback__)] == ["sent"]


def test_a_cause_is_kept_if_it_can_be_pickled():
    assert str(sent(KeyError("a"), CustomInitError(1)).__cause__) == "rank 1 failed"
    copy = sent(KeyError("a"), ValueError(threading.Lock()))
    assert (type(copy), copy.__cause__) == (KeyError, None)
