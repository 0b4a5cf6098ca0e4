import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from skde.methods.deseq2.size_factors import median_of_ratios
from tests.stats.test_normalization import make_counts


def test_median_of_ratios_equals_the_definition():
    counts = make_counts(2)
    full = counts[:, (counts > 0).all(axis=0)]
    expected = np.exp(np.median(np.log(full / stats.gmean(full)), axis=1))
    assert_allclose(median_of_ratios(counts), expected)


def test_positive_counts_equal_the_definition():
    counts = make_counts(0)
    typical = np.array([column[column > 0].prod() ** (1 / 7) for column in counts.T])
    expected = np.exp([np.median(np.log((row / typical)[row > 0])) for row in counts])
    assert_allclose(median_of_ratios(counts, True), expected / stats.gmean(expected))


def test_an_empty_row_gets_the_smallest_size_factor():
    counts = make_counts(2)
    counts[3] = 0
    factors = median_of_ratios(counts, True)
    assert factors[3] == factors.min() > 0
