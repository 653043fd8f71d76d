"""A group of workers: start, call, exchange, watch, replace. It knows nothing of boosting."""

from distboost_actors.group import Group, StartError, Traffic, Worker, WorkerLost
from distboost_actors.machine import usable_cores
from distboost_actors.settings import Settings

__all__ = ["Group", "Settings", "StartError", "Traffic", "Worker", "WorkerLost", "usable_cores"]
