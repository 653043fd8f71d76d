"""Seeded tables that behave like real ones: skewed and correlated features, a nonlinear signal, and noise.

Each generator takes a random generator for the rows and returns features and a noise-free score of about unit variance.
The structure that links the two is fixed, so that pieces drawn apart belong to one data set.
"""

import numpy as np
from scipy import sparse


def signal(columns, variant=0):
    """Curves of single features and products of pairs, of falling strength. About half of the features matter."""
    structure = np.random.default_rng([len(columns), variant])
    curves = (np.tanh, lambda z: np.sin(2 * z), lambda z: np.abs(z) - 0.8, lambda z: (z > 0.5) - np.float32(0.3))
    score, energy = np.zeros(columns.shape[1], np.float32), 0.0
    for rank in range(min(len(columns), 120) // 2):
        first, second, third = columns[structure.choice(len(columns), 3, replace=False)]
        strength = float(structure.choice([-1, 1]) / np.sqrt(1 + rank))
        score += strength * (curves[rank % 4](first) + 0.7 * np.tanh(second) * np.tanh(third))
        energy += 0.45 * strength**2
    return score / energy**0.5


def _correlated(rng, rows, features):
    columns = rng.standard_normal((features, rows), np.float32)
    for feature in range(1, features, 3):
        columns[feature] = 0.6 * columns[feature - 1] + 0.8 * columns[feature]
    return columns


def continuous(rng, rows, features, scores):
    """Bell-shaped, long-tailed and bounded measurements."""
    columns = _correlated(rng, rows, features)
    score = np.stack([signal(columns, variant) for variant in range(scores)])
    np.exp(columns[1::4], out=columns[1::4])
    np.tanh(columns[2::4], out=columns[2::4])
    return np.ascontiguousarray(columns.T), score


def few_valued(rng, rows, features, scores):
    """Half counts and ratings of 2 to 100 levels, half one-hot groups of ten. A fifth of the cells are missing."""
    groups = features // 20
    ordinals = features - 10 * groups
    columns = _correlated(rng, rows, ordinals + groups)
    score = np.stack([signal(columns, variant) for variant in range(scores)])
    levels = np.concatenate([np.resize([2, 3, 5, 7, 12, 24, 50, 100], ordinals), np.full(groups, 10)])[:, None]
    codes = np.floor((columns / 5 + 0.5) * levels).clip(0, levels - 1)
    one_hot = codes[ordinals:, None, :] == np.arange(10)[:, None]
    x = np.ascontiguousarray(np.concatenate([codes[:ordinals], one_hot.reshape(-1, rows)]).T, np.float32)
    x[rng.random(x.shape, np.float32) < 0.2] = np.nan
    return x, score


def documents(rng, rows, features, scores):
    """About 30 distinct terms a row, with Zipf's frequencies and real-valued weights, as TF-IDF gives."""
    structure = np.random.default_rng(features)
    frequency = 1 / structure.permutation(np.arange(10, 10 + features))
    terms = rng.choice(features, (rows, 31), p=frequency / frequency.sum())
    weights = rng.lognormal(0, 0.5, terms.size).astype(np.float32)
    x = sparse.csr_matrix((weights, terms.ravel(), np.arange(rows + 1) * 31), (rows, features))
    x.sum_duplicates()
    effects = structure.standard_normal((features, 2 * scores)) * (structure.random((features, 1)) < 0.3)
    main, other = np.split((x @ effects).T / 3.5, 2)
    return x, main + np.tanh(main) * np.tanh(other)


def labels(rng, score, task):
    if task == "binary":
        return 2 * score[0] + rng.logistic(size=score.shape[1]) > 0
    if task == "multiclass":
        return (2 * score + rng.gumbel(size=score.shape)).argmax(axis=0)
    noisy = score[0] + 0.5 * rng.standard_normal(score.shape[1])
    if task == "ranking":
        return np.digitize(noisy, [0, 0.9, 1.6, 2.2])
    return noisy
