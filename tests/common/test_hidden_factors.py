import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import skde
from skde.stats.factors import residual_factors

CHANGED = np.arange(1500) < 150
LABELS = np.arange(20) // 10
BATCH = np.repeat([0, 1, 0, 1], [6, 4, 4, 6])


def study(factor_sd, seed=0):
    """Return counts in which an unrecorded batch is a little unbalanced between the groups."""
    rng = np.random.default_rng(seed)
    logs = np.outer(BATCH, rng.normal(0, factor_sd, 1500)) + rng.normal(0, 0.2, (20, 1500))
    logs += np.outer(LABELS, CHANGED * rng.choice([-0.45, 0.45], 1500))
    return rng.poisson(rng.lognormal(5, 1, 1500) * np.exp(logs))


@pytest.mark.parametrize("n_factors", [1, "auto"])
@pytest.mark.parametrize(
    "method",
    ["Limma", "EdgeR", "DESeq2", "CalibratedTest", "RankCompV3", "MRFDifferentialExpression"],
)
def test_a_hidden_batch_is_adjusted_for(method, n_factors):
    plain, adjusted = (
        getattr(skde, method)(n_factors=n).fit(study(1.0), LABELS).results_["significant"]
        for n in (0, n_factors)
    )
    assert adjusted[CHANGED].sum() > 1.5 * plain[CHANGED].sum()
    labels = pd.DataFrame({"condition": LABELS, "batch": BATCH.astype(str)})
    told = getattr(skde, method)(design="~ batch + condition", sample_key=None, n_factors=0)
    known = told.fit(study(1.0), labels).results_["significant"]
    assert (adjusted != known).sum() < 0.1 * known.sum()


def test_auto_finds_no_factor_in_independent_noise():
    plain, auto = (skde.Limma(n_factors=n).fit(study(0), LABELS).results_ for n in (0, "auto"))
    assert_allclose(auto["z"], plain["z"])


@pytest.mark.parametrize("shape", [(12, 200), (200, 12)])
def test_the_factors_are_the_left_singular_vectors(shape):
    residuals = np.random.default_rng(0).normal(size=shape)
    factors, n_fitted = residual_factors(residuals, 5, 30)
    assert n_fitted == 4
    assert_allclose(abs(factors), abs(np.linalg.svd(residuals)[0][:, :5]), atol=1e-8)


@pytest.mark.parametrize(
    "method",
    [skde.TTest(), skde.Limma(unit="cell"), skde.RankCompV3(inference="published")],
    ids=str,
)
def test_methods_that_cannot_adjust_refuse(method):
    with pytest.raises(ValueError, match="cannot adjust for n_factors=2"):
        method.set_params(n_factors=2).fit(study(0), LABELS)
