"""Summarise a fitted field for each block, and turn its posteriors into q-values."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from skde.methods.mrf.field import FieldFit
from skde.methods.mrf.guard import guarded_q_values
from skde.results import Block, with_padj
from skde.stats.fdr import benjamini_hochberg, posterior_fdr
from skde.stats.tails import p_from_z, z_from_log_p


class PosteriorSummary(NamedTuple):
    """A block with the field's columns, and what its q-values are made from.

    ``simes_p`` tests that nothing in the block's contrast changes, in any cell type.
    """

    block: Block
    log_odds: np.ndarray
    pvalues: np.ndarray
    simes_p: np.ndarray
    false_calls: np.ndarray | None


def summarise(blocks: list[Block], fit: FieldFit, z: np.ndarray) -> list[PosteriorSummary]:
    """Summarise one contrast's blocks, from the fit to the evidence ``z``."""
    pvalues = [p_from_z(z[block.genes, c]) for c, block in enumerate(blocks)]
    simes_p = benjamini_hochberg(np.concatenate(pvalues)).min()

    def summary(c: int, block: Block) -> PosteriorSummary:
        log_odds = fit.log_odds[block.genes, c]
        block = block.with_columns(
            z=z_from_log_p(log_expit(-log_odds), fit.sign[block.genes, c]),
            lfdr=fit.lfdr[block.genes, c],
            prior=fit.prior[block.genes, c],
            posterior=expit(log_odds),
        )
        false_calls = None if fit.false_calls is None else fit.false_calls[c]
        simes = np.full(len(log_odds), simes_p)
        return PosteriorSummary(block, log_odds, pvalues[c], simes, false_calls)

    return [summary(c, block) for c, block in enumerate(blocks)]


def with_q_values(family: list[PosteriorSummary], alpha: float) -> list[Block]:
    """Return the blocks, with q-values in place of the evidence's adjusted p-values."""
    if not family:
        return []
    blocks, *parts, false_calls = zip(*family, strict=True)
    log_odds, pvalues, simes_p = map(np.concatenate, parts)
    if false_calls[0] is None:
        # The running mean of the sorted chances of no change, as in Li et al. (2021).
        q = posterior_fdr(expit(-log_odds))
    else:
        # Groups that differ by chance along one hidden factor look like a faint change shared by
        # all cell types. So the networks add to what the evidence finds, but never start it.
        q = np.maximum(guarded_q_values(log_odds, np.sum(false_calls, axis=0)), simes_p)
        # Nor is a gene called on its neighbours' word alone.
        q = np.maximum(q, np.concatenate([block.columns["pvalue"] for block in blocks]) / 4)
        # The guard cannot vouch for a handful of calls, such as one knocked-out gene.
        own = benjamini_hochberg(pvalues)
        if np.count_nonzero(own <= alpha) > np.count_nonzero(q <= alpha):
            q = own
    return with_padj(list(blocks), q)
