"""The driver's one handle on the workers.

The driver creates objects on the workers and calls their methods, as it would those of Ray actors. A `Ref` names such
objects. One call to all workers, with their replies, is an *exchange*.
"""

import contextlib
import itertools
import logging
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from distboost.data.dataset import Dataset
from distboost.distributed.layout import contiguous_layout
from distboost.distributed.placement import Command, Event, Key, PerWorker, Placement, held_rows
from distboost.errors import ClusterError, counted
from distboost.workers import Workers
from distboost_actors import Loss, StartError, Worker, WorkerLost

Object = TypeVar("Object")
Parent = TypeVar("Parent")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Args = ParamSpec("Args")

log = logging.getLogger("distboost")

_SHARD_COST = 150_000  # one more shard costs a tree about as much as this many cells do
_ROW_COST = 10  # in cells: of a row's gradients, partitions and margin
_FEW_ROWS, _FEW_CELLS, _FEW_WIDE_ROWS = 20_000, 2_000_000, 8000
_TREE_THREAD_CELLS = 1_500_000  # with more for each thread, dividing the rows is as quick
_MOST_LOSSES_IN_A_ROW = 10
_PROGRESS_SECONDS = 5

_numbers = itertools.count()


class Ref(NamedTuple, Generic[Object]):
    """Objects on the workers: one for each shard or, with `per_worker`, one for each worker."""

    key: Key
    per_worker: bool = False


def new_ref() -> Ref[Any]:
    return Ref((next(_numbers), ""))


def brief(function: Function) -> Function:
    """Mark a function that takes less time than waking a thread. When it is deferred, one thread runs it for all."""
    function.is_brief = True  # type: ignore[attr-defined]
    return function


class Cluster:
    """One job's use of the workers, with its own count of restarts."""

    def __init__(self, workers: Workers) -> None:
        self.workers, self._number = workers, next(_numbers)
        self.restarts = 0
        self.turns = 0  # how often it has taken the workers over from another job
        self.allreduce: str | None = None  # the way in which its last histograms were summed
        with workers.lock:
            is_new = workers.placement is None
            self.placement = workers.placement = workers.placement or Placement(workers.group())
            self.group = self.placement.group
            self._first_event = len(self.placement.events)
            if not self.placement.runs:
                self.placement.round = None
            if not is_new and not workers.datasets:
                self.placement.needs = None
                self.arrange()

    @property
    def events(self) -> list[Event]:
        return self.placement.events[self._first_event :]

    @property
    def shard_count(self) -> int:
        return len(self.placement.layout.spans)

    def arrange(self) -> None:
        """Take on the workers that have come. Call it while no rows are loaded."""
        if not self.group.in_process:
            self.attempt(self.placement.arrange)

    def limit_shards(self, dataset: Dataset, independent_trees: int) -> None:
        """Give small data fewer shards, since each one's histograms must be cleared and summed for every node."""
        threads = self.group.threads
        searched = dataset.schema.feature_count * min(dataset.rows, 256) * min(dataset.rows // 8, 64)
        worthwhile = max(1, math.isqrt((dataset.entries + _ROW_COST * dataset.rows + searched) // _SHARD_COST))
        # Threads can still divide one shard's columns among them, which is quicker for few rows.
        most_rows = _FEW_ROWS if dataset.entries <= _FEW_CELLS else _FEW_WIDE_ROWS
        few_rows = dataset.rows <= most_rows and not dataset.sparse
        # Or they each grow whole trees, and never wait for each other.
        busy_threads = independent_trees / math.ceil(independent_trees / threads)
        by_tree = busy_threads > 0.8 * min(threads, worthwhile) and dataset.entries <= threads * _TREE_THREAD_CELLS
        count = 1 if few_rows or (by_tree and independent_trees > 1) else min(threads, worthwhile)
        self.placement.switch_to(contiguous_layout(self.group.members, [1], count))

    # Objects on the workers

    def add_missing(
        self,
        ref: Ref[Object],
        make: Callable[..., Object],
        args_of: Callable[[int], tuple[Any, ...]],
        parents: Sequence[Ref[Any]] = (),
    ) -> bool:
        """`make(*args_of(shard), *the shard's parents)` for each shard that has no object yet. True if none had one."""
        keys, by_rank = [parent.key for parent in parents], self.group.call(missing_places, ref.key)
        arguments = [
            {place: args_of(shards[place]) for place in places}
            for shards, places in zip(self.placement.shards, by_rank, strict=True)
        ]
        self.group.call_each(_add_missing, [(ref.key, make, own, keys) for own in arguments])
        return sum(map(len, by_rank)) == self.shard_count

    def create(
        self, parent: Ref[Parent], make: Callable[Concatenate[Parent, Args], Object], *args: Args.args, **_: Args.kwargs
    ) -> Ref[Object]:
        """`make(parent, *args)` for each shard, in place of any objects that `make` made for this parent before."""
        ref: Ref[Object] = Ref((parent.key[0], make.__name__))
        self.map_workers(parent, _create, ref.key, make, args, False)
        return ref

    def create_missing(
        self, parent: Ref[Parent], make: Callable[Concatenate[Parent, Args], Object], *args: Args.args, **_: Args.kwargs
    ) -> Ref[Object]:
        """Like `create`, but a shard that has such an object keeps it."""
        ref: Ref[Object] = Ref((parent.key[0], make.__name__))
        self.map_workers(parent, _create, ref.key, make, args, True)
        return ref

    def create_per_worker(self, parent: Ref[Parent], make: Callable[..., Object], *args: Any) -> Ref[Object]:
        """`make(worker, its shards' parents, *args)` for each worker."""
        ref: Ref[Object] = Ref((parent.key[0], make.__name__), per_worker=True)
        self.map_workers(parent, _create_one, ref.key, make, args)
        return ref

    def delete(self, parent: Ref[Any], *makers: Callable[..., Any]) -> None:
        """Delete what these functions made for a parent, if they made anything."""
        self.map_workers(parent, _delete, [(parent.key[0], make.__name__) for make in makers])

    def free(self, ref: Ref[Any]) -> None:
        """Free the objects and all that were made from them. It never causes a recovery or delays an exit."""
        with self.workers.lock:
            placement, number = self.placement, ref.key[0]
            placement.deferred = [command for command in placement.deferred if command[0][0] != number]
            placement.garbage.append(number)
            if self.workers.placement is placement and not isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
                with contextlib.suppress(WorkerLost, StartError):
                    self.group.call(_free, placement.garbage)
                    placement.garbage = []

    # Calls

    def map(
        self,
        ref: Ref[Object],
        function: Callable[Concatenate[Object, Args], Result],
        *args: Args.args,
        **_: Args.kwargs,
    ) -> list[Result]:
        """`function(object, *args)` for each object, in the order of the shards or of the workers."""
        if ref.per_worker:
            return self.map_workers(ref, _call_one, function, args)
        return self.in_shard_order(self.group.call(_run_on_shards, [*self._take_deferred(), (ref.key, function, args)]))

    def map_each(self, ref: Ref[Any], function: Callable[..., Result], args: Sequence[tuple[Any, ...]]) -> list[Result]:
        """`function(object, *args[shard])` for each shard."""
        deferred, by_rank = self._take_deferred(), self.placement.shards
        calls = [(deferred, ref.key, _call_each, (function, [args[shard] for shard in shards])) for shards in by_rank]
        return self.in_shard_order(self.group.call_each(_run_on_worker, calls))

    def map_workers(
        self,
        ref: Ref[Object],
        function: Callable[Concatenate[Worker, list[Object], Args], Result],
        *args: Args.args,
        **_: Args.kwargs,
    ) -> list[Result]:
        """`function(worker, its objects, *args)` on each worker."""
        return self.group.call(_run_on_worker, self._take_deferred(), ref.key, function, args)

    def defer(
        self, ref: Ref[Object], function: Callable[Concatenate[Object, Args], None], *args: Args.args, **_: Args.kwargs
    ) -> None:
        """Like `map` for a function without a result. To save an exchange, it is sent with the next one."""
        self.placement.deferred.append((ref.key, function, args))

    def scan(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        """`function(item)` for each item, spread over all threads of all workers, and repeated after a loss.

        The items are divided as rows are among the shards, so a worker mostly scans the rows that it will hold.
        """

        def spread() -> list[Result]:
            runs = [span.items_of(len(items)) for span in self.placement.layout.spans]
            indices = [[index for shard in shards for index in runs[shard]] for shards in self.placement.shards]
            with self.reporting_progress("Scanning the data", len(items), "parts"):
                by_rank = self.group.call_each(_scan, [(function, [items[index] for index in own]) for own in indices])
            results = dict(zip(itertools.chain(*indices), itertools.chain(*by_rank), strict=True))
            return [results[index] for index in range(len(items))]

        return self.attempt(spread)

    @contextlib.contextmanager
    def reporting_progress(self, step: str, total: int, unit: str) -> Iterator[None]:
        """Log at intervals how far the calls in the block have got, which they count in `HeldRows.progress`."""
        if not (log.isEnabledFor(logging.INFO) and log.filter(logging.makeLogRecord({"levelno": logging.INFO}))):
            yield
            return
        members, ended = self.group.members, threading.Event()

        def report() -> None:
            with contextlib.suppress(ConnectionError):
                while not ended.wait(_PROGRESS_SECONDS):
                    done = sum(self.group.call_in_background(member, _progress) for member in members)
                    if not ended.is_set():
                        log.info("%s: %s of %s %s.", step, f"{min(done, total):,}", f"{total:,}", unit)

        self.group.call(_reset_progress)
        threading.Thread(target=report, name="distboost-progress", daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def in_shard_order(self, by_rank: list[list[Result]]) -> list[Result]:
        if self.group.in_process:
            return by_rank[0]
        by_shard: dict[int, Result] = {}
        for shards, results in zip(self.placement.shards, by_rank, strict=True):
            by_shard.update(zip(shards, results, strict=True))
        return [by_shard[shard] for shard in range(self.shard_count)]

    def _take_deferred(self) -> list[Command]:
        commands, self.placement.deferred = self.placement.deferred, []
        return commands

    # Recovery

    def attempt(self, action: Callable[Args, Result], *args: Args.args, **options: Args.kwargs) -> Result:
        """Run `action`, and run it again from its start after each lost worker."""
        with self.workers.lock:
            if self.workers.placement is not self.placement:
                raise ClusterError("The workers were closed while they were still in use.")
            if self.placement.user != self._number:
                self.placement.user, self.turns = self._number, self.turns + 1
            restarts_before = self.restarts
            try:
                while True:
                    try:
                        self._synchronize()
                        return action(*args, **options)
                    except WorkerLost as loss:
                        self._recover(loss, self.restarts - restarts_before)
            except StartError as error:
                self.workers.close()
                raise ClusterError(str(error)) from None
            except BaseException:
                self.placement.invalidate()
                raise

    def _synchronize(self) -> None:
        placement = self.placement
        if placement.deferred and not placement.has_all_members:
            # The survivors finish their last round, and so need not rebuild their margins.
            deferred, held = self._take_deferred(), placement.layout.members
            self.group.call_each(_run_on_shards, [(deferred * (member in held),) for member in self.group.members])
        placement.synchronize()

    def _recover(self, loss: WorkerLost, in_a_row: int) -> None:
        """`in_a_row` counts the earlier losses since a step last finished."""
        self.placement.generation += 1
        known, most = self.group.losses(), self.workers.max_restarts
        if not known or not all(each.expected for each in known):
            self.restarts += 1
            if most is not None and self.restarts > most:
                self._record(known)
                raise StartError(
                    f"{loss} That is loss number {self.restarts}, and max_restarts (--max-restarts) allows {most}."
                )
            if most is None and in_a_row >= _MOST_LOSSES_IN_A_ROW:
                self._record(known)
                raise StartError(f"{loss} That makes {in_a_row + 1} losses with no round finished between them.")
            log.warning("%s Recovering (restart %d%s).", loss, self.restarts, "" if most is None else f" of {most}")
        self._record(known)
        before = self.group.members
        try:
            self._record([each for each in self.group.recover() if each.member not in {k.member for k in known}])
        except BaseException:
            self.workers.close()  # the placement no longer matches the group, so nothing that they hold can be used
            raise
        for member in (member for member in self.group.members if member not in before):
            self.placement.record("join", member, f"{member} has joined, in place of a lost one.")
        if self.group.size < len(before):
            log.warning("Going on with %s, until more can be started.", counted(self.group.size, "worker"))

    def _record(self, losses: list[Loss]) -> None:
        for member, cause, expected in losses:
            # The warning that announces a recovery has named the first of them.
            level = logging.DEBUG if len(losses) == 1 and not expected else logging.WARNING
            self.placement.record("drain" if expected else "loss", member, f"{member} {cause}.", level)


def _run_on_shards(worker: Worker, commands: list[Command]) -> list[Any]:
    """Each shard's thread runs all the commands. Returns the results of the last."""

    def run(thread: int) -> Any:
        for key, function, args in commands:
            result = function(worker.state[key][thread], *args)
        return result

    return worker.pool.map(run, range(len(worker.state[commands[0][0]]) if commands else 0))


def _run_on_worker(
    worker: Worker, deferred: list[Command], key: Key, function: Callable[..., Result], args: tuple[Any, ...]
) -> Result:
    if all(getattr(command[1], "is_brief", False) for command in deferred):
        for own_key, brief_function, own_args in deferred:
            for each in worker.state[own_key]:
                brief_function(each, *own_args)
    else:
        _run_on_shards(worker, deferred)
    return function(worker, worker.state[key], *args)


def _call_one(worker: Worker, objects: list[Any], function: Callable[..., Result], args: tuple[Any, ...]) -> Result:
    return function(objects[0], *args)


def _call_each(
    worker: Worker, objects: list[Any], function: Callable[..., Result], args: list[tuple[Any, ...]]
) -> list[Result]:
    return worker.pool.map(lambda thread: function(objects[thread], *args[thread]), range(len(objects)))


def _objects(worker: Worker, key: Key) -> list[Any]:
    return worker.state.setdefault(key, [None] * len(held_rows(worker).spans))


def missing_places(worker: Worker, key: Key) -> list[int]:
    """The places among a worker's shards of those that have no object under this key."""
    return [place for place, each in enumerate(_objects(worker, key)) if each is None]


def fill_missing(worker: Worker, key: Key, make: Callable[[int], Any]) -> None:
    """`make(place)` for each of `missing_places`."""
    objects = _objects(worker, key)
    worker.pool.map(lambda place: objects.__setitem__(place, make(place)), missing_places(worker, key))


def _add_missing(
    worker: Worker, key: Key, make: Callable[..., Any], args: dict[int, tuple[Any, ...]], parents: list[Key]
) -> None:
    fill_missing(worker, key, lambda place: make(*args[place], *(worker.state[parent][place] for parent in parents)))


def _create(
    worker: Worker, parents: list[Any], key: Key, make: Callable[..., Any], args: tuple[Any, ...], keep: bool
) -> None:
    if not keep:
        _delete(worker, parents, [key])
    fill_missing(worker, key, lambda place: make(parents[place], *args))


def _create_one(worker: Worker, parents: list[Any], key: Key, make: Callable[..., Any], args: tuple[Any, ...]) -> None:
    _delete(worker, parents, [key])  # first, so that the two never take memory together
    worker.state[key] = PerWorker([make(worker, parents, *args)])


def _delete(worker: Worker, parents: list[Any], keys: list[Key]) -> None:
    for key in keys:
        worker.state.pop(key, None)


def _free(worker: Worker, numbers: list[int]) -> None:
    _delete(worker, [], [key for key in list(worker.state) if key[0] in numbers])


def _scan(worker: Worker, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    held = held_rows(worker)

    def scan(index: int) -> Result:
        result = function(items[index])
        held.progress += 1
        return result

    runs = _runs(len(items), min(worker.threads, len(items)))
    return list(itertools.chain(*worker.pool.map(lambda run: list(map(scan, run)), runs)))


def _progress(worker: Worker) -> int:
    return held_rows(worker).progress


def _reset_progress(worker: Worker) -> None:
    held_rows(worker).progress = 0


def _runs(items: int, count: int) -> list[range]:
    """Consecutive runs of nearly equal length. The first is never shorter than another."""
    return [range(-(-items * run // count), -(-items * (run + 1) // count)) for run in range(count)]
