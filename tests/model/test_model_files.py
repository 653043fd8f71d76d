"""Model files: XGBoost's are read, ours are read by XGBoost, and both have one canonical form."""

import dataclasses
import itertools
import json
import pickle
import warnings

import numpy as np
import pytest
import xgboost

import distboost as db
from distboost.data.schema import Schema
from distboost.model import format as files
from distboost.model.format import dump_chunks, dumps, loads, read
from distboost.params import Params
from tests.model.peers import assert_close, booster_part, cases, load_document, peer
from tests.model.reference import model_of, random_rows, random_tree
from tests.oracle import XGBOOST_34, needs_xgboost_34

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*gblinear. is deprecated")


def in_xgboost(data):
    with warnings.catch_warnings(action="ignore"):
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(data))
        booster.num_features()
    return booster


@pytest.mark.parametrize("name", cases())
def test_xgboost_models_make_the_round_trip(name):
    theirs, x, _, matrix = peer(name)
    from_json, from_ubj = (loads(bytes(theirs.save_raw(kind))) for kind in ("json", "ubj"))
    ours = db.Booster.from_model(from_ubj)
    assert_close(ours.predict(x, output_margin=True), theirs.predict(matrix, output_margin=True))
    if XGBOOST_34 or name != "quantiles":  # 3.2 does not sort them
        assert_close(ours.predict(x), theirs.predict(matrix))
    for kind in ("json", "ubj"):
        saved = dumps(from_json, kind)
        assert saved == dumps(from_ubj, kind) == dumps(loads(saved), kind)
        assert_close(in_xgboost(saved).predict(matrix), theirs.predict(matrix), 1e-6)


@pytest.mark.parametrize("name", ["plain", "dart", "linear", "categories", "ranking", "vector leaves", "pruned"])
def test_xgboost_continues_our_files(name):
    theirs, _, _, matrix = peer(name)
    with warnings.catch_warnings(action="ignore"):
        longer = xgboost.train({"nthread": 1}, matrix, 2, xgb_model=peer(name).ours().save_raw())
    assert longer.num_boosted_rounds() == 7
    assert not np.array_equal(longer.predict(matrix), theirs.predict(matrix))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("poisson", {}),
        ("dart", {"booster": "dart"}),
        ("forest", {"num_class": 3, "num_parallel_tree": 3}),
        ("tweedie", {"tweedie_variance_power": 1.3}),
        ("quantiles", {"quantile_alpha": [0.1, 0.9]}),
        ("aft", {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 1.2}),
        ("ranking", {"lambdarank_unbiased": True, "lambdarank_num_pair_per_sample": 4}),
    ],
)
def test_parameters_come_from_xgboosts_fields(name, expected):
    objective = peer(name).document()["learner"]["objective"]["name"]
    assert peer(name).ours().model.params.stored() == {"booster": "gbtree", "objective": objective, **expected}


def test_position_bias_is_kept():
    stored = peer("ranking").document()["learner"]["objective"]
    state = loads(dumps(peer("ranking").ours().model, "json")).objective_state
    for key in ("ti+", "tj-"):
        np.testing.assert_array_equal(state[key], np.float32(stored[key]))


@pytest.mark.parametrize("kind", ["json", "ubj"])
def test_every_float_survives_in_both_programs(kind):
    rng = np.random.default_rng(0)
    tree = random_tree(rng, 3, 2000)
    value = rng.integers(0, 2**32, tree.value.shape, np.uint32).view(np.float32)
    tree = dataclasses.replace(tree, value=np.where(np.isfinite(value) & (tree.left < 0)[:, None], value, 0))
    saved = dumps(model_of([tree], 3), kind)
    with warnings.catch_warnings(action="ignore"):
        for again in (loads(saved), loads(bytes(in_xgboost(saved).save_raw()))):
            for field, array in vars(tree).items():
                np.testing.assert_array_equal(getattr(again.trees[0], field), array, strict=True)


@pytest.mark.parametrize("kind", ["json", "ubj"])
def test_all_of_the_schema_and_the_parameters_are_kept(kind):
    schema = Schema(
        feature_count=5,
        feature_names=('a "b"\\', "é\n", "c", "d", "e"),
        feature_types=("c", "c", "c", "c", "int"),
        categories={0: ("z", "", "Ærø", "日本"), 1: (3, 2**64 - 1), 2: (), 3: (7, 5)},
        label_names=("species",),
        class_names=("no", "sí"),
        margin_names=("offset",),
        query_names=("search",),
        sparse=True,
        missing=-np.inf,
        dense_zeros=True,
        category_types={1: "uint64"},
        value_coded=frozenset({3}),
        time_kinds={4: "date"},
        format_1=True,
    )
    assert all(getattr(schema, field.name) for field in dataclasses.fields(schema))
    model = model_of([random_tree(np.random.default_rng(0), 5, 4)], 5)
    model.schema, model.params = schema, Params.parse({"objective": "binary:exponential", "eta": 0.05, "seed": 2**62})
    model.attributes = {"note": "0" * 32, "distboost.history": "{}"}
    saved = dumps(model, kind)
    again = loads(saved)
    assert (again.schema, again.params, again.attributes) == (schema, model.params, model.attributes)
    if XGBOOST_34 or kind == "json":  # 3.2 reads no uint64 names from UBJSON
        assert in_xgboost(saved).feature_names == list(schema.feature_names)


@needs_xgboost_34
def test_xgboost_recodes_frames_by_our_category_names():
    _, frame, _, _ = peer("categories")
    renamed = {"town 3": "Århus", "town 5": "東京"}
    model = peer("categories").ours().model
    names = tuple(renamed.get(name, name) for name in model.schema.categories[5])
    model.schema = dataclasses.replace(model.schema, categories={**model.schema.categories, 5: names})
    frame = frame.assign(town=frame["town"].cat.rename_categories(renamed).cat.reorder_categories(names[::-1]))
    expected = peer("categories").theirs.predict(peer("categories").matrix)
    assert_close(in_xgboost(dumps(model, "json")).inplace_predict(frame), expected)
    assert_close(db.Booster.from_model(model).predict(frame), expected)


def test_names_that_old_xgboost_garbled_are_not_believed():
    document = peer("categories").document() | {"version": [3, 3, 0]}
    booster_part(document)["cats"]["enc"][5]["values"][0] = -61
    with pytest.warns(UserWarning, match="garbles category names"):
        assert sorted(load_document(document).model.schema.categories) == [6, 7]


def test_exponential_loss_gives_xgboost_the_same_probabilities():
    ours, matrix = peer("dart").ours(), peer("dart").matrix
    ours.set_param("objective", "binary:exponential")
    assert_close(in_xgboost(ours.save_raw()).predict(matrix), ours.predict(peer("dart").x))


def test_unequal_linear_intercepts_move_into_the_biases():
    ours = peer("linear classes").ours()
    ours.set_param("base_score", [0.1, 0.9, -2])
    expected = ours.predict(peer("linear classes").x)
    assert_close(in_xgboost(ours.save_raw()).predict(peer("linear classes").matrix), expected)


def test_older_files_load():
    theirs, x, _, matrix = peer("forest")
    document = peer("forest").document() | {"version": [1, 3, 0]}
    document["learner"]["learner_model_param"] = {"base_score": "5E-1", "num_class": "3", "num_feature": "6"}
    del document["learner"]["feature_names"], document["learner"]["feature_types"]
    part = booster_part(document)
    del part["iteration_indptr"], part["cats"]
    for tree in part["trees"]:
        tree["default_left"] = [bool(flag) for flag in tree["default_left"]]
        tree["tree_param"]["size_leaf_vector"] = "0"
        for key in [key for key in tree if key.startswith(("categories", "split_type"))]:
            del tree[key]
    ours = load_document(document)
    assert ours.num_boosted_rounds() == 5
    start = peer("forest").ours().model.base_score
    assert_close(ours.predict(x, output_margin=True), theirs.predict(matrix, output_margin=True) - start + 0.5)


def test_nodes_in_any_order_load():
    rng = np.random.default_rng(1)
    original = db.Booster.from_model(model_of([random_tree(rng, 4, 30)], 4))
    document = json.loads(original.save_raw("json"))
    document["learner"]["attributes"] = {}
    tree = booster_part(document)["trees"][0]
    order = np.array([0, *rng.permutation(range(1, 61))])
    tree |= {key: [items[i] for i in order] for key, items in tree.items() if np.shape(items) == (61,)}
    new_number = [*np.argsort(order).tolist(), -1]
    tree |= {key: [new_number[child] for child in tree[key]] for key in ("left_children", "right_children")}
    x = random_rows(rng, 200, 4)
    np.testing.assert_array_equal(load_document(document).predict(x), original.predict(x))


def test_after_xgboost_edits_a_model_only_its_fields_are_believed():
    ours = peer("dart").ours()
    ours.set_param({"objective": "binary:exponential", "eta": 0.01})
    ours.model.schema = dataclasses.replace(ours.model.schema, class_names=("no", "yes"))
    ours.evaluation_log = {"valid": {"auc": [0.5] * 5}}
    ours.set_attr(owner="sales")
    with warnings.catch_warnings(action="ignore"):
        edited = xgboost.train({}, peer("dart").matrix, 2, xgb_model=ours.save_raw()).save_raw()
    with pytest.warns(UserWarning, match="checksum does not match"):
        again = db.Booster(model_file=edited)
    assert again.model.params.stored() == {"booster": "dart", "objective": "binary:logistic"}
    assert (again.num_boosted_rounds(), again.model.attributes, again.class_names) == (
        7,
        {"owner": "sales"},
        ["no", "yes"],
    )


def test_the_checksum_notices_one_digit_but_not_an_editors_additions():
    saved = dumps(peer("plain").ours().model, "json")
    assert read(b"\xef\xbb\xbf" + saved + b"\r\n").checksum == "sound"
    assert read(saved.replace(b'"sum_hessian":[400', b'"sum_hessian":[401', 1)).checksum == "bad"
    assert read(bytes(peer("plain").theirs.save_raw())).checksum == "absent"


def test_a_later_format_version_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", 3)
        saved = dumps(peer("plain").ours().model, "ubj")
    with pytest.raises(files.FormatVersionError, match="version 3"):
        loads(saved)


@pytest.mark.parametrize("kind", ["json", "ubj"])
def test_a_growing_model_encodes_each_tree_once(kind):
    model, other = peer("plain").ours().model, peer("deep").ours().model.trees[0]
    old_trees = max(dump_chunks(model, kind), key=len)
    model.add_round([other], [0])
    assert any(chunk is old_trees for chunk in dump_chunks(model.copy(), kind))
    swapped = dataclasses.replace(model, trees=[*model.trees[:2], other, *model.trees[3:]])
    for version in (model, model.select_rounds(range(3)), model.select_rounds(range(3, 6)), swapped, model):
        uncached = dataclasses.replace(version, trees=[dataclasses.replace(tree) for tree in version.trees])
        assert dumps(version, kind) == dumps(uncached, kind)


@pytest.mark.parametrize("width", [1, 2])
def test_loaded_trees_can_be_sliced_changed_and_pickled_one_by_one(width):
    rng = np.random.default_rng(0)
    model = model_of([random_tree(rng, 3, splits, width, 0.5) for splits in (4, 0, 900, 7, 2)], 3, width)
    loaded = loads(dumps(model, "ubj"))
    for rounds in (range(1, 4), range(0, 5, 2), range(4, 5)):
        assert dumps(loaded.select_rounds(rounds), "ubj") == dumps(model.select_rounds(rounds), "ubj")
    assert len(pickle.dumps(loaded.trees[3])) < 3000
    copies = [pickle.loads(pickle.dumps(loaded.trees[3])), dataclasses.replace(loaded.trees[3])]
    for copy, (field, array) in itertools.product(copies, vars(model.trees[3]).items()):
        np.testing.assert_array_equal(getattr(copy, field), array, strict=True)
