"""A damaged file ends in a model that works or in a ModelError, and in nothing else."""

import contextlib
import json
import pickle
import random
import struct

import numpy as np
import pytest

import distboost as db
from distboost.model import ubjson
from distboost.model.columns import Columns
from distboost.model.format import dumps, loads
from tests.model.peers import booster_part, load_document, peer
from tests.model.reference import random_rows

NAMES = ["categories", "dart", "linear", "vector leaves", "pruned", "softmax", "ranking"]
ODD_VALUES = [None, True, -1, 0, 1, 2, 7, 2**31 - 1, 2**63, 10**30, 0.5, 1e99, float("nan"), "", "0", "3", "-1"]
ODD_VALUES += ["4000000000", "99999", "[1,2]", "\ud800", [], [[]], [0], ["a"], {}]

pytestmark = pytest.mark.filterwarnings("error", "ignore::UserWarning")


def small_file(name, kind):
    ours = peer(name).ours()
    return dumps((ours if name == "linear" else ours[:2]).model, kind)


def use(data):
    """Says whether the file loaded."""
    try:
        ours = db.Booster(model_file=data)
    except db.ModelError:
        return False
    assert loads(dumps(ours.model, "ubj")).rounds == ours.model.rounds
    ours.get_dump(with_stats=True)
    if ours.num_features() * ours.model.outputs < 1000:
        x = random_rows(np.random.default_rng(0), 20, ours.num_features())
        with contextlib.suppress(db.DistboostError), np.errstate(all="ignore"):
            assert len(ours.predict(x)) == len(ours.predict(x, pred_contribs=True)) == 20
    return True


def places(node):
    """Each (container, key), with no more than three from any list."""
    for key in list(node) if isinstance(node, dict) else sorted({0, len(node) // 2, len(node) - 1} if node else ()):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize("name", NAMES)
def test_changed_fields(name):
    rng, original, outcomes = random.Random(name), small_file(name, "json"), set()
    for _ in range(200):
        document = json.loads(original)
        container, key = rng.choice(list(places(document)))
        if rng.random() < 0.15:
            del container[key]
        else:
            container[key] = rng.choice(ODD_VALUES)
        outcomes.add(use(json.dumps(document).encode()))
    assert outcomes == {True, False}


@pytest.mark.parametrize("kind", ["json", "ubj"])
@pytest.mark.parametrize("name", NAMES)
def test_changed_bytes(name, kind):
    rng, original = random.Random(name), small_file(name, kind)
    for _ in range(80):
        data = bytearray(original)
        position = rng.randrange(len(data))
        data[position : position + rng.choice([1, 1, 1, 0, 9])] = rng.choice([rng.randbytes(1), b"9", b"\x7f", b""])
        use(bytes(data))
        assert not use(original[:position])


@pytest.mark.parametrize(
    ("key", "position", "value", "message"),
    [
        ("left_children", 0, 10**6, "in tree 1, a node's child is out of range"),
        ("left_children", 1, 1, "no parent, or several"),
        ("split_indices", 0, 8, "feature outside the model's 8"),
        ("split_conditions", -1, float("inf"), "leaf is not finite"),
        ("categories", 0, 2**24, "code is out of range"),
        ("categories_sizes", 0, 2**62, "category ranges"),
    ],
)
def test_the_message_names_the_fault(key, position, value, message):
    document = peer("categories").document()
    booster_part(document)["trees"][1][key][position] = value
    with pytest.raises(db.ModelError, match=message):
        load_document(document)


def test_a_cycle_apart_from_the_root_is_refused():
    document = peer("no splits").document()
    tree = booster_part(document)["trees"][0]
    tree |= {key: items * 3 for key, items in tree.items() if np.shape(items) == (1,)}
    tree |= {"left_children": [-1, 1, -1], "right_children": [-1, 2, -1], "tree_param": {"num_nodes": "3"}}
    with pytest.raises(db.ModelError, match="cycle"):
        load_document(document)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (pickle.dumps(Trap()), "pickle"),
        (b"binf\0\0\0?" + bytes(200), "binary format of XGBoost before 2.1"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b"{L" + struct.pack(">q", 1) + b"a" + b"[" * 100_000, "nested too deeply"),
        (b"{L" + struct.pack(">q", 1) + b"a[$d#L" + struct.pack(">q", 2**60), "ends too early"),
        (b'{"name": "something else"}', "'learner' is missing"),
    ],
    ids=range(7),
)
def test_other_files_are_refused(data, message):
    with pytest.raises(db.ModelError, match=message):
        loads(data)


def plain(document):
    """With lists in place of arrays and columns."""
    if isinstance(document, dict):
        return {key: plain(value) for key, value in document.items()}
    if isinstance(document, np.ndarray):
        return document.tolist()
    return list(map(plain, document)) if isinstance(document, list | Columns) else document


@pytest.mark.parametrize("length", [0, 5, 100, 2000])
def test_trees_that_are_read_in_step_equal_those_read_one_by_one(length):
    rng = np.random.default_rng(length)
    trees = [
        {"a": rng.integers(-9, 9, rng.integers(length + 1), np.int32), "id": 200 * at, "more": {"text": "é" * at}}
        for at in range(4)
    ]
    data = ubjson.encode({"trees": trees, "after": "them"})
    assert isinstance(ubjson.decode(data, "trees")["trees"], Columns)
    assert plain(ubjson.decode(data, "trees")) == plain(ubjson.decode(data)) == plain({"trees": trees, "after": "them"})


@pytest.mark.parametrize("where", [0, 1, 2])
def test_an_array_that_holds_the_bytes_of_a_tree_is_not_taken_for_one(where):
    trees = [{"a": np.arange(3, dtype=np.uint8)} for _ in range(3)]
    trees[where]["a"] = np.frombuffer(ubjson.encode(trees[0]), np.uint8)
    assert plain(ubjson.decode(ubjson.encode({"trees": trees}), "trees")) == plain({"trees": trees})


def test_a_tree_cannot_borrow_the_nodes_or_the_categories_of_its_neighbour():
    for key, message in (("left_children", "'left_children' has"), ("categories", "its category ranges")):
        document = peer("categories").document()
        first, second = booster_part(document)["trees"][:2]
        second[key].insert(0, first[key].pop())
        with pytest.raises(db.ModelError, match=f"in tree 0, {message}"):
            load_document(document)


def test_trees_with_different_fields_are_read():
    document = peer("categories").document()
    del booster_part(document)["trees"][1]["parents"]
    assert load_document(document).save_raw() == peer("categories").ours().save_raw()
