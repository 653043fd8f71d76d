"""The options for a group of workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class GroupSettings:
    count: int | None = None  # None: as many as fit
    min_count: int | None = None  # in place of `count`: the group starts with this many, and grows to `max_count`
    max_count: int | None = None
    threads: int | None = None  # for each worker; None: an equal share of the cores
    # What each worker may keep.
    max_memory: int | None = None  # bytes; None: its share of what its node has free
    cache_dir: str | None = None  # a folder on its own node, for what outlives the job
    cache_size: int | None = None  # bytes in that folder
    allreduce: str = "auto"  # how the workers sum their arrays; only the group's user gives it a meaning
    # What Ray reserves for each worker.
    cpus: float | None = None  # None: one for each thread
    memory: int | None = None  # bytes
    gpus: float = 0
    resources: Mapping[str, float] = field(default_factory=dict)
    ports: range | None = None  # where Ray workers listen; None: any free port
    # How many seconds to wait.
    placement_timeout: float = 30  # for resources that other jobs are using
    start_timeout: float = 600  # for an autoscaler's new nodes, and for workers to start once they have resources
    replace_timeout: float | None = None  # for a replacement, before the survivors go on; None: only if it is near
    heartbeat_timeout: float = 15  # for a heartbeat, before the worker counts as lost
    logger: str = "distboost"  # the logger whose records are forwarded from the workers to the driver

    @property
    def probe_seconds(self) -> float:
        """How long a worker waits for another before it tests the network between them, and how long the test takes."""
        return self.heartbeat_timeout / 4


# Part of a stored format: estimators that earlier releases pickled with their workers refer to this name.
Settings = GroupSettings
