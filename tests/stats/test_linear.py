import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skde.stats import linear
from skde.stats.linear import LinearModel, disjoint_columns, distinct_rows
from tests.stats.designs import DESIGNS, contrasts


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_equals_least_squares_gene_by_gene(design, weighted, monkeypatch):
    monkeypatch.setattr(linear, "_CHUNK_VALUES", 3)  # several chunks
    rng = np.random.default_rng(0)
    response, weights = rng.normal(size=(18, 7)), rng.lognormal(0, weighted, (18, 7))
    fit = LinearModel(design, contrasts(design)).fit(response, weights if weighted else None)
    assert fit.df == 18 - design.shape[1]
    for g, (y, w) in enumerate(zip(response.T, weights.T, strict=True)):
        inverse = np.linalg.pinv(design * np.sqrt(w)[:, None])
        coefficients = inverse @ (y * np.sqrt(w))
        assert_allclose(fit.fitted[:, g], design @ coefficients, 0, 1e-9)
        assert_allclose(fit.variance[g], w @ (y - design @ coefficients) ** 2 / fit.df)
        for estimate, contrast in zip(fit.estimates, contrasts(design), strict=True):
            effects, covariance = (
                contrast @ coefficients,
                contrast @ inverse @ (contrast @ inverse).T,
            )
            top = abs(effects).argmax()
            square = effects @ np.linalg.solve(covariance, effects) / len(effects)
            found = estimate.effect[g], estimate.error[g] ** 2, estimate.square[g]
            assert_allclose(found, [effects[top], covariance[top, top], square])


def test_joint_z_is_the_analysis_of_variance():
    design, response = DESIGNS["one way"], np.random.default_rng(0).normal(size=(18, 20))
    fit = LinearModel(design, contrasts(design)[2:]).fit(response)
    z = fit.estimates[0].z(fit.variance, fit.df)
    assert_allclose(2 * stats.norm.sf(abs(z)), stats.f_oneway(*np.split(response, 3)).pvalue)


def test_disjoint_columns_are_the_donors():
    assert np.flatnonzero(disjoint_columns(DESIGNS["paired"])).tolist() == [1, 2, 3, 4, 5]


def test_distinct_rows_are_numbered_as_they_appear():
    design = np.asfortranarray([[1, 2.0], [1, 0.0], [1, 2.0], [1, -0.0], [0, 0.0]])
    assert [part.tolist() for part in distinct_rows(design)] == [[0, 1, 0, 1, 2], [0, 1, 4]]
