"""Seeded tables that behave like real ones: skewed and correlated features, a nonlinear signal, and noise.

Each generator takes a random generator for the rows and returns features and a noise-free score of about unit variance.
The structure that links the two is fixed, so that pieces drawn apart belong to one data set.
"""

from itertools import pairwise

import numpy as np
import pandas as pd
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
    codes = _rate(columns, np.concatenate([np.resize([2, 3, 5, 7, 12, 24, 50, 100], ordinals), np.full(groups, 10)]))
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


def ratings(rng, rows, features, scores):
    """Counts and ratings of 2 to 24 levels, with nothing missing."""
    columns = _correlated(rng, rows, features)
    score = np.stack([signal(columns, variant) for variant in range(scores)])
    return np.ascontiguousarray(_rate(columns, np.resize([7, 3, 12, 2, 24, 5], features)).T, np.float32), score


def _rate(columns, levels):
    return np.floor((columns / 5 + 0.5) * levels[:, None]).clip(0, levels[:, None] - 1)


def mostly_zeros(rng, rows, features, scores, density):
    """A dense array of amounts and counts, such as purchases by product, in which `density` of the cells are not 0."""
    shares = np.random.default_rng(features).uniform(0.2, 1.8, (features, 1)) * density
    columns = rng.lognormal(0, 1, (features, rows)).astype(np.float32)
    np.ceil(columns[1::2], out=columns[1::2])
    columns *= rng.random(columns.shape, np.float32) < shares
    score = _sparse_signal(np.log1p(columns.T), scores, 0.3 * density * features)
    return np.ascontiguousarray(columns.T), score


def _sparse_signal(x, scores, energy):
    """A third of the features have an effect. `energy` is a third of a typical row's sum of squares."""
    structure = np.random.default_rng([x.shape[1], scores])
    effects = structure.standard_normal((x.shape[1], 2 * scores)) * (structure.random((x.shape[1], 1)) < 1 / 3)
    main, other = np.split((x @ effects.astype(np.float32)).T / energy**0.5, 2)
    return main + np.tanh(main) * np.tanh(other)


def _zipf(rng, size, levels):
    """Codes with Zipf's frequencies, in no order of frequency."""
    frequency = 1 / np.random.default_rng(levels).permutation(np.arange(1, 1 + levels))
    return rng.choice(levels, size, p=frequency / frequency.sum())


def categories(rng, rows, features, scores, levels):
    """A frame of measurements and, in a third of its columns, skewed categories of up to `levels` levels."""
    sizes = np.resize([levels, levels // 2, levels // 5, 12], features // 3)
    x, score = continuous(rng, rows, features - len(sizes), scores)
    frame = pd.DataFrame(x).add_prefix("x")
    for index, size in enumerate(sizes):
        codes = _zipf(rng, rows, size)
        score += np.random.default_rng([size, index]).standard_normal((scores, size))[:, codes] / len(sizes) ** 0.5
        frame[f"c{index}"] = pd.Categorical.from_codes(codes, [f"id{level:06}" for level in range(size)])
    return frame, score / 2**0.5


def sparse_one_hot(rng, rows, features, scores, groups):
    """What `OneHotEncoder` makes of `groups` skewed categories, whose sizes differ up to tenfold."""
    shares = np.geomspace(1, 10, groups).cumsum()
    starts = np.concatenate([[0], np.rint(shares / shares[-1] * features)]).astype(int)
    codes = np.column_stack([start + _zipf(rng, rows, end - start) for start, end in pairwise(starts)])
    ones = np.ones(codes.size, np.float32)
    x = sparse.csr_matrix((ones, codes.ravel(), np.arange(rows + 1) * groups), (rows, features))
    return x, _sparse_signal(x, scores, groups / 3)


def dense_one_hot(rng, rows, features, scores, groups):
    """The same as a dense array, as `get_dummies` makes it."""
    x, score = sparse_one_hot(rng, rows, features, scores, groups)
    return x.toarray(), score


def tf_idf(rng, rows, features, scores, words):
    """What `TfidfVectorizer` makes of texts of very different lengths, with a median of `words` words."""
    ends = np.ceil(rng.lognormal(np.log(words), 0.7, rows)).astype(int).cumsum()
    terms = _zipf(rng, ends[-1], features)
    x = sparse.csr_matrix((np.ones(len(terms), np.float32), terms, np.concatenate([[0], ends])), (rows, features))
    x.sum_duplicates()
    # The ranks of `_zipf`. The frequencies in one piece would weigh a term differently in each.
    ranks = np.random.default_rng(features).permutation(np.arange(1, 1 + features))
    x.data *= 1 - np.log(-np.expm1(-words / (ranks * np.log(features))))[x.indices]
    x.data /= np.repeat(np.sqrt(np.add.reduceat(x.data**2, x.indptr[:-1])), np.diff(x.indptr))
    return x, _sparse_signal(x, scores, 1 / 3)


def labels(rng, score, task):
    if task == "binary":
        return 2 * score[0] + rng.logistic(size=score.shape[1]) > 0
    if task == "multiclass":
        return (2 * score + rng.gumbel(size=score.shape)).argmax(axis=0)
    noisy = score[0] + 0.5 * rng.standard_normal(score.shape[1])
    if task == "ranking":
        return np.digitize(noisy, [0, 0.9, 1.6, 2.2])
    return noisy
