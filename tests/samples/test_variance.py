import anndata as ad
import numpy as np
import pandas as pd
import pytest

import skde

KEYS = {"sample_key": None, "cell_type_key": None, "input_scale": "log"}


def nested(n_genes, keep=slice(None)):
    """Two conditions of five donors with three visits, whose variances are all about 1."""
    rng = np.random.default_rng(0)
    donor = np.repeat(range(10), 3)
    y = rng.normal(size=(10, n_genes))[donor] + rng.normal(size=(30, n_genes)) + 9
    y[15:] += 2
    obs = {"donor": donor, "condition": donor // 5, "age": rng.normal(50, 9, 30)}
    return ad.AnnData(y, pd.DataFrame(obs).rename(index=str))[keep].copy()


def test_a_balanced_nested_design_gives_the_textbook_components():
    adata = nested(40)
    y = adata.X.reshape(2, 5, 3, -1)
    within = y.var(axis=2, ddof=1).mean(axis=(0, 1))
    donors = 3 * y.mean(axis=2).var(axis=1, ddof=1).mean(axis=0)
    conditions = 15 * y.mean(axis=(1, 2)).var(axis=0, ddof=1)
    # Each component, times the sum of squares that one unit of it adds to these 30 samples.
    parts = np.maximum(
        [(conditions - donors) / 15 * 15, (donors - within) / 3 * 27, within * 29], 0
    )
    for terms in (["condition", "donor"], "~ condition + (1|donor)"):
        found = skde.variance_partition(adata, terms, **KEYS)
        np.testing.assert_allclose(found.iloc[:, 2:].T, parts / parts.sum(axis=0), atol=1e-9)


def test_an_unbalanced_design_recovers_the_truth_and_an_idle_term_gets_little():
    adata = nested(1000, np.arange(30) % 7 > 0)
    found = skde.variance_partition(adata, ["condition", "donor", "age"], **KEYS)
    np.testing.assert_allclose(found.iloc[:, 2:].mean(), [0.33, 0.31, 0, 0.35], atol=0.05)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (["donor", "twin"], "confounded"),
        (["row"], "too few"),
        (["one"], "has one value"),
        (["donr"], "donor"),
        ([], "empty"),
        ("~ condition * age", "plain columns"),
    ],
)
def test_terms_that_cannot_be_told_apart_are_refused(terms, message):
    adata = nested(5)
    adata.obs = adata.obs.assign(twin="t" + adata.obs["donor"].astype(str), one="x")
    adata.obs["row"] = "r" + adata.obs_names
    with pytest.raises(ValueError, match=message):
        skde.variance_partition(adata, terms, **KEYS)
