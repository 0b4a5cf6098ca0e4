"""Hidden factors: what moves many genes at once between replicates, as in RUV-4 and CATE."""

import numpy as np
from scipy.linalg import eigh

MAX_FACTORS = 20
DF_PER_FACTOR = 8
MAX_IMBALANCE = 2.0  # standard errors of a factor that chance may put into an effect


def n_factors_for(asked: int | str, df: int, n_genes: int) -> int:
    """Return how many factors to fit; they always leave a residual df, and need 100 genes each."""
    wanted = min(df // DF_PER_FACTOR, MAX_FACTORS, n_genes // 100) if asked == "auto" else asked
    return min(int(wanted), df - 1, n_genes - 1)


def residual_factors(residuals: np.ndarray, n_factors: int) -> np.ndarray:
    """Return the leading principal components of rows by genes, as orthonormal columns."""
    wide = len(residuals) <= residuals.shape[1]
    gram = residuals @ residuals.T if wide else residuals.T @ residuals
    values, vectors = eigh(gram, subset_by_index=[max(len(gram) - n_factors, 0), len(gram) - 1])
    kept = np.flatnonzero(values > 1e-10 * values[-1])[::-1]
    return vectors[:, kept] if wide else residuals @ vectors[:, kept] / np.sqrt(values[kept])


def chance_imbalance(z: np.ndarray, loadings: np.ndarray, df: int) -> np.ndarray:
    """Return how much of each factor is in an effect, by robust regression over the genes.

    ``loadings``, factors by genes, are on the scale of ``z``. By chance a coefficient has a
    standard error of one over the root of ``df``. What exceeds a few of those is the condition's
    doing, and stays in the effect.
    """
    slopes = np.zeros(len(loadings))
    for _ in range(4):
        weighted = loadings / (1 + (z - slopes @ loadings) ** 2 / 9)  # Cauchy weights
        slopes = np.linalg.solve(weighted @ loadings.T + 10 * np.eye(len(slopes)), weighted @ z)
    return np.clip(slopes, -MAX_IMBALANCE / np.sqrt(df), MAX_IMBALANCE / np.sqrt(df))
