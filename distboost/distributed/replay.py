"""Repeating the threads' kernel calls without Python.

Python runs on one thread at a time, and waking a thread takes longer than a small round. So a step that a run repeats
goes through Python once, while its kernel calls are recorded. After that the calls are replayed from memory, by threads
that wait for the next step in compiled code. If none comes within a millisecond or so, they go back to sleep.
"""

import itertools
import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from distboost.distributed.barrier import barrier_wait, make_barrier
from distboost.jit import KernelCall, formula, kernel, recording
from distboost.numerics.intrinsics import address, aligned_zeros, atomic_load, yield_processor
from distboost.numerics.native_calls import WORD, CallPacker, compare_and_swap, flatten, make_calls
from distboost_actors import Worker

Result = TypeVar("Result")

# The words through which the threads get their steps. The first counts the steps, and has a cache line to itself.
_STEPS, _PROGRAM, _CANCELLED, _FAILED, _CONTROL_WORDS = 0, 8, 9, 10, 16
_DISMISSED = -1
_SPINS, _YIELDS = 2_000, 4_000
_DONE, _ASLEEP, _RAISED = range(3)


class Replays:
    """The recorded steps of one worker. They hold on to every array that their kernels were given."""

    def __init__(self, worker: Worker) -> None:
        self._pool = worker.pool
        self.clear()

    def clear(self) -> None:
        self._steps: dict[Hashable, _Step] = {}
        self._packer = CallPacker()

    def map(
        self,
        key: Hashable,
        prepare: Callable[..., Callable[[int], Result]],
        threads: int,
        variables: tuple[Any, ...] = (),
        cancelled: np.ndarray | None = None,
    ) -> list[Result]:
        """`prepare(*variables)(thread)` on each thread, the first time that a key is given. Then only its kernels run.

        So the function must leave all work on data to kernels, and ignore what they return. Its results are the same
        objects each time, which the kernels fill anew. With the key None, nothing is recorded.

        `variables` are tuples and numpy numbers. `prepare` gets copies of them, and kernels that were given one of
        those, alone or within a tuple, get the variable's new value, which must have the same types.

        If a thread fails, `cancelled[0]` is set to 1, which must release any others that wait for it.
        """
        if step := self._steps.get(key):
            self._replay(step.program(self._packer, variables), threads, cancelled)
            return step.results
        step = _Step(threads, variables)
        function = prepare(*step.placeholders)

        def record(thread: int) -> Result:
            with recording(step.calls[thread]):
                return function(thread)

        def cancel() -> None:
            if cancelled is not None:
                cancelled[0] = 1

        step.results = self._pool.map(function if key is None else record, range(threads), cancel)
        if key is not None:
            self._steps[key] = step
        return step.results

    def _replay(self, program: np.ndarray, threads: int, cancelled: np.ndarray | None) -> None:
        waiting = self._pool.resident if threads > 1 else _ALONE
        flag = _NO_FLAG if cancelled is None else cancelled
        outcome = _ASLEEP
        if isinstance(waiting, _WaitingThreads) and waiting.count >= threads:
            outcome = waiting.run(program, flag)
        while outcome == _ASLEEP:
            self._pool.lend(waiting := _WaitingThreads(threads), threads)
            outcome = waiting.run(program, flag)
        if outcome == _RAISED:
            raise RuntimeError("A kernel raised an exception while its call was replayed.")


class _Step:
    results: list[Any]
    _flat: list[bytes]  # each variable's words

    def __init__(self, threads: int, variables: tuple[Any, ...]) -> None:
        self.calls: list[list[KernelCall]] = [[] for _ in range(threads)]
        # A variable is found by its identity, and the caller's own object may stand in other places too.
        self.placeholders, self._variables = tuple(map(_copy, variables)), variables
        self._words: np.ndarray | None = None

    def program(self, packer: CallPacker, variables: tuple[Any, ...]) -> np.ndarray:
        """int64: the number of threads, the position of each one's calls, and the calls."""
        words = self._pack(packer) if self._words is None else self._words
        if not all(map(operator.is_, variables, self._variables)):
            pairs = zip(variables, self._variables, self._flat, strict=True)
            self._flat = [flat if new is old else flatten(new) for new, old, flat in pairs]
            self._variables = variables
            words[self._targets] = np.frombuffer(b"".join(self._flat), np.int64)[self._sources]
        return words

    def _pack(self, packer: CallPacker) -> np.ndarray:
        codes, links = zip(*(packer.pack(calls, self.placeholders) for calls in self.calls), strict=True)
        starts = list(itertools.accumulate((len(code) // WORD for code in codes[:-1]), initial=1 + len(codes)))
        pairs = [(start + here, there) for start, own in zip(starts, links, strict=True) for here, there in own]
        self._targets, self._sources = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
        self._flat = [flatten(variable) for variable in self._variables]
        self._words = np.concatenate([[len(codes), *starts], np.frombuffer(b"".join(codes), np.int64)])
        return self._words


def _copy(value: tuple[Any, ...] | np.number) -> Any:
    return tuple.__new__(type(value), list(value)) if isinstance(value, tuple) else type(value)(value.item())


class _WaitingThreads:
    """The calling thread, and those that the pool has lent."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._control, self._barrier = aligned_zeros((_CONTROL_WORDS,), np.int64), make_barrier()

    def run(self, program: np.ndarray, cancelled: np.ndarray) -> int:
        return _take_steps(0, self.count, self._control, self._barrier, program, cancelled)

    def serve(self, position: int) -> None:
        _take_steps(position, self.count, self._control, self._barrier, _NO_FLAG, _NO_FLAG)

    def dismiss(self) -> None:
        self._control[_STEPS] = _DISMISSED


_ALONE, _NO_FLAG = _WaitingThreads(1), np.zeros(1, np.int64)


@kernel
def _take_steps(
    thread: int, threads: int, control: np.ndarray, barrier: np.ndarray, program: np.ndarray, cancelled: np.ndarray
) -> int:
    """Thread 0 hands out one step, and returns when all have done it. The others take steps until dismissed."""
    if threads == 1:
        return _DONE if make_calls(address(program) + WORD * program[1]) else _RAISED
    counter, taken = address(control) + WORD * _STEPS, 0
    if thread == 0:
        control[_PROGRAM], control[_CANCELLED], control[_FAILED] = address(program), address(cancelled), 0
        taken = atomic_load(counter)
        if taken == _DISMISSED or not compare_and_swap(counter, taken, taken + 1):
            return _ASLEEP
    while thread == 0 or _await_step(counter, taken):
        start, taken = control[_PROGRAM], taken + 1
        if thread < atomic_load(start) and not make_calls(start + WORD * atomic_load(start + WORD * (1 + thread))):
            control[_FAILED] = 1
            compare_and_swap(control[_CANCELLED], 0, 1)
        barrier_wait(barrier, threads)
        if thread == 0:
            break
    return _RAISED if control[_FAILED] else _DONE


@formula
def _await_step(counter: int, taken: int) -> bool:
    """The first thread to lose patience dismisses them all, unless a step has been handed out at that very moment."""
    tries = 0
    while atomic_load(counter) == taken:
        tries += 1
        if tries > _SPINS + _YIELDS:
            compare_and_swap(counter, taken, _DISMISSED)
        elif tries > _SPINS:
            yield_processor()
    return atomic_load(counter) != _DISMISSED
