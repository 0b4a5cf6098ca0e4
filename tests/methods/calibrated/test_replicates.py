import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from skde.methods.calibrated.moderation import moderate
from skde.methods.calibrated.replicates import ReplicateModel, Weighting
from skde.methods.calibrated.strata import Strata, common_shift

from skde.methods.calibrated.pooling import Evidence, null_z

CONTRAST = np.array([[0.0, 1.0]])


def two_groups(n_reference, n_test):
    return np.column_stack(
        [np.ones(n_reference + n_test), np.repeat([0, 1], [n_reference, n_test])]
    )


def fit(design, response, noise=None):
    noise = np.ones(len(design)) if noise is None else noise
    model = ReplicateModel(design, CONTRAST, response, noise)
    return model.fit(response, np.ones(response.shape[1], bool))


def test_one_weighting_equals_textbook_weighted_least_squares_and_hc2():
    rng = np.random.default_rng(0)
    design = np.column_stack([two_groups(7, 3), rng.normal(size=10)])
    variances, y = rng.uniform(0.5, 3, 10), rng.normal(size=(10, 1))
    X, weighted = design / np.sqrt(variances)[:, None], y[:, 0] / np.sqrt(variances)
    solver = np.linalg.pinv(X)
    residuals = weighted - X @ solver @ weighted
    hc2 = solver[1] ** 2 @ (residuals**2 / (1 - np.diag(X @ solver)))

    ours = Weighting(design, np.array([[0, 1.0, 0]]), variances)
    squares = ours.residuals(y * ours.roots) ** 2
    assert_allclose(ours.errors * ours.influence @ (y * ours.roots), solver[1] @ weighted)
    assert_allclose(ours.errors**2 * squares.sum(), solver[1] @ solver[1] * (residuals @ residuals))
    assert_allclose(ours.errors**2 * (ours.sandwich @ squares), hc2)


def test_centring_removes_a_shift_that_depends_on_the_level():
    rng = np.random.default_rng(0)
    level = rng.uniform(0, 10, 5000)
    values = level + np.outer([1, 1, -1, -1], np.sin(level / 3))
    assert abs(Strata(level).centre(values, np.ones(5000, bool))).max() < 0.05


def test_common_shift_ignores_a_third_of_the_genes_going_one_way():
    rng = np.random.default_rng(0)
    effects = rng.normal(0.3 + (rng.random(3000) < 0.35) * rng.uniform(0.5, 1.5, 3000), 0.1)
    assert common_shift(effects, np.full(3000, 0.1)) == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("known", [True, False])
def test_p_values_are_valid_when_a_small_group_is_noisier(known):
    rng = np.random.default_rng(0)
    noise = np.repeat([1.0, 4.0], [12, 3])
    response = rng.normal(rng.normal(0, 20, 20_000), np.sqrt(noise)[:, None])
    found = fit(two_groups(12, 3), response, noise if known else None)
    z = moderate([found], [np.arange(20_000)])[0].test(0, 20_000)[0]
    assert 0.03 < (abs(z) > 1.96).mean() < 0.055


def test_the_far_tail_is_tempered_and_stays_ordered():
    rng = np.random.default_rng(0)
    response = rng.normal(size=(6, 2000))
    response[:, :200] = np.array([-1, 0, 1, -1, 0, 1])[:, None]
    response[3:, :200] += np.linspace(0, 40, 200)
    reference = np.arange(2000) >= 200
    model = ReplicateModel(two_groups(3, 3), CONTRAST, np.zeros((6, 2000)), np.ones(6))
    z, untempered, _ = moderate([model.fit(response, reference)], [np.arange(2000)])[0].test(
        0, 2000
    )
    assert (np.diff(z[:200]) > 0).all()
    assert (z[50:200] < untempered[50:200] - 0.5).all()
    assert_allclose(z[abs(z) < 2.5], untempered[abs(z) < 2.5], atol=1e-3)


def test_null_draws_are_as_wide_and_as_correlated_as_real_null_z_scores():
    rng = np.random.default_rng(0)
    n_genes, genes = 20_000, np.arange(20_000)
    level, sd = rng.normal(0, 20, n_genes), np.sqrt(8 / rng.chisquare(8, n_genes))
    noise = rng.normal(size=(6, n_genes)) + rng.normal(size=(4, 6, n_genes))
    priors = moderate([fit(two_groups(3, 3), level + sd * own) for own in noise], [genes] * 4)
    evidence = [Evidence(genes, *m.test(0, n_genes), m, 0, np.arange(6)) for m in priors]
    drawn = null_z(evidence, rng.normal(size=(5, 6)), n_genes).reshape(4, -1)
    real = np.array([own.untempered_z for own in evidence])
    assert stats.kstest(drawn[0], "norm").statistic < 0.015
    tails = [np.quantile(abs(z.sum(axis=0)), [0.5, 0.99]) for z in (drawn, real)]
    assert_allclose(*tails, rtol=0.06)
