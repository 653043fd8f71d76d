"""The Ray backend. Ray schedules, starts and kills the workers. Calls use the same sockets as local processes.

An empty slot is an actor that Ray has not placed yet, which is also the autoscaler's demand for a node.
"""

import contextlib
import math
import os
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, OutOfMemoryError, RayError, RayTaskError, RuntimeEnvSetupError

from distboost_actors import interrupts, ray_internals, ray_objects
from distboost_actors.group import Member, Offer, StartError
from distboost_actors.launcher import Launcher, WorkerHandle
from distboost_actors.ray_placement import Slot, reserve
from distboost_actors.ray_session import Session
from distboost_actors.ray_worker import DistboostWorker
from distboost_actors.remote_group import RemoteGroup
from distboost_actors.settings import GroupSettings
from distboost_actors.sizing import ResourcePlan, plan_resources, worker_demand
from distboost_actors.supervisor import STARTUP_GRACE_SECONDS

_START_ATTEMPTS = 3
_OBSERVE_SECONDS = 1  # between questions to Ray's head
_HEAD_ANSWER_SECONDS = 10
_SAVING_SHARE = 1 / 3  # of the time that Ray leaves a driver without its head, this much is kept for saving
_NEW_NODE_SECONDS = 2  # for waiting actors to take a new node, before its room is offered
_AVOID_SECONDS = 60  # for a node that was cut off from others
_REBUILD_SECONDS = 3  # without progress in rebuilding objects, before a worker gives up its CPUs


def start_group(settings: GroupSettings) -> RemoteGroup:
    directory = Path.cwd()
    group = RemoteGroup(RayLauncher(settings))
    # Nodes that share a machine each delete and recreate the job's working directory, so enter it again.
    with contextlib.suppress(OSError):
        os.chdir(directory)
    return group


@dataclass
class _PendingActor:
    """An actor that has not replied yet."""

    serial: int
    actor: Any
    reply: Any
    has_room: bool  # it only has to start, which may include installing its runtime environment
    attempt: int
    created: float = field(default_factory=time.monotonic)
    placed: float | None = None  # when Ray was first seen to have a process for it


class RayLauncher(Launcher):
    def __init__(self, settings: GroupSettings) -> None:
        super().__init__(settings, ray_internals.uses_tls())
        self._session = Session.acquire()
        try:
            interrupts.check()
            self._reservation = reserve(settings, self._session.embedded)
            self._old_nodes = set(ray_internals.total_resources())
        except BaseException:
            self._session.release()
            raise
        self.count, self.slots = self._reservation.count, len(self._reservation.slots)
        self._name = f"distboost-{uuid.uuid4().hex[:6]}"
        self._pending: dict[int, _PendingActor] = {}  # by slot
        self._is_closed = False
        self._observed = 0.0
        self._head_silent_seconds = 0.0
        self._can_scale = False
        self._dead_nodes: set[str] = set()
        self._new_nodes: dict[str, float] = {}  # when each was first seen
        self._avoided: dict[str, float] = {}  # until when
        self._rebuilding: _Rebuilding | None = None

    def launch(self, slot: int, attempt: int = 1) -> None:
        serial, own, node = next(self._serials), self._reservation.slots[slot], self._reservation.nodes.pop(slot, None)
        options = own.options(node) | {
            "name": f"{self._name}-rank-{slot}" + (f".{serial}" if serial != slot else ""),
        }
        if self._avoided and own.strategy == "SPREAD" and not node:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(self._avoided)})"}
        with self._using_ray():
            actor = DistboostWorker.options(**options).remote(own.threads)  # type: ignore[attr-defined]
            reply = actor.listen.remote(self.settings.ports)
        self._pending[slot] = _PendingActor(serial, actor, reply, bool(node) or not own.demand, attempt)

    def collect(self, initial: bool) -> WorkerHandle | None:
        if not self._pending:
            return None
        with self._using_ray():
            self._reservation.release()
            ready, _ = ray.wait([pending.reply for pending in self._pending.values()], timeout=0.5 * initial)
            for slot, pending in list(self._pending.items()):
                if pending.reply in ready:
                    return self._take_reply(slot, pending)
                if initial:
                    self._check_timeouts(slot, pending, initial)
        return None

    def pending_slots(self) -> Collection[int]:
        return list(self._pending)

    def close(self, workers: Sequence[WorkerHandle]) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        # Without the head, any call would wait until Ray ends this process. The workers then exit by themselves.
        has_head = not self.failure() and ray_internals.head_answers(_HEAD_ANSWER_SECONDS)
        for worker in workers:
            if has_head:
                worker.kill()
            if worker.heartbeat:
                worker.heartbeat.close()
        if has_head:
            self._withdraw(self._pending)
            self._reservation.release()
        self._session.release(has_head)

    def accept(self, offer: Offer) -> None:
        self._old_nodes.add(offer.node)
        self.offers = [other for other in self.offers if other.node != offer.node]
        for _ in range(offer.workers):
            self._reservation.nodes[len(self._reservation.slots)] = offer.node
            self._reservation.slots.append(Slot(offer.threads, worker_demand(self.settings, offer.threads)))
        self.slots = len(self._reservation.slots)

    def failure(self, waited: float = 0) -> str | None:
        self._head_silent_seconds += waited
        if not waited and not self._session.is_alive():
            return "Ray was shut down while its workers were in use."
        if self._head_silent_seconds > (1 - _SAVING_SHARE) * ray_internals.head_timeout():
            return f"Ray's head has not answered for {self._head_silent_seconds:.0f} s, and Ray will soon end this job."
        return None

    def replaces_at_once(self, lost: WorkerHandle) -> bool:
        is_silent = lost.heartbeat is not None and lost.heartbeat.silent_seconds > self.settings.probe_seconds
        is_gone = lost.is_draining or lost.is_cut_off or lost.member.node in self._dead_nodes
        return self._session.embedded or not (is_silent or is_gone)

    def expects_room(self) -> bool:
        is_starting = any(pending.placed or pending.has_room for pending in list(self._pending.values()))
        return self._can_scale or is_starting or self._rebuilding is not None

    def observe(self, workers: Sequence[WorkerHandle], call_seconds: float) -> bool:
        now = time.monotonic()
        for worker in workers:
            if worker.is_lost and worker.is_cut_off:
                self._avoided[worker.member.node] = now + _AVOID_SECONDS
                self._withdraw_unplaced()
        if now - self._observed >= _OBSERVE_SECONDS:
            with self._using_ray():
                if not ray_internals.head_answers(_HEAD_ANSWER_SECONDS):
                    return False
                self._head_silent_seconds, self._observed = 0, now
                self._observe_nodes(workers)
                self._make_room_for_rebuilding(workers, call_seconds)
                for slot, pending in list(self._pending.items()):
                    self._check_timeouts(slot, pending, initial=False)
        return self._rebuilding is None

    @contextlib.contextmanager
    def _using_ray(self) -> Iterator[None]:
        with ray_internals.connection_lock():
            if failure := self.failure():
                raise StartError(failure)
            yield

    # Starting.

    def _take_reply(self, slot: int, pending: _PendingActor) -> WorkerHandle | None:
        try:
            address, pid, node = ray.get(pending.reply)
        except RayError as error:
            self._withdraw([slot])
            if pending.attempt == _START_ATTEMPTS or isinstance(error, RayTaskError | RuntimeEnvSetupError):
                raise StartError(f"A worker cannot be started. {_reason(error)}") from None
            self.launch(slot, pending.attempt + 1)  # it was killed as it started, or its node was lost
            return None
        threads = self._reservation.slots[slot].threads
        serving = pending.actor.serve.remote(self.credentials, self.settings)
        del self._pending[slot]
        member = Member(slot, pending.serial, threads, address, pid, node)
        return _ActorHandle(member, pending.actor, serving, self._session)

    def _check_timeouts(self, slot: int, pending: _PendingActor, initial: bool) -> None:
        now, settings = time.monotonic(), self.settings
        if pending.placed is None and ray_internals.actor_has_process(pending.actor):
            pending.placed = now
        if pending.placed and now - pending.placed > settings.heartbeat_timeout + STARTUP_GRACE_SECONDS:
            self._withdraw([slot])
            if pending.attempt == _START_ATTEMPTS:
                raise StartError(f"Worker {slot} froze as it started, {_START_ATTEMPTS} times.")
            self.launch(slot, pending.attempt + 1)
        option = "start_timeout" if pending.has_room or pending.placed or pending.attempt > 1 else "placement_timeout"
        if initial and now - pending.created > (limit := getattr(settings, option)):
            demand = dict(self._reservation.slots[slot].demand) or "no resources"
            raise StartError(f"Ray has not started a worker that needs {demand} within {limit:g} s ({option}).")

    def _withdraw(self, slots: Collection[int]) -> None:
        for slot in list(slots):
            ray.kill(self._pending.pop(slot).actor)

    def _withdraw_unplaced(self) -> None:
        with self._using_ray():
            self._withdraw([slot for slot, pending in self._pending.items() if not pending.placed])

    # Watching the cluster.

    def _observe_nodes(self, workers: Sequence[WorkerHandle]) -> None:
        draining, nodes = ray_internals.draining_nodes(), ray.nodes()
        self._dead_nodes = {node["NodeID"] for node in nodes if not node["Alive"]}
        for worker in workers:
            worker.is_draining |= worker.member.node in draining
            if worker.member.node in self._dead_nodes:
                worker.mark_lost("was lost with its node")
            elif worker.is_draining and worker.is_ready and not worker.has_rank:
                worker.mark_lost("has left")
        if expired := [node for node, until in self._avoided.items() if until < time.monotonic()]:
            self._avoided = {node: until for node, until in self._avoided.items() if node not in expired}
            self._withdraw_unplaced()
        if self._pending and not self._can_scale:
            report = ray_internals.autoscaler_report()
            self._can_scale = report is not None and report.can_scale
        if self._reservation.is_open_ended:
            self._find_offers({node["NodeID"] for node in nodes} - self._dead_nodes - self._old_nodes)

    def _find_offers(self, new_nodes: set[str]) -> None:
        now, offers = time.monotonic(), []
        free = ray_internals.free_resources() if new_nodes else {}
        waiting = [ResourcePlan(1, *self._reservation.slots[slot][:2]) for slot in self._pending]
        for node in new_nodes:
            room = [free.get(node, {})]
            plan = plan_resources(replace(self.settings, min_count=None), room)
            is_settled = now - self._new_nodes.setdefault(node, now) > _NEW_NODE_SECONDS and node not in self._avoided
            if is_settled and plan.demand and plan.fits(room) and not any(each.fits(room) for each in waiting):
                offers.append(Offer(node, plan.workers, plan.threads))
        self.offers = [offer for offer in offers if offer.node not in self._old_nodes]

    def _make_room_for_rebuilding(self, workers: Sequence[WorkerHandle], call_seconds: float) -> None:
        """Workers that wait for lost objects, and hold the CPUs that would rebuild them, would wait for ever."""
        if self._rebuilding is None and call_seconds < _REBUILD_SECONDS:
            return
        if not (missing := ray_objects.count_missing()):
            self._rebuilding = None
            return
        self._withdraw_unplaced()
        state = self._rebuilding = self._rebuilding or _Rebuilding()
        if missing < state.missing:
            state.missing, state.since = missing, time.monotonic()
        holders = [worker for worker in workers if not worker.is_lost]
        if holders and time.monotonic() - state.since > state.patience and ray.available_resources().get("CPU", 0) < 1:
            newest = max(holders, key=lambda worker: (not worker.has_rank, worker.member.serial))
            newest.is_draining = True
            newest.mark_lost("gave up its CPUs, which Ray needs to rebuild lost blocks of the dataset")
            state.since, state.patience = time.monotonic(), 10 * state.patience


@dataclass
class _Rebuilding:
    missing: float = math.inf
    since: float = 0  # when the last object was rebuilt
    patience: float = _REBUILD_SECONDS


class _ActorHandle(WorkerHandle):
    def __init__(self, member: Member, actor: Any, serving: Any, session: Session) -> None:
        super().__init__(member)
        self._actor = actor
        self._serving = serving
        self._session = session

    def cause_of_death(self) -> str | None:
        try:
            with ray_internals.connection_lock():
                if self._session.is_alive():
                    ray.get(self._serving, timeout=0.5)
        except GetTimeoutError:
            return None
        except OutOfMemoryError:
            return "was killed by Ray, as its node ran out of memory"
        except RayTaskError as error:
            return f"failed ({error.cause!r})"
        except RayError:
            pass
        return "died"

    def kill(self) -> None:
        with ray_internals.connection_lock():
            if self._session.is_alive():
                ray.kill(self._actor)


def _reason(error: RayError) -> str:
    """Ray's error message in one line, without the indented identifiers and tracebacks."""
    if isinstance(error, RayTaskError):
        return str(error.cause)
    return " ".join(line for line in str(error).splitlines() if not line.startswith(("\t", " ")))[:600]
