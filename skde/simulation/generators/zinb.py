"""Fit and draw zero-inflated negative binomial counts."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from skde.data.labels import resolve_labels
from skde.matrix.container import read_matrix
from skde.matrix.sums import sum_rows
from skde.matrix.tiles import load
from skde.parallel import kernel

MIN_CELLS = 20
MIN_GENES = 10
_INVERT_BELOW = 30.0  # the mean up to which walking the distribution beats gamma-Poisson draws


class Zinb(NamedTuple):
    """A count is 0 with chance ``inflation``, else has variance ``mean + dispersion * mean**2``."""

    mean: np.ndarray
    dispersion: np.ndarray
    inflation: np.ndarray


class Population(NamedTuple):
    """How one cell type's parameters vary over genes: two gammas (shape, scale) and a beta."""

    mean: tuple[float, float] = (0.7, 0.8)
    dispersion: tuple[float, float] = (2.0, 0.8)
    inflation: tuple[float, float] = (1.5, 4.0)

    def draw(self, n_genes: int, rng: np.random.Generator) -> Zinb:
        return Zinb(
            np.maximum(rng.gamma(*self.mean, n_genes), 1e-6),
            np.maximum(rng.gamma(*self.dispersion, n_genes), 1e-6),
            rng.beta(*self.inflation, n_genes),
        )


def fit_populations(adata: Any, cell_type_key: str | None, layer: str | None) -> dict:
    """Fit each gene in each cell type, and then each parameter's distribution over the genes."""
    matrix = read_matrix(adata, layer)
    labels = resolve_labels(adata, cell_type_key=cell_type_key, need_condition=False)
    counts = sp.csr_array(load(matrix.values))[labels.rows].astype(float)
    counts.sum_duplicates()
    codes, names = pd.factorize(labels.table[labels.cell_type], sort=True)
    totals, flags = sum_rows(counts, codes, len(names))
    matrix.check(flags, "counts")
    squares, seen = (sum_rows(v, codes, len(names))[0] for v in (counts.power(2), counts.sign()))
    populations = {}
    for i, n in enumerate(np.bincount(codes)):
        genes = seen[i] >= 3
        if n >= MIN_CELLS and genes.sum() >= MIN_GENES:
            fit = fit_zinb(*(sums[i, genes] / n for sums in (totals, squares, seen)))
            populations[str(names[i])] = Population(
                _gamma(fit.mean), _gamma(fit.dispersion), _beta(fit.inflation)
            )
    if not populations:
        raise ValueError(
            f"No cell type has the {MIN_CELLS} cells and {MIN_GENES} detected genes that are "
            "needed to fit the simulation to it."
        )
    return populations


def fit_zinb(mean: np.ndarray, mean_square: np.ndarray, detected: np.ndarray) -> Zinb:
    """Match each gene's mean, variance and share of zeros, by bisection on the inflation."""
    spread = np.maximum((mean_square - mean) / mean**2, 1)  # (1 + dispersion) / (1 - inflation)
    low, high = np.zeros(len(mean)), 1 - 1 / spread
    for _ in range(30):
        inflation = (low + high) / 2
        dispersion = np.maximum(spread * (1 - inflation) - 1, 1e-6)
        fit = Zinb(mean / (1 - inflation), dispersion, inflation)
        too_few_zeros = (1 - inflation) * (1 - _chance_of_zero(fit)) > detected
        low, high = np.where(too_few_zeros, [inflation, high], [low, inflation])
    return fit


def draw_cells(genes: Zinb, n_cells: int, rng: np.random.Generator) -> sp.csr_matrix:
    """Draw a matrix of cells by genes."""
    shape = n_cells, len(genes.mean)
    uniform = rng.random(shape)
    plain = np.zeros(shape)
    deep = np.flatnonzero(genes.mean >= _INVERT_BELOW)
    size = 1 / genes.dispersion[deep]
    success = size / (size + genes.mean[deep])
    plain[:, deep] = rng.negative_binomial(size, success, (n_cells, len(deep)))
    return sp.csr_matrix(_invert(uniform, plain, *genes, _chance_of_zero(genes)), shape=shape)


def _chance_of_zero(genes: Zinb) -> np.ndarray:
    """Return the chance that the negative binomial part is zero."""
    return np.exp(-np.log1p(genes.mean * genes.dispersion) / genes.dispersion)


def _gamma(values: np.ndarray) -> tuple[float, float]:
    scale = max(values.var() / values.mean(), 1e-9)
    return values.mean() / scale, scale


def _beta(values: np.ndarray) -> tuple[float, float]:
    mean = np.clip(values.mean(), 1e-6, 1 - 1e-6)
    weight = mean * (1 - mean) / max(values.var(), 1e-12) - 1
    return mean * weight, (1 - mean) * weight


@kernel
def _invert(
    uniform: np.ndarray,
    drawn: np.ndarray,
    mean: np.ndarray,
    dispersion: np.ndarray,
    inflation: np.ndarray,
    zero: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn uniforms into the parts of a CSR matrix; deep genes take their counts from ``drawn``."""
    n_cells, n_genes = uniform.shape
    data, indices = np.empty(uniform.size, np.float32), np.empty(uniform.size, np.int32)
    indptr = np.zeros(n_cells + 1, np.int32)
    size, odds = 1 / dispersion, mean * dispersion / (1 + mean * dispersion)
    all_zeros = inflation + (1 - inflation) * zero
    n = 0
    for cell in range(n_cells):
        for gene in range(n_genes):
            if mean[gene] >= _INVERT_BELOW:
                count = drawn[cell, gene] * (uniform[cell, gene] >= inflation[gene])
            else:
                count, left = 0.0, uniform[cell, gene] - all_zeros[gene]
                chance = (1 - inflation[gene]) * zero[gene]
                while left >= 0 and chance > 1e-30:
                    chance *= odds[gene] * (size[gene] + count) / (count + 1)
                    left -= chance
                    count += 1
            if count > 0:
                data[n], indices[n] = count, gene
                n += 1
        indptr[cell + 1] = n
    return data[:n].copy(), indices[:n].copy(), indptr
