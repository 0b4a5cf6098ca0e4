import numpy as np
import pytest
from numpy.testing import assert_allclose

from skde.methods.deseq2.dispersion_prior import dispersion_trend, prior_variance

MEANS = np.geomspace(2, 5000, 5000)
EVERY = np.ones(len(MEANS), bool)


def test_trend_recovers_its_two_terms_despite_outliers():
    truth = 0.05 + 3 / MEANS
    estimates = truth * np.random.default_rng(0).gamma(4, 1 / 4, len(MEANS))
    estimates[::50] *= 200
    assert_allclose(dispersion_trend(MEANS, estimates, EVERY), truth, 0.04)


def test_a_rising_trend_falls_back_to_a_local_curve():
    truth = 0.01 * MEANS**0.4
    assert_allclose(dispersion_trend(MEANS, truth, MEANS > 5), truth)


@pytest.mark.parametrize("df", [1, 2, 3, 20])
@pytest.mark.parametrize("variance", [0, 1, 2])
def test_prior_variance_is_recovered_down_to_its_floor(df, variance):
    rng = np.random.default_rng(0)
    residuals = np.log(rng.chisquare(df, 50_000) / df) + rng.normal(0, variance**0.5, 50_000)
    assert prior_variance(residuals, df) == pytest.approx(max(variance, 0.25), abs=0.1)
