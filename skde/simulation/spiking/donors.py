"""Draw new donors that vary as those of a pilot study do."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from skde.data.labels import N_CELLS, combine_codes
from skde.data.replication import donor_codes
from skde.simulation.spiking.mock import MockExperiment
from skde.simulation.spiking.permutation import RestrictedPermutation
from skde.simulation.spiking.thinning import MIN_PER_SAMPLE
from skde.simulation.study import Study, check_size
from skde.stats.normalization import tmm_factors
from skde.stats.shrinkage import shrink_variances

MIN_DF = 2


class Variation(NamedTuple):
    """One cell type's genes: their rates, and how their logs vary between samples.

    That is ``loadings`` (pilot samples by genes) times a normal score for each of those samples,
    which moves genes together, and beyond it each gene's own ``spread``.
    """

    rates: np.ndarray
    loadings: np.ndarray
    spread: np.ndarray


@dataclass(frozen=True)
class Population:
    """A Poisson log-normal model of a pilot, from which to draw mock experiments of any size.

    ``correlation`` is that of a gene's own variation between two cell types of one sample.
    """

    pilot: MockExperiment
    depths: np.ndarray
    variations: dict[int, Variation]
    correlation: float
    n_donors: int = 0
    depth_ratio: float = 1.0

    @classmethod
    def of(cls, pilot: MockExperiment) -> Self:
        """Fit the pilot's pseudobulks, less what its conditions, pairs and batches explain."""
        rows, table = pilot.rows, pilot.rows.labels.table
        samples, counts = _samples(pilot), np.asarray(rows.values, float)
        factors = [key for key in (pilot.plan.factor, *pilot.plan.block_keys) if key in table]
        terms = table[factors].assign(**{" pair": _donors(pilot)} if _is_paired(pilot) else {})
        design = pd.get_dummies(terms.astype(str)).to_numpy(float)
        usable = (table[N_CELLS].to_numpy() >= pilot.min_cells) & counts.any(axis=1)
        depths, variations, units = np.zeros(len(table)), {}, []
        ample = np.zeros_like(rows.expressed)  # a rule for totals would follow the pilot's size
        for c in range(len(ample)):
            at = np.flatnonzero(usable & (rows.cell_type_codes == c))
            expressed = counts[at].sum(axis=0) >= MIN_PER_SAMPLE * len(at)
            df = len(at) - np.linalg.matrix_rank(design[at]) if len(at) else 0
            if df < MIN_DF or expressed.sum() <= len(at):
                continue
            own, totals = counts[at], counts[at].sum(axis=1)
            depths[at] = totals * tmm_factors(own[:, expressed], totals)
            variation, unit = _fit(own, depths[at], design[at], df, expressed)
            loadings, standard = np.zeros((2, samples.max() + 1, own.shape[1]))
            loadings[samples[at]], standard[samples[at]] = variation.loadings, unit
            variations[c] = variation._replace(loadings=loadings)
            units.append(standard)
            ample[c] = expressed
        if not variations:
            raise ValueError(
                "The pilot is too small to show how donors vary. A cell type needs more expressed "
                f"genes than samples, and {MIN_DF} samples more than its design has coefficients."
            )
        lengths = np.sqrt(np.square(units).sum(axis=1))
        products = (np.sum(units, axis=0) ** 2).sum() - (lengths**2).sum()
        pairs = (lengths.sum(axis=0) ** 2).sum() - (lengths**2).sum()
        pilot = replace(pilot, rows=replace(rows, expressed=ample))
        return cls(pilot, depths, variations, float(np.clip(products / (pairs + 1e-9), 0, 1)))

    def __call__(self, random_state: int) -> Study:
        rng, pilot = np.random.default_rng(random_state), self.pilot
        at, copies = self._recruit(rng)
        labels, n_genes = pilot.rows.labels, len(pilot.rows.genes)
        check_size(len(at), n_genes)
        table = labels.table.iloc[at].reset_index(drop=True)
        for key in {labels.sample, labels.donor} & set(table):
            table[key] = (table[key].astype(str) + " #" + copies.astype(str)).astype("category")
        table[N_CELLS] = np.ceil(table[N_CELLS] * self.depth_ratio).astype(int)
        labels = replace(labels, table=table, rows=np.arange(len(at)))

        samples = combine_codes(pd.DataFrame({"of": _samples(pilot)[at], "copy": copies}))[0]
        scores = rng.standard_normal((samples.max() + 1, _samples(pilot).max() + 1))
        shared = rng.standard_normal((len(scores), n_genes)) * np.sqrt(self.correlation)
        counts = np.zeros((len(at), n_genes))
        for c, (rates, loadings, spread) in self.variations.items():
            own = np.flatnonzero(pilot.rows.cell_type_codes[at] == c)
            alone = rng.standard_normal((len(own), n_genes)) * np.sqrt(1 - self.correlation)
            logs = scores[samples[own]] @ loadings + spread * (shared[samples[own]] + alone)
            logs -= ((loadings**2).sum(axis=0) + spread**2) / 2  # which keeps the mean
            depths = self.depths[at[own], None] * self.depth_ratio
            counts[own] = rng.poisson(depths * rates * np.exp(logs))

        # The same genes are spiked at every size, so that the powers can be compared.
        codes = pilot.rows.cell_type_codes[at]
        rows = replace(pilot.rows, values=counts, labels=labels, cell_type_codes=codes)
        blocks = [key for key in pilot.plan.block_keys if key in table]
        permutation = RestrictedPermutation(labels, pilot.plan.factor, blocks)
        return replace(pilot, rows=rows, permutation=permutation)(random_state + 1)

    def _recruit(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Give each new donor the labels and depths of a pilot donor; return rows and copies."""
        donors, levels = _donors(self.pilot), self.pilot.permutation.real.codes
        arms = np.zeros_like(levels) if _is_paired(self.pilot) else levels
        size = self.n_donors * (1 if levels.any() else 2)  # one condition is split in two
        chosen = [
            donor
            for arm in np.unique(arms)
            for donor in np.resize(rng.permutation(np.unique(donors[arms == arm])), size)
        ]
        copies, rows = np.nonzero((np.array(chosen)[:, None] == donors) & (self.depths > 0))
        return rows, copies


def _fit(
    counts: np.ndarray, depths: np.ndarray, design: np.ndarray, df: int, expressed: np.ndarray
) -> tuple[Variation, np.ndarray]:
    """Return the variation, and the expressed genes' own residuals, of length its share."""
    rates = counts.sum(axis=0) / depths.sum()
    logs = np.log((counts + 0.5) / (np.outer(depths, rates) + 0.5))
    roots = np.sqrt(1 / (1 / (depths * np.median(rates[expressed])) + 0.1))[:, None]
    roots /= np.sqrt(np.mean(roots**2))  # shallow samples say little about the donors
    residuals = roots * (logs - design @ np.linalg.lstsq(design * roots, logs * roots)[0])
    means = np.outer(depths, rates)
    counting = (roots**2 * means / (means**2 + 1)).mean(axis=0)  # about 1 / mean, except near zero
    variance = (residuals**2).sum(axis=0) / df
    total = variance.copy()
    shrunk, _, prior_df = shrink_variances(variance[expressed], df, np.log(rates[expressed]))
    # A draw from the posterior, as the estimates themselves are more alike than the genes are.
    certainty = min(df + prior_df, 1e6)
    total[expressed] = (
        shrunk * certainty / np.random.default_rng(0).chisquare(certainty, len(shrunk))
    )
    between = np.maximum(total - counting, 0)

    # Probabilistic PCA (Tipping and Bishop 1999): a component is shared by as much as it stands
    # above the median one.
    units = residuals / np.sqrt(df * variance + 1e-12)
    values, vectors = np.linalg.eigh(units[:, expressed] @ units[:, expressed].T)
    values, vectors = values[-df:] + 1e-12, vectors[:, -df:]
    shares = np.maximum(1 - np.median(values) / values, 0)
    loadings = (vectors * np.sqrt(shares)) @ vectors.T @ units * np.sqrt(total)
    common = (loadings**2).sum(axis=0)
    loadings *= np.sqrt(np.minimum(between / (common + 1e-12), 1))
    spread = np.sqrt(np.maximum(between - common, 0))
    return Variation(rates, loadings, spread), units * expressed


def _donors(pilot: MockExperiment) -> np.ndarray:
    return donor_codes(pilot.rows.labels)


def _samples(pilot: MockExperiment) -> np.ndarray:
    return pilot.permutation.units


def _is_paired(pilot: MockExperiment) -> bool:
    return bool(_samples(pilot).max() > _donors(pilot).max())
