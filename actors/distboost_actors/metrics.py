"""Gauges and counters for Ray's dashboard and Prometheus."""

import sys
from collections.abc import Mapping
from typing import Any


class Metrics:
    """Publishes through `ray.util.metrics` while this process is connected to Ray, and otherwise does nothing."""

    def __init__(self, tags: Mapping[str, str] | None = None) -> None:
        self._tags = dict(tags or {})
        self._made: dict[str, Any] = {}

    def gauge(self, name: str, description: str, value: float, **tags: str) -> None:
        """Set a value. Every use of one name gives the same tag names."""
        if _on_ray():
            self._metric("Gauge", name, description, tags).set(value, {**self._tags, **tags})

    def count(self, name: str, description: str, amount: float = 1, **tags: str) -> None:
        """Add to a total."""
        if amount > 0 and _on_ray():
            self._metric("Counter", name, description, tags).inc(amount, {**self._tags, **tags})

    def _metric(self, kind: str, name: str, description: str, tags: Mapping[str, str]) -> Any:
        from ray.util import metrics

        if name not in self._made:
            self._made[name] = getattr(metrics, kind)(name, description, tag_keys=(*self._tags, *tags))
        return self._made[name]


def _on_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
