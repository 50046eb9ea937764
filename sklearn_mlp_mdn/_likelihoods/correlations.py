"""Estimate constant correlations between targets from the regression's residuals.

``z`` holds the residuals, as ``(rows, targets)``, with columns of unit length and 0
where a target was not measured. ``is_measured`` has 0 there and 1 elsewhere. ``n_rows``
is the effective number of independent rows.
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._utils.arrays import Array


def shrunken_correlations(z: Array, is_measured: Array, n_rows: float) -> Array:
    """Return the ``(targets, targets)`` correlations, shrunken towards 0.

    They shrink by the share of their sum of squares that sampling error explains.
    """
    identity, squares = np.eye(z.shape[1]), np.square(z).T @ is_measured
    matrix = z.T @ z / np.sqrt(squares * squares.T).clip(min=1e-300) * (1 - identity)
    counts = n_rows * (is_measured.T @ is_measured) / len(z)
    matrix *= counts / (counts + 1)
    chance = (1 - matrix**2) ** 2 / np.maximum(counts, 1) * (matrix != 0)
    matrix *= max(0.0, 1 - chance.sum() / max(np.square(matrix).sum(), 1e-300))
    # Correlations from different subsets of the rows can give a negative eigenvalue.
    # Its size shows their error, so no eigenvalue is left below that.
    values, vectors = np.linalg.eigh(matrix + identity)
    least = max(recipe.LEAST_UNIQUE_SHARE, -values[0])
    matrix = vectors * values.clip(min=least) @ vectors.T
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


def shared_factors(z: Array, is_measured: Array, n_rows: float, rank: int) -> Array:
    """Return the ``(targets, rank)`` loadings of a factor analysis.

    A factor shrinks to 0 as its eigenvalue falls to the largest that noise alone
    gives, the edge of the Marchenko-Pastur law.
    """
    n_targets, shares = z.shape[1], is_measured.mean(axis=0).clip(min=1e-12)
    z, ratio = z / np.sqrt(shares), n_targets / n_rows  # Gaps count as further noise.
    noise = 1 / shares
    for _ in range(recipe.N_FACTOR_STEPS):
        _, roots, vectors = randomized_svd(z / np.sqrt(noise), rank, random_state=0)
        excess = (roots**2 - 1 - ratio).clip(min=0)
        gains = np.sqrt((excess**2 - 4 * ratio).clip(min=0))
        loadings = vectors.T * np.sqrt(np.outer(noise, gains))
        explained = np.square(loadings).sum(axis=1)
        overshoot = np.maximum(1, explained / (1 - recipe.LEAST_UNIQUE_SHARE))
        loadings /= np.sqrt(overshoot)[:, None]
        noise = 1 / shares - np.square(loadings).sum(axis=1)
    # The loadings are determined only up to a rotation. Rotating them towards one fixed
    # matrix makes those from similar rows similar, so that they can be averaged.
    fixed = np.random.default_rng(0).normal(size=(n_targets, rank))
    left, _, right = np.linalg.svd(loadings.T @ fixed, full_matrices=False)
    return loadings @ left @ right
