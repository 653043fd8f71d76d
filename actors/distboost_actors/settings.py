"""What a group of workers is asked to be."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    count: int | None = None  # None: as many as fit
    threads: int | None = None  # for each worker; None: an equal share of the cores
    # What Ray reserves for each worker.
    cpus: float | None = None  # None: one for each thread
    memory: int | None = None  # bytes
    gpus: float = 0
    resources: Mapping[str, float] = field(default_factory=dict)
    ports: range | None = None  # where Ray workers listen; None: any free port
    # Seconds.
    placement_timeout: float = 30  # for resources that the cluster has, but that others hold
    start_timeout: float = 600  # for an autoscaler's new nodes, and for placed workers to start
    replace_timeout: float = 30  # for a place for a replacement, before the group shrinks instead
    heartbeat_timeout: float = 15  # without a sign of life, before a worker counts as frozen
    logger: str = "distboost"  # its records are passed from the workers to the driver
