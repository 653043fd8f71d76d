from contextlib import ExitStack

import numpy as np
import pytest

from distboost.data.schema import Schema
from distboost.distributed.shard import RowSubset, Shard, TreeInput
from distboost.params import Params
from distboost.tree.builder import GrowerConfig, TreeBuilder, TreeRequest
from distboost.tree.fixed_point import choose_scale
from distboost.tree.frontier import FEATURE, GAIN, Capacity, left_sums_start
from distboost.tree.gain import make_tree_params
from distboost.tree.sampling import ALL_ROWS
from distboost_actors import GroupSettings, Worker
from tests.guards import guarded
from tests.tree.references import KINDS, ROWS, best_gain, binned_rows, draw_gradients

pytestmark = pytest.mark.kernel


def best_root_split(binned, pairs, settings):
    """The root's row of `Nodes.splits`, and the units of its sums."""
    shard = Shard(0, 1, [RowSubset(0, 0)], 1, binned)
    shard.gradients[0] = pairs
    params = make_tree_params(Params.parse(settings), Schema(len(binned.cuts.categorical)), None)
    config = GrowerConfig(params, Capacity(8, 4, 2, 1, 300, False), (1,), TreeBuilder, "cpu")
    builder, scale = (
        TreeBuilder(Worker(1, GroupSettings()), config, binned),
        choose_scale(np.abs(pairs).max(axis=0)[None], ROWS),
    )
    with ExitStack() as stack:
        searcher = builder.searchers[0]
        written = {name: getattr(searcher, name) for name in ("sides", "work", "kept")}
        guards = {name: stack.enter_context(guarded(array.shape, array.dtype)) for name, array in written.items()}
        builder.searchers[0] = searcher._replace(**guards)
        builder.start_tree([TreeInput(shard)], config, TreeRequest(0, 0, scale, ALL_ROWS, np.uint64(0)))
        builder.build_level(None)
        return builder.search_level(builder.buffers.root_sums)[0, 0], scale.units[0]


# A max_delta_step that no leaf reaches takes the formula for clipped weights, and must give the same split.
@pytest.mark.parametrize("settings", [{}, {"lambda": 30, "min_child_weight": 60}, {"max_delta_step": 1000}], ids=str)
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "many columns"])
def test_the_split_is_the_best_of_all(kind, settings):
    binned, x, bins = binned_rows(kind)
    pairs, values = draw_gradients(), np.where(x == x, bins, np.nan)
    settings = {"max_cat_to_onehot": 1, "max_cat_threshold": 300} | settings
    penalties = settings.get("lambda", 1), settings.get("min_child_weight", 1)
    splits = [
        best_gain(x, pairs, coded, *penalties) for x, coded in zip(values.T, binned.cuts.categorical, strict=True)
    ]
    feature = int(np.argmax([gain for gain, _ in splits]))
    gain, left = splits[feature]
    split, units = best_root_split(binned, pairs, settings)
    assert (split[FEATURE], split[GAIN].view(np.float64)) == (feature, pytest.approx(gain))
    found = (split[left_sums_start(1) :][:2] * units).tolist()
    assert found in [pytest.approx(pairs[side].astype(float).sum(axis=0)) for side in (left, ~left)]


def test_one_category_goes_against_the_rest_below_max_cat_to_onehot():
    binned, x, _ = binned_rows("categories")
    pairs = draw_gradients() * np.float32([0.01, 1])
    pairs[:, 0] += (x[:, 6] == 17) + 0.9 * (x[:, 6] == 3)
    split, units = best_root_split(binned, pairs, {"max_cat_to_onehot": 999})
    assert split[FEATURE] == 6
    assert split[left_sums_start(1) + 1] * units[1] == pytest.approx(pairs[x[:, 6] != 17, 1].sum())
