"""How many workers, of how many threads, fit on a set of nodes. Plain arithmetic, with no call to Ray."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from distboost_actors.settings import Settings

Resources = Mapping[str, float]

# Fewer and larger workers exchange less, and are worth leaving this share of the CPUs idle.
_IDLE_SHARE = 0.1


class Layout(NamedTuple):
    workers: int
    threads: int
    need: Resources  # of each worker

    def room(self, node: Resources) -> int:
        """How many such workers fit on a node."""
        return _room(self.need, node, self.workers)

    def fits(self, nodes: Sequence[Resources]) -> bool:
        return sum(map(self.room, nodes)) >= self.workers

    def shortage(self, nodes: Sequence[Resources], total: Sequence[Resources], where: str) -> str:
        """Need and supply, in words."""
        supply = "; ".join(
            f"{name}: {_amount(name, sum(node.get(name, 0) for node in total))} in all, "
            f"{_amount(name, sum(node.get(name, 0) for node in nodes))} free, "
            f"at most {_amount(name, max((node.get(name, 0) for node in nodes), default=0))} in one place"
            for name in self.need
        )
        need = ", ".join(f"{_amount(name, amount)} {name}" for name, amount in self.need.items())
        room = sum(map(self.room, nodes))
        return f"{self.workers} worker(s) need {need} each, but {where} has room for {room} ({supply})."


def plan_layout(settings: Settings, nodes: Sequence[Resources]) -> Layout:
    """Fill in what `settings` leaves out so as to use these nodes well. The result may not fit on them."""
    most = max((int(node.get("CPU", 0)) for node in nodes), default=0)
    if settings.threads or settings.cpus:
        threads = settings.threads or max(1, int(settings.cpus or 0))
        return Layout(
            settings.count or max(1, _capacity(settings, threads, nodes)), threads, need_of(settings, threads)
        )
    capacities = {threads: _capacity(settings, threads, nodes) for threads in range(1, max(most, 1) + 1)}
    # Each GPU gets its worker, however many CPUs that leaves to each.
    count = settings.count or (capacities[1] if settings.gpus else None)
    if count:
        threads = max((threads for threads, capacity in capacities.items() if capacity >= count), default=1)
    else:
        enough = (1 - _IDLE_SHARE) * max(threads * capacity for threads, capacity in capacities.items())
        threads = max(t for t, capacity in capacities.items() if t * capacity >= enough) if enough else 1
    return Layout(count or max(1, capacities[threads]), threads, need_of(settings, threads))


def need_of(settings: Settings, threads: int) -> dict[str, float]:
    cpus = threads if settings.cpus is None else settings.cpus
    need = {"CPU": cpus, "GPU": settings.gpus, "memory": settings.memory or 0, **settings.resources}
    return {name: amount for name, amount in need.items() if amount}


def _capacity(settings: Settings, threads: int, nodes: Sequence[Resources]) -> int:
    """Workers that reserve no CPUs are still counted by the CPUs that they will use."""
    need = {"CPU": threads, **need_of(settings, threads)}
    return sum(_room(need, node, 0) for node in nodes)


def _room(need: Resources, node: Resources, unbounded: int) -> int:
    return min((math.floor(node.get(name, 0) / amount + 1e-9) for name, amount in need.items()), default=unbounded)


def _amount(name: str, amount: float) -> str:
    return f"{amount / 2**30:.3g} GiB" if name == "memory" else f"{amount:g}"
