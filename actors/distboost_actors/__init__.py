"""Starts a group of workers, calls functions on them, and lets them come and go. It knows nothing of boosting."""

from distboost_actors.group import (
    CallAborted,
    Changes,
    Group,
    Loss,
    Member,
    Offer,
    StartError,
    Traffic,
    Worker,
    WorkerLost,
)
from distboost_actors.machine import usable_cores
from distboost_actors.settings import GroupSettings

__all__ = [
    "CallAborted",
    "Changes",
    "Group",
    "GroupSettings",
    "Loss",
    "Member",
    "Offer",
    "StartError",
    "Traffic",
    "Worker",
    "WorkerLost",
    "usable_cores",
]
