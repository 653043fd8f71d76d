"""Each test runs on numba's simulator with a few rows and, where there is a GPU, on that with many."""

import importlib.util
from dataclasses import dataclass

import numpy as np
import pytest

import distboost as db
from distboost.errors import ParameterError

collect_ignore_glob = [] if importlib.util.find_spec("numba_cuda") else ["test_*.py"]


def has_card():
    from distboost.device.card import count_cards

    try:
        return count_cards() > 0
    except ParameterError:
        return False


class Pretended:
    """Host memory that says it is on a GPU, which for the simulator it is."""

    def __init__(self, values):
        self.values, self.shape = values, values.shape
        self.__cuda_array_interface__ = values.__array_interface__

    def __getitem__(self, index):
        return Pretended(self.values[index])

    def __setitem__(self, index, value):
        self.values[index] = value


@dataclass
class Trial:
    simulated: bool

    def size(self, simulated, real):
        return simulated if self.simulated else real

    def on_gpu(self, values):
        """A copy, in the same order in memory. On a card it is CuPy's."""
        if self.simulated:
            return Pretended(np.array(values))
        return pytest.importorskip("cupy").array(values)

    def train(self, params, data, device, rounds=None, **options):
        """The bytes of the model, which hold its evaluation history too."""
        params = {"max_depth": self.size(2, 7), "nthread": self.size(2, 5), **params, "device": device}
        return db.train(params, data, rounds or self.size(2, 6), verbose_eval=False, **options).save_raw()

    def assert_same(self, params, data, **options):
        assert self.train(params, data, "cuda", **options) == self.train(params, data, "cpu", **options)


@pytest.fixture
def simulator(monkeypatch):
    """For this process only: `NUMBA_ENABLE_CUDASIM` would take numba-cuda's compiler away from the other tests."""
    from distboost.device import devices
    from distboost.device.simulator import SimulatedGpu

    gpu = SimulatedGpu()
    monkeypatch.setattr(devices, "_open", lambda device, rank: gpu)
    monkeypatch.setattr(devices, "_is_simulated", lambda: True)
    return gpu


@pytest.fixture(params=["simulator", "card"])
def trial(request):
    if request.param == "simulator":
        request.getfixturevalue("simulator")
    elif not has_card():
        pytest.skip("needs a GPU")
    return Trial(simulated=request.param == "simulator")


@pytest.fixture
def any_rows_are_packed(monkeypatch):
    monkeypatch.setattr("distboost.tree.fixed_point._PACKED_ROWS", 0)
