"""Any container gives the same values, and a bad one gives an error that names the cause."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from skde import Limma
from skde.matrix.container import read_matrix
from tests.studies import make_cells

UNITS = ["sample", "cell"]


@pytest.fixture
def adata():
    return make_cells(n_genes=30)


def read_only(X):
    for part in (X.data, X.indices, X.indptr) if sp.issparse(X) else (X,):
        part.flags.writeable = False
    return X


def reversed_rows(X, dtype):
    order = np.lexsort((-X.indices, X.tocoo().row))
    return sp.csr_array((X.data[order].astype(dtype), X.indices[order], X.indptr), X.shape)


CONTAINERS = {
    "list": lambda X: X.toarray().tolist(),
    "matrix": lambda X: X.todense(),
    "read-only": lambda X: read_only(X.toarray()),
    "strided": lambda X: X.toarray().repeat(2, axis=1)[:, ::2],
    "nullable": lambda X: pd.DataFrame(X.toarray()).astype("Int64"),
    "sparse frame": lambda X: pd.DataFrame(X.toarray()).astype(pd.SparseDtype(float, 0)),
    "unsorted": lambda X: read_only(reversed_rows(X, np.int16)),
    "long double": lambda X: read_only(reversed_rows(X, np.longdouble)),
    **{name: lambda X, name=name: X.asformat(name) for name in ("csc", "coo", "lil", "bsr")},
}


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_agree(adata, container, unit):
    found = Limma(unit=unit).fit(CONTAINERS[container](adata.X), adata.obs)
    np.testing.assert_array_equal(found.results_["z"], Limma(unit=unit).fit(adata).results_["z"])


def test_the_matrix_is_not_copied(adata):
    assert read_matrix(adata).values is adata.X
    dense = adata.X.toarray()
    assert np.shares_memory(read_matrix(pd.DataFrame(dense, copy=False)).values, dense)


def test_only_the_named_layer_is_read(adata):
    adata.raw = adata.copy()
    adata = adata[:, :20].copy()
    adata.layers["twice"] = 2 * adata.X
    assert read_matrix(adata).values.shape == (240, 20)
    assert read_matrix(adata, "twice").values.sum() == 2 * adata.X.sum()
    assert list(read_matrix(adata, "raw").genes) == [f"g{i}" for i in range(30)]
    with pytest.raises(ValueError, match="Did you mean 'twice'"):
        read_matrix(adata, "Twice")
    with pytest.raises(ValueError, match="needs an AnnData"):
        read_matrix(adata.X, "twice")


def test_an_anndata_without_x_lists_its_layers(adata):
    bare = ad.AnnData(obs=adata.obs, var=adata.var, layers={"counts": adata.X})
    with pytest.raises(ValueError, match="Set layer to one of: 'counts'"):
        read_matrix(bare)
    assert read_matrix(bare, "counts").values.shape == adata.shape


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    ("value", "scale", "message"),
    [
        (0.5, "counts", "not whole numbers"),
        (-1, "counts", "negative"),
        (-1, "normalized", "negative"),
        (np.nan, "log", "NaN"),
        (np.inf, "counts", "infinity"),
    ],
)
def test_values_are_checked_and_a_layer_of_counts_is_named(adata, value, scale, message, unit):
    adata.layers["scaled"], adata.layers["umis"] = adata.X / 3, adata.X.copy()
    adata.X = adata.X if scale == "counts" else (adata.X / 3 if value < 0 else adata.X.log1p())
    adata.X.data[-1] = value
    with pytest.raises(ValueError, match=f"{message}.*Counts are in: 'umis';"):
        Limma(input_scale=scale, unit=unit).fit(adata)


def test_masked_values_are_missing(adata):
    with pytest.raises(ValueError, match="NaN"):
        Limma().fit(np.ma.masked_equal(adata.X.toarray(), 3), adata.obs)


def test_fold_changes_of_natural_logs_are_converted(adata):
    adata.X = adata.X.astype(float).sqrt().log1p()  # the values do not show their base
    natural = Limma(input_scale="log").fit(adata).results_["log2_fold_change"]
    adata.uns["log1p"] = {"base": None}
    found = Limma(input_scale="log").fit(adata).results_["log2_fold_change"]
    np.testing.assert_allclose(found, natural / np.log(2))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"a": [1], "group": ["x"]}), "these columns do not: 'group'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "duplicates: 'a'"),
        (pd.DataFrame([[1, 2]], columns=["a", None]), "1 genes have no name"),
        (np.ones(3), "2D array"),
        (np.ones((0, 3)), "0 sample"),
        (ad.AnnData(np.ones((2, 3)))[:0], "empty"),
        ("study.h5ad", "read_counts"),
    ],
)
def test_unusable_matrices(X, message):
    with pytest.raises(ValueError, match=message):
        read_matrix(X)


DAMAGE = {
    "index too large": lambda X: X.indices.put(500, 10**9),
    "index negative": lambda X: X.indices.put(500, -(10**9)),
    "pointer falls": lambda X: X.indptr.put(5, -(10**9)),
    "pointer overshoots": lambda X: X.indptr.put(-1, 10**9),
    "pointers cut short": lambda X: setattr(X, "indptr", X.indptr[:9].copy()),
    "values cut short": lambda X: setattr(X, "data", X.data[:9].copy()),
}


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_structure_is_an_error(adata, damage, form, unit):
    adata.X = adata.X.asformat(form)
    DAMAGE[damage](adata.X)
    for X in (adata, adata[1:], adata[:, 1:]):
        with pytest.raises(ValueError, match="damaged sparse matrix"):
            Limma(unit=unit).fit(X)


def test_damaged_coordinates_are_an_error(adata):
    X = adata.X.tocoo()
    X.row[5] = 10**9
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        read_matrix(X)
