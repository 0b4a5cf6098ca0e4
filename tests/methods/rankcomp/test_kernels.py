import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skde.methods.calibrated.constants import RANK_SD
from skde.methods.rankcomp.mccullagh import mccullagh_deltas
from skde.methods.rankcomp.ranks import ordering_scores
from skde.methods.rankcomp.tables import OrderingTables, stable_count


def ranks_of(values, dtype=np.uint16):
    return (stats.rankdata(values, method="min", axis=1) - 1).astype(dtype)


def slow_tables(values, sides, reference, reo_alpha):
    outcomes = []
    for side in sides:
        wins = (values[side, :, None] > values[side, None, :]).sum(axis=0)
        needed = stable_count(len(side), reo_alpha)
        outcomes.append(1 + (wins >= needed).astype(int) - (len(side) - wins >= needed))
    counted = reference & ~np.eye(len(reference), dtype=bool)
    cells = [((3 * outcomes[0] + outcomes[1] == k) & counted).sum(axis=1) for k in range(9)]
    return np.stack(cells, axis=1).reshape(-1, 3, 3)


@pytest.mark.parametrize("n", [2, 5, 7, 8, 13, 48, 500])
def test_stable_count_is_the_smallest_majority_that_a_binomial_test_rejects(n):
    rejected = [k for k in range(n // 2 + 1, n + 1) if stats.binomtest(k, n).pvalue <= 0.01]
    assert stable_count(n, 0.01) == min(rejected, default=n)


@pytest.mark.parametrize(
    ("sizes", "n_genes", "dtype"),
    [((3, 4), 40, "u2"), ((9, 17), 1100, "u2"), ((5, 5), 70, "u4"), ((66_000, 9), 6, "u2")],
)
def test_tables_equal_all_pairs_counted_slowly_as_the_reference_changes(sizes, n_genes, dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(size=n_genes), size=(sum(sizes), n_genes))
    sides = np.split(rng.permutation(sum(sizes)), sizes[:1])
    tables = OrderingTables(ranks_of(values, dtype), sides, 0.01, seed=0)
    for reference in (np.ones(n_genes, bool), *(rng.random((2, n_genes)) < 0.7)):
        assert_array_equal(tables.against(reference), slow_tables(values, sides, reference, 0.01))


def test_ties_are_independent_fair_coins():
    n_genes = 4000
    sides = np.arange(3), np.arange(3, 6)
    tables = OrderingTables(np.zeros((6, n_genes), np.uint16), sides, 0.01, seed=0)
    table = tables.against(np.ones(n_genes, bool))[0]
    chances = np.array([1, 6, 1]) / 8
    expected = np.outer(chances, chances) * (n_genes - 1)
    assert stats.chisquare(table.ravel(), expected.ravel()).pvalue > 0.001


def test_deltas_of_mccullaghs_own_example():
    table = np.array([[43, 8, 3, 0], [2, 2, 5, 3], [1, 0, 7, 2], [0, 0, 1, 5]])
    deltas = mccullagh_deltas(np.array([table, table.T, np.diag([1, 2, 3, 4])]))
    assert_allclose(deltas, [[1.4505, -1.4505, 0], [1.5026, -1.5026, 0]], atol=5e-5)


def test_scores_equal_equation_15_worked_out_slowly():
    rng = np.random.default_rng(0)
    values, reference = rng.poisson(rng.lognormal(2, 1.5, (3, 200))), rng.random(200) < 0.6
    for row, scores in zip(values, ordering_scores(ranks_of(values), reference), strict=True):
        distinct = np.unique(row)
        wins = [(v > row[reference]).sum() + (v == row[reference]).sum() / 2 for v in distinct]
        probits = stats.norm.ppf((np.array(wins) + 0.5) / (reference.sum() + 1))
        counts = [0]
        for step in np.diff(probits):
            counts.append(max(counts[-1] + 1, counts[-1] * np.exp(RANK_SD * step)))
        assert_allclose(scores, np.array(counts)[distinct.searchsorted(row)])


def test_scores_are_the_counts_where_genes_tie():
    counts = np.random.default_rng(0).poisson(np.geomspace(0.05, 8, 3000), (2, 3000))
    scores = ordering_scores(ranks_of(counts), np.ones(3000, bool))
    assert_array_equal(scores[counts < 3], counts[counts < 3])
