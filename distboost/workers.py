"""Where training runs: on threads, on local processes or on Ray actors."""

import importlib
import math
import os
import re
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from distboost.errors import ClusterError, ParameterError
from distboost_actors import Group, GroupSettings, StartError, interrupts
from distboost_actors.forks import after_fork, never_collect

if TYPE_CHECKING:
    from distboost.distributed.loading import CachedDataset
    from distboost.distributed.placement import Placement

_MODULES = {"threads": "threads", "processes": "processes", "ray": "ray_actors"}  # of distboost_actors
BACKENDS = tuple(_MODULES)
ALLREDUCES = ("auto", "shared_memory", "driver", "reduce_scatter")
_MOST_THREADS = 2**31 - 1  # as for `nthread`
_LARGEST_AMOUNT = 1e308
_LONGEST_WAIT = 1e9  # seconds: as good as for ever, and sockets and queues overflow not far beyond
_PREFIXES = list(enumerate("kmgt", start=1))
_SIZE_UNITS = {"": 1, "b": 1} | {f"{letter}b": 1000**power for power, letter in _PREFIXES}
_SIZE_UNITS |= {f"{letter}ib": 1024**power for power, letter in _PREFIXES}


class Workers:
    """A set of workers. They start on first use and keep their binned data until `close`. A fork starts its own.

    `count` workers run `threads` threads each; what is left out is sized to the machine or the cluster. With
    `min_count` and `max_count` in its place, training starts on the first many, and grows up to the second.
    Lost workers are replaced as long as rounds still finish, or at most `max_restarts` times if that is given.

    Each worker keeps up to `max_memory` of its rows in memory, and the rest on disk. With `cache_dir`, it keeps its
    binned rows there for later jobs, up to `cache_size`. Sizes are bytes, or text such as "8GiB".

    `allreduce` forces one way to sum the workers' histograms: "shared_memory", "driver" or "reduce_scatter". All give
    the same model, and "auto" takes the fastest.

    On Ray, each worker reserves `cpus` (by default one for each thread), `memory`, `gpus` and custom `resources`, and
    listens on one of `ports`, given as (first, last).

    In seconds: a busy cluster has `placement_timeout` to make room, and an autoscaler's nodes and the workers have
    `start_timeout` to start. A worker that sends no heartbeat for `heartbeat_timeout` is lost. The survivors take its
    rows until a replacement comes, or first wait `replace_timeout` for that if it is given.
    """

    fits_shards_to_data = False  # whether small data may get fewer shards than there are threads

    def __init__(
        self,
        backend: str = "threads",
        count: int | None = None,
        threads: int | None = None,
        *,
        min_count: int | None = None,
        max_count: int | None = None,
        max_restarts: int | None = None,
        max_memory: int | str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
        allreduce: str = "auto",
        cpus: float | None = None,
        memory: int | str | None = None,
        gpus: float = 0,
        resources: Mapping[str, float] | None = None,
        ports: tuple[int, int] | None = None,
        placement_timeout: float = GroupSettings.placement_timeout,
        start_timeout: float = GroupSettings.start_timeout,
        replace_timeout: float | None = None,
        heartbeat_timeout: float = GroupSettings.heartbeat_timeout,
    ) -> None:
        if backend not in BACKENDS:
            raise ParameterError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}.")
        ray_only = {"cpus": cpus, "memory": memory, "gpus": gpus, "resources": resources, "ports": ports}
        if backend != "ray" and (given := [name for name, value in ray_only.items() if value]):
            raise ParameterError(f"{' and '.join(given)} can be set for the ray backend only, not for {backend}.")
        if allreduce not in ALLREDUCES:
            raise ParameterError(f"allreduce must be one of {', '.join(ALLREDUCES)}, not {allreduce!r}.")
        if backend == "threads" and allreduce not in ("auto", "shared_memory"):
            raise ParameterError(f"allreduce={allreduce} needs the ray or processes backend: threads share memory.")
        if cache_size is not None and cache_dir is None:
            raise ParameterError("cache_size limits the folder cache_dir, so give that too.")
        self.backend = backend
        self.max_restarts = None if max_restarts is None else _whole("max_restarts", max_restarts, least=0, most=None)
        self.settings = GroupSettings(
            count=None if count is None else _whole("count", count),
            min_count=None if min_count is None else _whole("min_count", min_count),
            max_count=None if max_count is None else _whole("max_count", max_count),
            max_memory=None if max_memory is None else parse_size("max_memory", max_memory),
            cache_dir=None if cache_dir is None else _local_folder("cache_dir", cache_dir),
            cache_size=None if cache_size is None else parse_size("cache_size", cache_size),
            threads=None if threads is None else _whole("threads", threads),
            allreduce=allreduce,
            cpus=None if cpus is None else _amount("cpus", cpus),
            memory=None if memory is None else parse_size("memory", memory),
            gpus=_amount("gpus", gpus),
            resources=_custom_resources(resources or {}),
            ports=None if ports is None else _port_range(ports),
            placement_timeout=_seconds("placement_timeout", placement_timeout),
            start_timeout=_seconds("start_timeout", start_timeout),
            replace_timeout=None if replace_timeout is None else _seconds("replace_timeout", replace_timeout, True),
            heartbeat_timeout=_seconds("heartbeat_timeout", heartbeat_timeout),
        )
        _check_counts(backend, self.settings)
        self._reset()

    def _reset(self) -> None:
        # What the running workers hold.
        self.placement: Placement | None = None
        self.datasets: list[CachedDataset] = []
        self.lock = threading.RLock()  # held by the engine during a step
        self._group: Group | None = None
        self._finalizer: Callable[[], object] = lambda: None  # closes the group, once
        after_fork(self, Workers._disown)

    def _disown(self) -> None:
        """Another thread may have held the lock at the fork, and been halfway through a step."""
        never_collect(dict(vars(self)))
        self._reset()

    def group(self) -> Group:
        """The running workers, started now if need be."""
        return self._group or self._start()

    def ask_for_gpus(self) -> None:
        """On Ray, give each worker a GPU unless `gpus` was set. Workers that are running without one start again."""
        with self.lock:
            if self.backend == "ray" and not self.settings.gpus:
                self.close()
                self.settings = replace(self.settings, gpus=1.0)

    def _start(self) -> Group:
        with self.lock:
            if self._group is None:
                # Threads leave no process behind.
                shielded = nullcontext if self.backend == "threads" else interrupts.deferred
                try:
                    with shielded():
                        self._group = self._make_group()
                except BaseException:
                    with shielded():
                        self.close()
                    raise
            return self._group

    def _make_group(self) -> Group:
        backend = importlib.import_module(f"distboost_actors.{_MODULES[self.backend]}")
        interrupts.check()
        try:
            group = backend.start_group(self.settings)
        except StartError as error:
            raise ClusterError(str(error)) from None
        self._finalizer = weakref.finalize(self, group.close)
        return group

    def close(self) -> None:
        """Stop the workers and free their data. They start again if used again."""
        with self.lock:
            self._group, self.placement, self.datasets = None, None, []
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # scikit-learn copies an estimator's parameters for every fit, and the copies should share the loaded data.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> tuple[str, int | None, GroupSettings]:
        return self.backend, self.max_restarts, self.settings

    def __setstate__(self, state: tuple[str, int | None, GroupSettings]) -> None:
        self.backend, self.max_restarts, self.settings = state
        self._reset()

    def __repr__(self) -> str:
        return f"Workers({self.backend!r}, count={self.settings.count}, threads={self.settings.threads})"


def local_threads(nthread: int) -> Workers:
    """This process's threads, as many as the parameter `nthread` asks for."""
    workers = Workers(threads=nthread if nthread > 0 else None)
    workers.fits_shards_to_data = True
    return workers


def or_local_threads(workers: Workers | None, nthread: int) -> AbstractContextManager[Workers]:
    """For a `with` block: the given workers, which stay open after it, or else threads that end with it."""
    return nullcontext(workers) if workers else local_threads(nthread)


def _check_counts(backend: str, settings: GroupSettings) -> None:
    least, most = settings.min_count, settings.max_count
    if not (least or most):
        return
    names = "min_count and max_count (--min-workers, --max-workers)"
    if backend == "threads":
        raise ParameterError(f"{names} need the ray or processes backend: threads are all one worker.")
    if settings.count:
        raise ParameterError(f"Give either count (--workers), or {names}.")
    if least and most and least > most:
        raise ParameterError(f"{names} are {least} and {most}, but the first cannot be the greater.")


def parse_size(name: str, value: Any) -> int:
    """Bytes, from a number or from text such as "8GiB"."""
    if not isinstance(value, str):
        return math.ceil(_amount(name, value, zero=False))
    parts = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", value.strip().lower())
    if not parts or parts[2] not in _SIZE_UNITS or not float(parts[1]):
        raise ParameterError(f"{name} must be a size above zero, such as '512MB' or '4GiB', not {value!r}.")
    return parse_size(name, float(parts[1]) * _SIZE_UNITS[parts[2]])


def _local_folder(name: str, value: Any) -> str:
    """Made absolute, since workers may have another working folder. Each expands "~" by itself."""
    if not isinstance(value, str | os.PathLike) or "://" in (text := os.fspath(value)) or not text:
        raise ParameterError(f"{name} must be a folder on the workers' own disks, not {value!r}.")
    return text if text.startswith("~") else str(Path(text).absolute())


def _whole(name: str, value: Any, least: int = 1, most: int | None = _MOST_THREADS) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= (most or int(value)):
        bounds = f" from {least} to {most}" if most else f", {least} or more"
        raise ParameterError(f"{name} must be a whole number{bounds}, not {value!r}.")
    return int(value)


def _amount(name: str, value: Any, zero: bool = True) -> float:
    with suppress(OverflowError):  # an integer that no float holds
        if isinstance(value, Real) and 0 <= float(value) <= _LARGEST_AMOUNT and (zero or value):
            return float(value)
    bounds = f"{'from 0 to' if zero else 'above 0 and at most'} {_LARGEST_AMOUNT:g}"
    raise ParameterError(f"{name} must be a number {bounds}, not {value!r}.")


def _seconds(name: str, value: Any, zero: bool = False) -> float:
    return min(_amount(name, value, zero), _LONGEST_WAIT)


def _custom_resources(resources: Any) -> dict[str, float]:
    if not isinstance(resources, Mapping) or not all(isinstance(name, str) for name in resources):
        raise ParameterError(f"resources must map names to amounts, as in {{'ssd': 1}}, not {resources!r}.")
    for name, option in {"CPU": "cpus", "GPU": "gpus", "memory": "memory"}.items():
        if name in resources:
            raise ParameterError(f"{name} is not a custom resource. Ask for it with `{option}`.")
    return {name: _amount(f"resources[{name!r}]", amount, zero=False) for name, amount in resources.items()}


def _port_range(ports: Any) -> range:
    match ports:
        case (Integral() as first, Integral() as last) if 0 < int(first) <= int(last) < 65536:
            return range(int(first), int(last) + 1)
    raise ParameterError(f"ports must be a pair (first, last) from 1 to 65535, not {ports!r}.")
