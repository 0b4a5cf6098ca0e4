from itertools import pairwise, permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import skde
from skde.data import network as module
from skde.data.network import check_cell_network, match_network

NAMES = pd.Index(["Actb", "Isg15", "Xist", "Malat1"])
EXPECTED = np.array([[0, 0.5, 0, 0], [0.5, 0, 1.5, 0], [0, 1.5, 0, 0], [0, 0, 0, 0]])
EDGES = [("ACTB", "ISG15", 1.0), ("XIST", "ISG15", 3.0), ("ACTB", "TP53", 9.0)]
GRAPH = nx.Graph([(a, b, {"weight": weight}) for a, b, weight in EDGES])
UNTIDY = [*EDGES, ("isg15", " actb ", 0.2), ("XIST", "XIST", 5.0), (None, "XIST", 1.0)]


@pytest.mark.parametrize(
    "network",
    [EDGES, pd.DataFrame(UNTIDY), GRAPH, nx.to_pandas_adjacency(GRAPH).iloc[::-1]],
    ids=["list", "untidy table", "graph", "adjacency"],
)
def test_every_form_gives_the_same_matrix(network):
    found = match_network(network, NAMES, "gene_network")
    assert_allclose(found.adjacency.toarray(), EXPECTED)
    assert found.n_matched == 3
    assert found.edges(NAMES).to_numpy().tolist() == [
        ["Actb", "Isg15", 0.5],
        ["Isg15", "Xist", 1.5],
    ]


def chain(names):
    return list(pairwise(names))


def test_a_network_that_barely_matches_is_refused_but_a_pathway_or_a_panel_is_not():
    genes = pd.Index([f"GENE{i}" for i in range(2000)])
    assert match_network(chain(genes[:8]), genes, "gene_network").n_matched == 8
    assert match_network(chain(genes), genes[:8], "gene_network").n_matched == 8
    with pytest.raises(ValueError, match=r"Only 5 of the 2,000 .*'GENE5.1'.* has 'GENE5"):
        match_network(chain([*genes[:5], *(genes[5:] + ".1")]), genes, "gene_network")


def test_a_cell_network_may_name_absent_types_but_not_mistyped_ones():
    types = ["CD4 T", "B cells", "Monocytes"]
    check_cell_network(chain([*types, "CD8 T", "Platelets"]), types)
    check_cell_network(chain(types[:2]), types)
    with pytest.raises(ValueError, match=r"'Monocyte'. Did you mean 'Monocytes'"):
        check_cell_network(chain([*types, "Monocyte"]), types)
    with pytest.raises(ValueError, match=r"'B'.*'B cells'"):
        check_cell_network(chain(["CD4 T", "B", "Monocytes"]), types)


def test_names_that_differ_only_in_case_keep_their_own_edges():
    found = match_network([("dl", "N")], pd.Index(["dl", "Dl", "N"]), "gene_network")
    assert found.adjacency.toarray()[2].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ([("ENSG1", "ENSG2")], "No name in gene_network occurs"),
        ([("ACTB", "XIST", -1)], "not negative"),
        ([("ACTB", "XIST", "physical")], "finite numbers"),
        ("biogrid.txt", "read_network"),
        (np.eye(4), "labelled"),
    ],
)
def test_a_bad_network_is_named(network, message):
    with pytest.raises(ValueError, match=message):
        match_network(network, NAMES, "gene_network")


GENES = pd.Index([f"g{i}" for i in range(60)])


def random_sets(sizes):
    rng = np.random.default_rng(0)
    return {f"set{i}": list(rng.choice(GENES, size, replace=False)) for i, size in enumerate(sizes)}


def test_sets_join_their_members_by_one_over_the_number_of_partners():
    sets, expected = random_sets([0, 1, 2, 3, 4, 7, 30, 31]), pd.DataFrame(0.0, GENES, GENES)
    for members in sets.values():
        for a, b in permutations(members, 2):
            expected.loc[a, b] += 1 / (len(members) - 1)
    untidy = {name: {*own, *map(str.upper, own), "absent", None} for name, own in sets.items()}
    for network in (sets, untidy):
        found = match_network(network, GENES, "gene_network").adjacency.toarray()
        assert_allclose(found, expected / expected[expected > 0].stack().mean())


def test_many_sets_keep_few_edges_and_each_genes_total_weight(monkeypatch):
    sets = random_sets([40, 41, 50, 3, 4])
    whole = match_network(sets, GENES, "gene_network").adjacency
    monkeypatch.setattr(module, "MOST_SET_EDGES", 300)
    few = match_network(sets, GENES, "gene_network").adjacency
    assert few.nnz / 2 <= 300 < whole.nnz / 2 and not few.diagonal().any()
    assert_allclose(few.sum(axis=1) / few.sum(), whole.sum(axis=1) / whole.sum())
    backwards = match_network(sets, GENES[::-1], "gene_network").adjacency
    assert_allclose(backwards.toarray()[::-1, ::-1], few.toarray())


def test_sets_of_one_gene_have_no_edges():
    assert match_network(random_sets([1, 1]), GENES, "gene_network").adjacency.nnz == 0


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({}, "No name"),
        ({"a": ["TP53"]}, "No name"),
        ({"a": "g1"}, "list of genes"),
        ({"source": ["g1"], "target": ["g2"]}, "DataFrame"),
    ],
)
def test_what_is_no_collection_of_sets(sets, message):
    with pytest.raises(ValueError, match=message):
        match_network(sets, GENES, "gene_network")


def test_sets_that_change_together_raise_the_mrfs_power():
    rng, changes = np.random.default_rng(0), np.repeat([2, -2, *[0] * 18], 50)
    z = pd.DataFrame(rng.normal(changes, 1, (1, 1000))).add_prefix("g")
    sets = {i: z.columns[i : i + 50] for i in range(0, 1000, 50)}
    mrf = skde.MRFDifferentialExpression(evidence="precomputed")
    alone = mrf.fit(z).get_support()
    joined = mrf.set_params(gene_network=sets).fit(z).get_support()
    assert joined[:100].sum() > alone[:100].sum() + 20 and joined[100:].sum() <= 10
