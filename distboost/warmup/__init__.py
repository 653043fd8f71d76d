"""Filling the compile cache ahead of time."""

from distboost.warmup.runner import fill_cache, writable_cache

__all__ = ["fill_cache", "writable_cache"]
