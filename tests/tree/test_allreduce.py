"""Every way to sum the histograms gives the model that one process gives."""

import functools
import logging
import time
from dataclasses import replace

import numpy as np
import pytest

import distboost as db
from distboost.distributed import budget
from distboost.distributed.team import separate_hosts
from distboost.storage.disk import disk_folder
from distboost.tree import allreduce_choice, planning
from distboost.tree.allreduce import Allreduce
from distboost.tree.grower import Grower
from tests.boosters import features
from tests.boosters.features import Case

needs_disk = pytest.mark.skipif(disk_folder() is None, reason="the temporary folder is not on a disk")

# For three workers: the option, the hosts that stand in for the real one, and the way that results.
WAYS = {
    "shared memory": ("auto", None, "shared_memory"),
    "driver": ("driver", None, "driver"),
    "reduce-scatter": ("reduce_scatter", None, "reduce_scatter"),
    "two hosts, driver": ("auto", ((0, 2), (1,)), "driver"),
    "two hosts, reduce-scatter": ("auto", ((0,), (1, 2)), "reduce_scatter"),
}
CASES = {
    "depth-wise": Case(features.SAMPLED, features.categorical),
    "leaf-wise": Case(features.LOSSGUIDE | features.CONSTRAINED),
    "forests of classes": Case(features.CLASSES | features.SAMPLED | {"num_parallel_tree": 2, "gamma": 1}),
    "vector leaves": Case(features.VECTORS),
    "sparse": Case(features.CLASSES, features.sparse),
    "wide": Case({"max_bin": 700}),
    "approx": Case(features.APPROX),
}


def use_way(name, workers, monkeypatch):
    """Returns the way that the summary must name."""
    option, hosts, way = WAYS[name]
    monkeypatch.setattr(workers, "settings", replace(workers.settings, allreduce=option))
    if hosts:
        monkeypatch.setattr(Grower, "_find_hosts", lambda _: hosts)
        monkeypatch.setattr(planning, "choose_allreduce", lambda *_: Allreduce(way))
    return way


def train(case, workers, rounds=2):
    summary, results = {}, {}
    model = case.train(workers, rounds, summary=summary, evals_result=results)
    return (bytes(model.save_raw()), results), summary["allreduce"]


@functools.cache
def in_one_process(name):
    return train(CASES[name], None)[0]


@pytest.fixture(scope="module")
def workers():
    with db.Workers("processes", 3, 2) as workers:
        yield workers


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CASES)
def test_all_ways_give_the_same_model(name, way, workers, monkeypatch):
    expected = in_one_process(name), use_way(way, workers, monkeypatch)
    assert train(CASES[name], workers) == expected


@pytest.mark.parametrize("way", WAYS)
def test_trees_that_outgrow_their_room_are_grown_again(way, workers, monkeypatch):
    expected = in_one_process("forests of classes"), use_way(way, workers, monkeypatch)
    monkeypatch.setattr(planning, "_FIRST_NODES", 4)
    assert train(CASES["forests of classes"], workers) == expected


def use_small_pages(worker):
    budget._LEAST_PAGE_BYTES = budget._MOST_PAGE_BYTES = 1000


def most_pages(worker):
    return max(len(bins.pages) for bins in budget.budget_of(worker).all_bins())


@needs_disk
def test_all_ways_give_the_same_model_from_pages():
    with db.Workers("processes", 3, 1, max_memory=1) as workers:
        workers.group().call(use_small_pages)
        for way in WAYS:
            with pytest.MonkeyPatch.context() as patch:
                expected = in_one_process("forests of classes"), use_way(way, workers, patch)
                assert train(CASES["forests of classes"], workers) == expected
            assert min(workers.group().call(most_pages)) > 1


def lose_memory(worker, rank):
    if worker.rank == rank:
        budget.budget_of(worker).plan(1, budget.MemoryNeeds(), 0)
        for bins in budget.budget_of(worker).all_bins():
            bins.shrink()
    return all(bins.is_whole for bins in budget.budget_of(worker).all_bins() if bins.histograms)


@needs_disk
@pytest.mark.parametrize("rank", [0, 1])
def test_workers_in_shared_memory_go_on_by_levels_if_one_must_page_its_bins(rank):
    class Squeeze(db.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 1:
                assert workers.group().call(lose_memory, rank) == [each != rank for each in range(2)]
            return False

    case = CASES["forests of classes"]
    with db.Workers("processes", 2, 1) as workers:
        assert case.train(workers, 4, callbacks=[Squeeze()]).save_raw() == case.train(None, 4).save_raw()


class Meter(db.callback.TrainingCallback):
    """The fewest calls and bytes of any round. Others may have calls that measure the workers' speeds."""

    def __init__(self, workers):
        self.group, self.rounds = workers.group(), []

    def before_iteration(self, model, epoch, evals_log):
        self.before = self.read()
        return False

    def after_iteration(self, model, epoch, evals_log):
        self.rounds.append(self.read() - self.before - [2, 0, 0])  # reading takes two calls
        self.calls, self.driver, self.peers = np.min(self.rounds, axis=0)
        return False

    def read(self):
        return np.array([self.group.call(lambda worker: worker.calls)[0], *self.group.traffic()])


def measure(case, workers):
    case.train(workers, 4, callbacks=[meter := Meter(workers)])
    return meter


def test_histograms_go_only_where_the_way_sends_them(workers):
    meters = {}
    for way in WAYS:
        with pytest.MonkeyPatch.context() as patch:
            use_way(way, workers, patch)
            meters[way] = measure(Case({}), workers)
    assert [meter.peers > 0 for meter in meters.values()] == [False, False, True, False, True]
    assert meters["shared memory"].driver < meters["reduce-scatter"].driver < meters["driver"].driver / 3
    assert meters["two hosts, driver"].driver < meters["driver"].driver
    assert meters["two hosts, reduce-scatter"].peers < meters["reduce-scatter"].peers


@pytest.mark.parametrize("way", ["shared memory", "driver", "reduce-scatter"])
def test_a_rounds_trees_share_their_exchanges_if_memory_allows(way, workers, monkeypatch):
    use_way(way, workers, monkeypatch)
    one_tree = measure(Case({}), workers).calls
    assert measure(Case(features.CLASSES), workers).calls == one_tree
    monkeypatch.setattr(planning, "_TOGETHER_BYTES", 0)
    assert measure(Case(features.CLASSES), workers).calls == one_tree + 2 * 4 * (way != "shared memory")


def test_in_shared_memory_a_round_with_its_metrics_is_one_exchange(workers):
    case = Case(features.CLASSES)
    assert measure(case, workers).calls == 1
    assert train(case, workers, 5)[0] == train(case, None, 5)[0]


def test_the_log_names_the_way_once(workers, monkeypatch, caplog):
    use_way("two hosts, driver", workers, monkeypatch)
    with caplog.at_level(logging.INFO, "distboost"):
        train(CASES["sparse"], workers)
    assert [message for message in caplog.messages if "histograms" in message] == [
        "The histograms of 3 workers are summed in shared memory on each of 2 hosts, and then by the driver."
    ]


def test_forcing_shared_memory_on_separate_hosts_gets_a_warning(workers, monkeypatch, caplog):
    expected = in_one_process("wide"), use_way("two hosts, driver", workers, monkeypatch)
    monkeypatch.setattr(workers, "settings", replace(workers.settings, allreduce="shared_memory"))
    assert train(CASES["wide"], workers) == expected
    assert "allreduce=shared_memory needs workers that all share memory" in caplog.text


def test_one_host_and_large_histograms_need_no_timing():
    assert allreduce_choice.choose_allreduce(None, ((0, 1),), 1, 10**9) is Allreduce.SHARED_MEMORY
    assert allreduce_choice.choose_allreduce(None, separate_hosts(2), 1, 10**7) is Allreduce.REDUCE_SCATTER
    assert allreduce_choice.choose_allreduce(None, separate_hosts(500), 1, 10**4) is Allreduce.REDUCE_SCATTER


@pytest.mark.parametrize(
    ("slow", "size", "expected"), [("_scatter", 1000, "driver"), ("_send_to_driver", 1001, "reduce_scatter")]
)
def test_the_way_with_the_slower_links_is_avoided_and_the_choice_is_kept(slow, size, expected, workers, monkeypatch):
    group, call = workers.group(), workers.group().call

    def delayed(function, *args):
        time.sleep(0.1 * (function.__name__ == slow))
        return call(function, *args)

    monkeypatch.setattr(group, "call", delayed)
    assert allreduce_choice.choose_allreduce(group, ((0, 1), (2,)), 1, size).value == expected
    monkeypatch.setattr(group, "call", None)
    assert allreduce_choice.choose_allreduce(group, ((0, 1), (2,)), 1, size).value == expected


def test_a_run_changes_its_way_only_for_a_large_gain(workers, monkeypatch):
    def choose(size, by_driver, in_use):
        monkeypatch.setattr(
            allreduce_choice, "_time", lambda _, way, *__: 1 if way is allreduce_choice._scatter else by_driver
        )
        return allreduce_choice.choose_allreduce(workers.group(), separate_hosts(3), 1, size, in_use).value

    assert [choose(1, 1.5, None), choose(2, 1.5, "driver")] == ["reduce_scatter", "driver"]
    assert [choose(3, 3, "driver"), choose(4, 0.7, "reduce_scatter")] == ["reduce_scatter"] * 2


@pytest.mark.parametrize(
    ("backend", "way", "message"), [("ray", "ring", "one of auto"), ("threads", "driver", "needs")]
)
def test_a_way_that_cannot_be_is_refused(backend, way, message):
    with pytest.raises(db.ParameterError, match=message):
        db.Workers(backend, allreduce=way)
