"""Each profile as ranks, which is all that RankCompV3 ever sees of the data."""

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri
from scipy.stats import rankdata

from skde.data.profiles import Profiles
from skde.methods.calibrated import constants
from skde.parallel import kernel, spans, thread_map
from skde.validation.limits import DENSE_VALUES, refuse_above

_TASK_VALUES = 1_000_000


def rank_profiles(data: Profiles, genes: np.ndarray) -> np.ndarray:
    """Count, for each row and gene, the genes with a lower value. Tied genes share a rank."""
    n_rows, n_genes = len(data.rows), len(genes)
    fix = "Aggregate the cells into samples, or filter the genes."
    refuse_above(DENSE_VALUES, n_rows * n_genes, "ranks", fix)
    ranks = np.empty((n_rows, n_genes), np.uint16 if n_genes < 2**16 else np.uint32)

    def rank(rows: slice) -> None:
        block = data.source[data.rows[rows]]
        block = (block.toarray() if sp.issparse(block) else block).take(genes, axis=1)
        block = np.ascontiguousarray(block, float)
        _count_lower(block, np.argsort(block, axis=1), ranks[rows])

    thread_map(rank, spans(n_rows, _TASK_VALUES // data.source.shape[1]))
    return ranks


def ordering_scores(ranks: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the count that each gene's place in each row implies (docs/model.md, equation 15).

    Its log follows the probit of the share of the reference genes that it outranks. Low in a
    profile, where genes tie, each distinct value is one count more than the last.
    """
    n = int(reference.sum())
    growth = np.exp(constants.RANK_SD * ndtri((np.arange(2 * n + 1) / 2 + 0.5) / (n + 1)))
    scores = np.empty(ranks.shape)
    tasks = spans(len(ranks), _TASK_VALUES // ranks.shape[1])
    thread_map(lambda rows: _climb(ranks[rows], reference, growth, scores[rows]), tasks)
    return scores


def score_steps(level: np.ndarray, n_reference: int) -> np.ndarray:
    """Return how far a gene's log score moves when one reference gene passes it.

    Among the top genes that is far, and says nothing of which of the two changed.
    """
    probits = ndtri((rankdata(level.round(9)) - 0.5) / len(level))
    return constants.RANK_SD * np.sqrt(2 * np.pi) * np.exp(probits**2 / 2) / (n_reference + 1)


@kernel
def _count_lower(values: np.ndarray, order: np.ndarray, ranks: np.ndarray) -> None:
    for row in range(len(values)):
        lower, previous = 0, values[row, order[row, 0]]
        for place, gene in enumerate(order[row]):
            lower = place if values[row, gene] != previous else lower
            ranks[row, gene], previous = lower, values[row, gene]


@kernel
def _climb(
    ranks: np.ndarray, reference: np.ndarray, growth: np.ndarray, scores: np.ndarray
) -> None:
    n_genes = ranks.shape[1]
    for row in range(len(ranks)):
        tied, counts = np.zeros(n_genes, np.uint32), np.full(n_genes, -1.0)
        for gene in range(n_genes):
            tied[ranks[row, gene]] += reference[gene]
            counts[ranks[row, gene]] = 0
        lower, count, last = 0, -1.0, 1.0
        for rank in range(n_genes):
            if counts[rank] == 0:
                here = growth[2 * lower + tied[rank]]
                count = 0.0 if rank == 0 else max(count + 1, count * here / last)
                counts[rank], last, lower = count, here, lower + tied[rank]
        for gene in range(n_genes):
            scores[row, gene] = counts[ranks[row, gene]]
