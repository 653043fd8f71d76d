import numpy as np
import pytest
from numba import typeof, types

from distboost.compiler.machine_code import RUNNABLE_CPUS, TRIPLE, Cpu, load, make_bitcode, make_machine_code, optimize
from distboost.jit import formula
from distboost.numerics.conversions import emit_integers, to_real
from distboost.numerics.llvm import intrinsic

pytestmark = pytest.mark.kernel


@intrinsic
def to_integer(_, whole):
    return types.int64(types.float64), lambda context, builder, signature, args: emit_integers(builder, args[0])


@formula
def convert(integers, reals, back):
    for i in range(len(integers)):
        reals[i] = to_real(integers[i])
        back[i] = to_integer(reals[i])


@pytest.fixture(scope="module")
def bitcode():
    return make_bitcode(convert, tuple(typeof(np.zeros(1, kind)) for kind in (np.int64, np.float64, np.int64)))


@pytest.mark.parametrize("cpu", RUNNABLE_CPUS, ids=lambda cpu: cpu.name)
def test_every_cpu_converts_as_numpy_does(bitcode, cpu):
    rng, powers = np.random.default_rng(0), 1 << np.arange(63)
    ties = (2**53 + np.arange(-4, 9)) << np.arange(9)[:, None]
    edges = np.concatenate([powers - 1, powers, powers + 1, 3 * powers[:-1], ties.ravel()])
    drawn = rng.integers(-(2**63), 2**63 - 1024, 5000) >> rng.integers(64, size=5000)
    integers = np.concatenate([edges, -edges, drawn, [-(2**63)]])
    arrays = integers, np.empty(len(integers)), np.empty_like(integers)
    load(convert, make_machine_code(bitcode, cpu), None).entry_point(*arrays)
    assert arrays[1].tobytes() == integers.astype(np.float64).tobytes()
    np.testing.assert_array_equal(arrays[2], arrays[1].astype(np.int64))


@pytest.mark.skipif(not TRIPLE.startswith("x86_64"), reason="compiles for x86")
@pytest.mark.parametrize("name, is_native", [("x86-64-v3", False), ("x86-64-v4", True)])
def test_the_same_bitcode_uses_a_cpus_own_conversions_where_they_fill_vectors(bitcode, name, is_native):
    code = str(optimize(bitcode, Cpu(name, "")))
    assert ("sitofp" in code) == is_native
    assert "lacks_conversions" not in "".join(line for line in code.splitlines() if " load " in line)
