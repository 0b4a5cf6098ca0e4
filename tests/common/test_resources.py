"""Work past a limit is refused before its memory is taken, and no fit touches the network."""

import socket
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import skde
from tests.common.methods import BY_SAMPLE, WITH_COVARIATES, make, over


def assert_refused(method, X, y, what):
    """Each job here would take at least 1 GB."""
    method.set_params(sample_key=None, design=method.design if "design" in what else None)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"{what}; the limit is"):
            method.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def one_count_each(n_rows, n_genes):
    at = np.arange(max(n_rows, n_genes))
    return sp.csr_array((np.ones(len(at)), (at % n_rows, at % n_genes)))


@over(BY_SAMPLE)
def test_too_many_samples_to_hold_dense(name):
    X = one_count_each(120_000, 5000)
    assert_refused(make(name), X, np.arange(120_000) % 2, "dense values")


@pytest.mark.parametrize(
    ("method", "what"),
    [
        (skde.Limma(), "dense values"),
        (skde.EdgeR(), "dense values"),
        (skde.DESeq2(), "dense values"),
        (skde.Dream(), "dense values"),
        (skde.MRFDifferentialExpression(), "dense values"),
        (skde.RankCompV3(), "ranks"),
        (skde.RankCompV3(inference="published"), "ranks"),
    ],
    ids=str,
)
def test_too_many_cells_for_a_dense_method(method, what):
    X = one_count_each(120_000, 5000)
    assert_refused(method.set_params(unit="cell"), X, np.arange(120_000) % 2, what)


@over(["rankcomp", "rankcomp-published"])
def test_too_many_gene_pairs(name):
    method, X = make(name, unit="cell", filter_genes=False), one_count_each(60_000, 60_000)
    assert_refused(method, X, np.arange(60_000) % 2, "gene-pair comparisons")


@over()
def test_too_many_result_rows(name):
    labels = pd.DataFrame({"condition": np.arange(600) % 300, "cell_type": np.arange(600) // 2})
    assert_refused(make(name, unit="cell"), one_count_each(600, 2500), labels, "result rows")


@over()
def test_too_many_levels(name):
    method = make(name, reference="rest")
    assert_refused(method, np.ones((23_000, 2)), np.arange(23_000), "contrast weights")


@over(WITH_COVARIATES)
def test_too_many_design_columns(name):
    labels = pd.DataFrame({"condition": np.arange(12_000) % 2, "well": np.arange(12_000)})
    method = make(name, design="~ C(well) + condition")
    assert_refused(method, np.ones((12_000, 2)), labels, "design columns")


@over()
def test_no_socket_is_opened(name, study, monkeypatch):
    attempts = []

    def record(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket.socket, "__init__", record)
    monkeypatch.setattr(socket, "getaddrinfo", record)
    make(name, n_jobs=2).fit(study)
    assert not attempts
