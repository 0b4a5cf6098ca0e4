"""Inputs for the tests of the cell-level methods, and the values those methods should see."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from skde.stats.normalization import tmm_factors

SETTINGS = [
    (unit, scale, reference)
    for unit in ("cell", "sample")
    for scale in ("counts", "normalized", "log")
    for reference in ("b", "rest")
]


def make_values(scale, n_rows=300, n_genes=30, seed=0):
    """Return mostly-zero values with many ties, and labels of four unequal groups."""
    rng = np.random.default_rng(seed)
    y = rng.choice(list("abcd"), n_rows, p=[0.1, 0.2, 0.3, 0.4])
    rates = np.geomspace(0.2, 30, n_genes) * np.where(
        y[:, None] == "a", rng.lognormal(size=n_genes), 1
    )
    values = rng.poisson(rates).astype(float)
    if scale != "counts":
        values[:, ::2] *= rng.lognormal(size=values[:, ::2].shape)
    if scale == "log":
        values *= rng.choice([-1, 1], values.shape, p=[0.3, 0.7])
    return values, y


def normalised(values, unit, scale):
    totals = values.sum(axis=1)
    if scale == "log" or (unit, scale) == ("cell", "normalized"):
        return values
    if unit == "cell":
        return values / totals[:, None] * 1e4
    depths = totals * tmm_factors(values, totals)
    return values / depths[:, None] * (1e6 if scale == "counts" else np.exp(np.log(depths).mean()))


def fit(method, values, y, unit="cell", scale="log", **parameters):
    X = sp.csr_array(values) if unit == "cell" else values
    parameters = {"filter_genes": False, "correct_depth": False} | parameters
    return method(unit=unit, input_scale=scale, **parameters).fit(X, y).results_


def sides(results, values, y):
    """Yield each contrast's rows of the table, then its test and its reference values."""
    for name, rows in results.groupby("contrast"):
        test, reference = name.split(" vs ")
        yield rows, values[y == test], values[y != test if reference == "rest" else y == reference]


def make_study(n_cells=400, n_genes=6, seed=0):
    """Return log values, about half of them zero, and labels with two covariates."""
    rng = np.random.default_rng(seed)
    obs = pd.DataFrame(
        {
            "condition": rng.choice(list("abc"), n_cells, p=[0.25, 0.35, 0.4]),
            "batch": rng.choice(list("uv"), n_cells),
            "age": rng.normal(size=n_cells),
        }
    )
    signal = pd.get_dummies(obs).to_numpy(float) @ rng.normal(0, 0.3, (6, n_genes))
    levels = 4 + signal + rng.normal(size=signal.shape) * rng.lognormal(-0.7, 0.4, n_genes)
    return levels * (rng.logistic(size=signal.shape) < signal), obs
