"""Seeded data for tests."""

import numpy as np
import pyarrow as pa


def base(rows=2000, features=8, seed=0):
    """Standard normal features, and y = x0 + x1 * x2 + noise."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, features)).astype(np.float32)
    return x, (x[:, 0] + x[:, 1] * x[:, 2] + 0.5 * rng.standard_normal(rows)).astype(np.float32)


def few_valued(rows=2000, features=6, values=12, missing=0.0, seed=0):
    """Features with few distinct values, on which XGBoost's cuts, and so its trees, are ours."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, values, (rows, features)).astype(np.float32)
    effects = rng.standard_normal((features, values))
    y = sum(effects[f, x[:, f].astype(int)] for f in range(features)) + x[:, 0] * x[:, 1] / values**2 * 4
    y += 0.3 * rng.standard_normal(rows)
    x[rng.random(x.shape) < missing] = np.nan
    return x, (y - y.mean()).astype(np.float32)


def mixed_table(rows=2000, seed=0):
    """Numbers, missing values and categories, with a real label `y` and a binary one, `positive`."""
    x, y = base(rows, 5, seed)
    rng = np.random.default_rng(seed + 1)
    town, size = rng.integers(0, 12, rows), rng.integers(0, 3, rows)
    y = (y + np.sin(town) + 0.5 * (size == 1)).astype(np.float32)
    x[rng.random(x.shape) < 0.1] = np.nan
    columns = {f"x{f}": x[:, f] for f in range(5)}
    columns["town"] = pa.array([f"town {code}" for code in town], mask=rng.random(rows) < 0.05)
    columns["size"] = np.array(["small", "medium", "large"])[size]
    return pa.table({**columns, "y": y, "positive": (y > 0).astype(np.float32)})
