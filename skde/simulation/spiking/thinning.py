"""A user's own rows, and the thinning that shifts their genes by known amounts."""

from dataclasses import dataclass, replace
from typing import Any, Self

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

from skde.data.aggregate import aggregate
from skde.data.labels import Labels
from skde.data.thinning import thin
from skde.matrix.container import Matrix
from skde.matrix.sums import sum_rows
from skde.matrix.tiles import load
from skde.matrix.values import COUNTS
from skde.simulation.generators.effects import Effects

# Genes with fewer counts in a cell type are mostly filtered out, and would only dilute power.
MIN_PER_SAMPLE, MIN_TOTAL, AMPLE_TOTAL = 10, 100, 500


@dataclass(frozen=True)
class Observed:
    """Checked values in memory, dense or CSR, with a row for each of ``labels``."""

    values: Any
    genes: pd.Index
    labels: Labels
    cell_types: pd.Index
    cell_type_codes: np.ndarray
    scale: str
    log_base: float
    expressed: np.ndarray  # cell types by genes: there is enough to carry an effect
    detected: np.ndarray  # the same: there is anything at all

    @classmethod
    def read(cls, matrix: Matrix, labels: Labels, scale: str, summed: bool = False) -> Self:
        """Load the labelled rows, or with ``summed`` only their pseudobulks."""
        matrix = matrix.declared(scale)
        if summed:
            values, labels = aggregate(matrix, labels, scale, min_cells=0)
            labels = replace(labels, summed=True)
        else:
            values = load(matrix.values)
            values = (sp.csr_matrix(values) if sp.issparse(values) else values)[labels.rows]
            labels = replace(labels, rows=np.arange(len(labels.rows)))
        cell_types = labels.cell_types.cat
        codes, names = cell_types.codes.to_numpy(np.int64), cell_types.categories
        totals, flags = sum_rows(values, codes, len(names))
        matrix.check(flags, scale)
        enough = np.full(len(names), MIN_TOTAL)
        if labels.sample is not None:
            n_samples = np.bincount(codes, ~labels.table.duplicated(labels.keys))
            enough = np.clip(MIN_PER_SAMPLE * n_samples, MIN_TOTAL, AMPLE_TOTAL)
        expressed = totals >= enough[:, None] if scale in COUNTS else totals != 0
        genes = expressed, totals != 0
        return cls(values, matrix.genes, labels, names, codes, scale, matrix.log_base, *genes)

    def draw_effects(self, recipe: Effects, network: Any, rng: np.random.Generator) -> np.ndarray:
        """Draw log2 fold changes, cell types by genes, for the genes that are expressed."""
        genes = np.flatnonzero(self.expressed.any(axis=0))
        if not genes.size:
            raise ValueError(
                f"No gene can be spiked: that takes {MIN_PER_SAMPLE} counts per sample in a cell "
                f"type, and {MIN_TOTAL} in all."
            )
        effects = np.zeros(self.expressed.shape)
        network = None if network is None else network[genes][:, genes]
        effects[:, genes] = recipe.draw((len(effects), len(genes)), network, rng)
        return effects * self.expressed

    def with_effects(self, effects: np.ndarray, raised: Any, rng: np.random.Generator) -> Self:
        """Give the rows marked in ``raised`` these log2 fold changes over the others."""
        return self.shifted(np.stack([np.zeros_like(effects), effects]), np.asarray(raised), rng)

    def shifted(self, offsets: np.ndarray, levels: np.ndarray, rng: np.random.Generator) -> Self:
        """Shift each row by the log2 ``offsets`` (levels by cell types by genes) of its level.

        Counts can only be thinned, so the highest level is left alone and the others are lowered.
        """
        kept = (2.0 ** (offsets - offsets.max(axis=0))).reshape(-1, len(self.genes))
        groups = levels.astype(np.int64) * offsets.shape[1] + self.cell_type_codes
        values = self.values.astype(self.values.dtype if self.scale in COUNTS else float)
        if sp.issparse(values):
            owners = np.repeat(groups, np.diff(values.indptr))
            flat, shares = values.data, kept[owners, values.indices]
        else:
            flat, shares = values, kept[groups]
        lowered = shares < 1
        flat[lowered] = self._thin(flat[lowered], shares[lowered], rng)
        if sp.issparse(values):
            values.eliminate_zeros()
        return replace(self, values=values)

    def to_anndata(self, **columns: Any) -> ad.AnnData:
        """Return the rows, with ``columns`` put in the labels."""
        obs = self.labels.table.assign(**columns).rename(index=str)
        if self.labels.cell_type_missing:
            obs = obs.drop(columns=self.labels.cell_type)
        uns = {"log1p": {"base": self.log_base}} if self.scale == "log" else None
        return ad.AnnData(self.values, obs, pd.DataFrame(index=self.genes.astype(str)), uns=uns)

    def _thin(self, values: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.scale in COUNTS:
            return thin(values, shares, rng)
        if self.scale == "normalized":
            return values * shares
        ln_base = np.log(self.log_base)
        if self.values.min() == 0:  # log(1 + x), whose zeros must stay zeros
            return np.log1p(np.expm1(values * ln_base) * shares) / ln_base
        if sp.issparse(self.values):
            raise ValueError("Sparse log values must be log(1 + x), but some are negative.")
        return values + np.log(shares) / ln_base
