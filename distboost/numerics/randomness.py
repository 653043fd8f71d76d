"""Random numbers as pure functions of a key, so that there is no generator state to share or to save."""

import enum
import math

import numpy as np

from distboost.jit import formula

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over it. As a factor, it spreads similar keys


class Purpose(enum.IntEnum):
    """Keeps the draws for different purposes independent. Models depend on these values, so never change them."""

    ROWS = 1
    COLUMNS = 2
    CUTS = 3
    DROPOUT = 4
    PAIRS = 5
    COORDINATES = 6
    HOLDOUT = 7
    TUNING = 8


def stream(purpose: Purpose, *parts: int) -> np.uint64:
    """The key of the draws for one purpose and, say, one seed, round and tree."""
    key = np.uint64(purpose)
    with np.errstate(over="ignore"):
        for part in parts:
            key = derive(key, np.uint64(part % 2**64))
    return key


@formula
def derive(key: np.uint64, index: int | np.integer) -> np.uint64:
    """Output `index` of the SplitMix64 sequence that starts at `key`. It can itself be used as a key."""
    mixed = np.uint64(key) + (np.uint64(index) + np.uint64(1)) * GOLDEN_RATIO
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


_STEP = math.ldexp(1.0, -53)


@formula
def uniform(key: np.uint64, index: int | np.integer) -> float:
    """Draw number `index` of a stream, in [0, 1)."""
    return np.int64(derive(key, index) >> np.uint64(11)) * _STEP


def uniform_draws(key: np.uint64, count: int) -> np.ndarray:
    """The first draws of a stream."""
    return np.asarray(uniform(key, np.arange(count)))  # type: ignore[arg-type]
