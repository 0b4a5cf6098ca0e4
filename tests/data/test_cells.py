import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from skde import MAST, Bimod, LogisticLRT, TTest, Wilcoxon
from skde.data.cells import Cells
from skde.data.design import Contrast, Design
from skde.matrix import columns, rows
from skde.matrix.container import read_matrix
from skde.matrix.csr import as_csr
from skde.parallel import threads

METHODS = [TTest, Wilcoxon, MAST, Bimod, LogisticLRT]


@pytest.fixture
def small_tasks(monkeypatch):
    """Make a small matrix span many pieces, tasks and chunks."""
    monkeypatch.setattr(rows, "PIECE_ROWS", 16)
    monkeypatch.setattr(rows, "_TASK_VALUES", 2000)
    monkeypatch.setattr(columns, "_SMALLEST_CHUNK", 100)
    monkeypatch.setattr(columns, "_CHUNK_VALUES", 900)


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(-1.5, 2, 60), (240, 60)).clip(max=200).astype(float)
    counts[:, [0, 30, -1]] = counts[7] = 0
    return counts


@pytest.fixture
def cells(counts, small_tasks):
    """Two thirds of the rows, in three groups, with their normalised values of the kept genes."""
    used = np.flatnonzero(np.arange(len(counts)) % 3)
    design = Design(np.random.default_rng(1).integers(3, size=len(used)), [], used)
    data = Cells(as_csr(read_matrix(with_stored_zeros(counts))), used, design, "counts", True)
    values = counts[used] / counts[used].sum(axis=1, keepdims=True).clip(1) * 1e4
    assert_array_equal(data.genes, np.flatnonzero((values > 0).sum(axis=0) >= 10))
    assert_array_equal(data.genes_detected, (values > 0).sum(axis=1))
    return data, values[:, data.genes]


def with_stored_zeros(counts):
    matrix = sp.csr_array(counts + 1)
    matrix.data -= 1
    return matrix


def with_duplicates(counts):
    """Store each value as two halves, the second run of them after the first."""
    halves = sp.csr_array(np.hstack([counts // 2, counts - counts // 2]))
    return sp.csr_array(
        (halves.data, halves.indices % counts.shape[1], halves.indptr), counts.shape
    )


@pytest.mark.parametrize("groups", [[1], [0, 2], [0, 1, 2]])
def test_means_and_moments(cells, groups):
    data, values = cells
    groups = np.array(groups)
    own = values[np.isin(data.design.groups, groups)]
    assert_allclose(data.means(Contrast("", np.ones(1), groups, groups))[0], own.mean(axis=0))
    moments, logs = data.log_moments().of(groups), np.ma.masked_equal(np.log1p(own), 0)
    assert_array_equal(moments.n, logs.count(axis=0))
    assert_allclose(moments.mean, logs.mean(axis=0).filled(0))
    assert_allclose(moments.scatter, (logs.var(axis=0) * moments.n).filled(0), atol=1e-12)


@pytest.mark.parametrize("most_genes", [None, 2])
def test_columns_hold_the_non_zero_values_in_the_order_asked(cells, most_genes):
    data, values = cells
    kept = np.arange(5, 150)
    order = np.random.default_rng(0).permutation(len(kept))
    seen = []

    def task(genes, found):
        for j, gene in enumerate(values[kept].T[genes]):
            own = slice(found.starts[j], found.starts[j + 1])
            assert_array_equal(found.cells[own], order[gene[order] > 0])
            assert_array_equal(found.values[own], gene[found.cells[own]])
        seen.extend(range(genes.start, genes.stop))

    with threads(2):
        columns.map_columns(data.sparse.take(kept), task, order, most_genes)
    assert sorted(seen) == list(range(len(data.genes)))


@pytest.mark.parametrize("method", METHODS)
def test_storage_and_threads_change_nothing(method, counts, small_tasks):
    y = np.arange(len(counts)) % 3
    de = method(unit="cell", reference="rest", n_jobs=1)
    expected = de.fit(sp.csr_array(counts), y).results_
    assert (expected["status"] == "ok").sum() > 60
    for store in (np.array, np.asfortranarray, sp.csc_array, with_stored_zeros, with_duplicates):
        found = de.set_params(n_jobs=3).fit(store(counts), y).results_
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_duplicates_add_up_beyond_their_type_and_the_input_keeps_them(counts):
    matrix = with_duplicates(2 * counts)
    matrix.data = matrix.data.astype(np.uint8)
    before = matrix.indices.copy()
    assert_array_equal(as_csr(read_matrix(matrix)).values.toarray(), 2 * counts)
    assert_array_equal(matrix.indices, before)


@pytest.mark.parametrize("store", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_an_index_outside_the_shape_is_refused(counts, store, index):
    matrix = store(counts)
    matrix.indices[5] = index
    with pytest.raises(ValueError, match="damaged"):
        as_csr(read_matrix(matrix))


@pytest.mark.parametrize("method", METHODS)
def test_no_dense_copy_is_made(method):
    X = sp.random_array((20_000, 1000), density=0.004, format="csr", random_state=0)
    de, y = method(unit="cell", input_scale="log", n_jobs=1), np.arange(20_000) % 2
    de.fit(X[:2000], y[:2000])  # compiling takes memory too
    tracemalloc.start()
    de.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 1000  # an eighth of the dense matrix
