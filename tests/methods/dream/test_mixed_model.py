"""The mixed model against the textbook's dense matrices."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from skde.methods.dream.mixed_model import MixedModel

BLOCKS = np.repeat(range(8), [1, 2, 3, 4, 2, 3, 1, 5])
Z = np.eye(8)[BLOCKS]


def problem(n_genes):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(21), BLOCKS % 2, 1e4 + rng.normal(size=21)])
    effects = rng.normal(size=(8, n_genes)) * rng.choice([0, 1, 30], n_genes)
    y = 1000 + effects[BLOCKS] + rng.normal(size=(21, n_genes))
    return design, y, rng.lognormal(0, 0.7, y.shape)


def slow_fit(X, y, w, ratio, reml):
    """Return the deviance, the variance, the coefficients, their covariance and I - H."""
    X, y = X - [0, 0, 1e4], y - 1000
    precision = np.linalg.inv(np.diag(1 / w) + ratio * Z @ Z.T)
    covariance = np.linalg.inv(X.T @ precision @ X)
    P = precision - precision @ X @ covariance @ X.T @ precision
    df = len(y) - reml * X.shape[1]
    deviance = df * np.log(y @ P @ y) - np.linalg.slogdet(precision)[1]
    deviance -= reml * np.linalg.slogdet(covariance)[1]
    return deviance, y @ P @ y / df, covariance @ X.T @ precision @ y, covariance, P / w[:, None]


@pytest.mark.parametrize("reml", [True, False])
def test_equals_generalised_least_squares_at_the_best_ratio(reml):
    X, y, w = problem(15)
    fit = MixedModel(X, BLOCKS, [np.array([[0, 1.0, 0]])]).fit(y, w, reml=reml)
    ratios = fit.block_variance / fit.variance
    assert fit.converged.all() and ratios.min() == 0 and ratios.max() > 100
    for g, ratio in enumerate(ratios):
        own = X, y[:, g], w[:, g]
        deviance, variance, beta, covariance, rest = slow_fit(*own, ratio, reml)
        search = minimize_scalar(
            lambda t, own=own: slow_fit(*own, np.exp(t), reml)[0], bounds=(-20, 12)
        )
        assert deviance <= search.fun + 1e-8
        symmetric = rest * np.sqrt(w[:, g, None] / w[:, g])
        estimate = fit.estimates[0]
        np.testing.assert_allclose(
            [fit.variance[g], estimate.effect[g], estimate.error[g] ** 2, fit.df[g]],
            [variance, beta[1], covariance[1, 1], (symmetric**2).sum()],
            rtol=1e-7,
        )
        np.testing.assert_allclose(y[:, g] - fit.fitted[:, g], rest @ (y[:, g] - 1000), atol=1e-7)


def test_a_balanced_design_has_the_df_of_the_analysis_of_variance():
    rng = np.random.default_rng(1)
    blocks = np.repeat(range(10), 4)
    X = np.column_stack([np.ones(40), blocks % 2, np.arange(40) % 2])
    y = 5 * rng.normal(size=(10, 6))[blocks] + rng.normal(size=(40, 6))
    fit = MixedModel(X, blocks, [np.eye(3)[[1]], np.eye(3)[[2]]]).fit(y)
    np.testing.assert_allclose(fit.contrast_df, np.repeat([[8], [29]], 6, axis=1), rtol=1e-6)


def test_genes_without_residual_variance_do_not_converge():
    X, y, w = problem(3)
    y[:, 0], y[:, 1] = BLOCKS**2, X @ [1, 2, 3]
    assert MixedModel(X, BLOCKS).fit(y, w).converged.tolist() == [False, False, True]


def test_both_variances_need_df():
    X = problem(1)[0]
    assert MixedModel(X, BLOCKS).is_identified
    assert not MixedModel(X, np.arange(21)).is_identified
    assert not MixedModel(Z, BLOCKS).is_identified
