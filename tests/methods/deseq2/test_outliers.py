import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from skde.methods.deseq2.outliers import (
    cooks_cutoff,
    cooks_distances,
    robust_dispersions,
    trimmed_mean,
)


def test_cooks_distance_is_the_shift_from_leaving_a_row_out():
    counts = np.random.default_rng(0).poisson(50, (6, 1))
    mean = counts.mean()
    others = (counts.sum() - counts) / 5
    expected = 6 * (mean - others) ** 2 / (mean + 0.1 * mean**2)
    assert_allclose(cooks_distances(counts, mean, 1 / 6, 0.1, 1), expected)
    assert_allclose(cooks_cutoff(2, 9), stats.f.ppf(0.99, 2, 9))


def test_trimmed_mean_equals_scipy():
    values = np.random.default_rng(0).normal(size=(4, 11))
    assert_allclose(trimmed_mean(values, 0.25), stats.trim_mean(values, 0.25, axis=1))


def test_robust_dispersion_follows_the_widest_cell_and_ignores_an_outlier():
    rng, cells = np.random.default_rng(0), np.tile([0, 1], 200)
    values = rng.normal(1000, np.where(cells, 300, 100)[:, None], (400, 50))
    values[1] = 10_000
    assert_allclose(np.median(robust_dispersions(values, cells)), 0.3**2, 0.1)
