"""Each profile as ranks, which is all that RankCompV3 ever sees of the data."""

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from skde.data.profiles import Profiles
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


def tied_pairs(ranks: np.ndarray) -> np.ndarray:
    """Count each row's tied pairs, a gene with itself included. They grow as its depth falls."""
    return np.array([np.square(np.bincount(row), dtype=float).sum() for row in ranks])


def ordering_scores(ranks: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the probit of the share of the reference genes that each gene outranks in each row."""
    n = int(reference.sum())
    probits = ndtri((np.arange(2 * n + 1) / 2 + 0.5) / (n + 1))
    scores = np.empty(ranks.shape)
    tasks = spans(len(ranks), _TASK_VALUES // ranks.shape[1])
    thread_map(lambda rows: _look_up_wins(ranks[rows], reference, probits, scores[rows]), tasks)
    return scores


def score_steps(scores: np.ndarray, n_reference: int) -> np.ndarray:
    """Return how far each score moves when one reference gene passes it.

    Among the top genes that is far, and says nothing of which of the two changed.
    """
    return np.sqrt(2 * np.pi) * np.exp(scores**2 / 2) / (n_reference + 1)


@kernel
def _count_lower(values: np.ndarray, order: np.ndarray, ranks: np.ndarray) -> None:
    for row in range(len(values)):
        lower, previous = 0, values[row, order[row, 0]]
        for place, gene in enumerate(order[row]):
            lower = place if values[row, gene] != previous else lower
            ranks[row, gene], previous = lower, values[row, gene]


@kernel
def _look_up_wins(
    ranks: np.ndarray, reference: np.ndarray, probits: np.ndarray, scores: np.ndarray
) -> None:
    n_genes = ranks.shape[1]
    for row in range(len(ranks)):
        half_wins = np.zeros(n_genes, np.uint32)
        for gene in range(n_genes):
            half_wins[ranks[row, gene]] += reference[gene]
        lower = 0
        for rank in range(n_genes):
            tied = half_wins[rank]
            half_wins[rank] = 2 * lower + tied
            lower += tied
        for gene in range(n_genes):
            scores[row, gene] = probits[half_wins[ranks[row, gene]]]
