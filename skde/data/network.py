"""Turn a network, in any form that users hold one, into a sparse adjacency matrix."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from skde.data.genes import match_names, set_members
from skde.validation.choices import listing, near_matches, unknown

MOST_SET_EDGES = 2_000_000


class Network(NamedTuple):
    """Symmetric weights with mean 1 and no loops, and how many names the network had too."""

    adjacency: sp.csr_array
    n_matched: int

    def edges(self, names: pd.Index) -> pd.DataFrame:
        """Return each edge once."""
        upper = sp.triu(self.adjacency, format="coo")
        ends = {"source": names.take(upper.row), "target": names.take(upper.col)}
        return pd.DataFrame(ends | {"weight": upper.data})


def match_network(network: Any, names: pd.Index, what: str) -> Network:
    """Return ``network`` over ``names``, matched without regard to case; None has no edges."""
    n = len(names)
    if network is None:
        return Network(sp.csr_array((n, n)), 0)
    nodes, a, b, weights = _edge_list(network, what)
    found = match_names(nodes, names)
    n_matched = len(np.unique(found[found >= 0]))
    # A pathway covers few of the genes, and a panel few of a genome's network; but not both.
    if n_matched < 1 or (n_matched < len(nodes) / 4 and n_matched < n / 10):
        lost = nodes[found < 0]
        near = [name for node in lost[:3] for name in near_matches(node, names)[:1]]
        few = f"Only {n_matched} of the {len(nodes):,} names in {what} occur"
        which = few if n_matched else f"No name in {what} occurs"
        raise ValueError(
            f"{which} in the data. It has {listing(lost, 4)}; the data has "
            f"{listing(near or names, 4)}. Use the same kind of identifier in both (gene_key picks "
            "a column of var), or keep only the edges between the data's names."
        )
    found = np.append(found, -1)  # where a missing name, coded -1, looks itself up
    if isinstance(network, Mapping):
        return Network(_within_sets(found[a], b, n), n_matched)
    a, b = found[a], found[b]
    keep = (a >= 0) & (b >= 0) & (weights > 0)
    return Network(adjacency(a[keep], b[keep], n, weights[keep]), n_matched)


def check_cell_network(network: Any, tested: Iterable[Any], skipped: Iterable[Any] = ()) -> None:
    """Raise for a name that looks mistyped. A network may well name types that a study lacks."""
    if network is None or isinstance(network, str):
        return
    nodes, names = _edge_list(network, "cell_network")[0], [*dict.fromkeys(map(str, tested))]
    found = match_names(nodes, [*names, *(name for name in skipped if name not in names)])
    unjoined = [name for i, name in enumerate(names) if i not in found]
    for node in map(str, nodes[found < 0]):
        # CD4 and CD8 cells are spelled alike, but are not a slip for each other.
        digits = re.findall(r"\d+", node)
        alike = [n for n in near_matches(node, names, 0.8) if re.findall(r"\d+", n) == digits]
        if alike or unjoined:
            error = unknown("cell type in cell_network", node, [*dict.fromkeys(alike + unjoined)])
            raise ValueError(f"{error} Correct the name, or drop its edges if the data lack it.")


def distinct_edges(a: np.ndarray, b: np.ndarray, weights: Any = 1.0) -> pd.DataFrame:
    """Return each undirected edge once, as first written, with its greatest weight; no loops."""
    edges = pd.DataFrame({"a": a, "b": b, "weight": weights})
    edges.index = np.minimum(a, b).astype(np.int64) << 32 | np.maximum(a, b)
    edges = edges[a != b]
    strongest = edges["weight"].groupby(level=0, sort=False).max().to_numpy()
    return edges[~edges.index.duplicated()].assign(weight=strongest).reset_index(drop=True)


def adjacency(a: np.ndarray, b: np.ndarray, n: int, weights: Any = 1.0) -> sp.csr_array:
    """Return the symmetric matrix of the distinct edges among ``n`` nodes, with mean weight 1."""
    edges = distinct_edges(a, b, weights)
    ends = tuple(edges[end].to_numpy(np.int32) for end in "ab")
    one_way = sp.csr_array(((edges["weight"] / edges["weight"].mean()).to_numpy(), ends), (n, n))
    return one_way + one_way.T


def _within_sets(members: np.ndarray, sets: np.ndarray, n: int) -> sp.csr_array:
    """Join the members of each set, which hands each a weight of 1 to split among its partners.

    Where all pairs would be too many, the members sit on a ring in random order, and each is joined
    to the nearest only. That leaves every pair's expected weight as it was.
    """
    table = pd.DataFrame({"member": members, "set": sets}, dtype=np.int32)[members >= 0]
    table = table.drop_duplicates().sample(frac=1, random_state=0).sort_values("set", kind="stable")
    groups = table.groupby("set")["member"]
    columns = table["member"], groups.cumcount(), groups.transform("size")
    members, place, size = (column.to_numpy(np.int32) for column in columns)
    del table, groups, columns
    reach = max(MOST_SET_EDGES // len(members), 1)
    partners = np.minimum(size - 1, 2 * reach)
    # Half way round a ring, two members would each draw the same edge.
    n_edges = partners // 2 + partners % 2 * (2 * place < size)
    own = np.repeat(np.arange(len(members), dtype=np.int32), n_edges)
    steps = (np.arange(len(own)) - (n_edges.cumsum() - n_edges)[own] + 1).astype(np.int32)
    other = own - place[own] + (place[own] + steps) % size[own]
    one_way = sp.csr_array((1 / partners[own], (members[own], members[other])), (n, n))
    both = one_way + one_way.T
    both.data *= both.nnz / (both.sum() or 1)
    return both


def _edge_list(network: Any, what: str) -> tuple[pd.Index, np.ndarray, np.ndarray, np.ndarray]:
    """Return the nodes, and each edge's two ends and weight; of sets, a member and its set."""
    if isinstance(network, Mapping):
        if {"source", "target"} <= set(network) or {"gene_a", "gene_b"} <= set(network):
            raise ValueError(f"As a dict, {what} is read as sets. Put edges in a DataFrame.")
        names, a, b = set_members(network, what)
        return names, a, b, np.ones(len(a))
    if hasattr(network, "is_directed"):  # networkx
        network = pd.DataFrame(list(network.edges(data="weight", default=1.0)), columns=range(3))
    elif isinstance(network, list | tuple):
        network = pd.DataFrame(network)
    is_table = isinstance(network, pd.DataFrame)
    if is_table and _is_adjacency(network):
        nodes = network.index.astype(str)
        values = network.rename(columns=str)[nodes].fillna(0).to_numpy(float)
        a, b = np.nonzero(values)
        weights = values[a, b]
    elif is_table and network.shape[1] in (2, 3):
        ends, nodes = pd.factorize(pd.concat([network.iloc[:, 0], network.iloc[:, 1]]))
        a, b = np.split(ends, 2)
        weights = np.ones(len(a))
        if network.shape[1] == 3:
            weights = pd.to_numeric(network.iloc[:, 2], errors="coerce").to_numpy(float)
    else:
        got = f"a table of shape {network.shape}" if is_table else f"a {type(network).__name__}"
        raise ValueError(
            f"{what} must be an edge table (two columns, and weights in a third), a labelled "
            f"adjacency DataFrame, a networkx graph or a dict of sets, not {got}. For a file, use "
            "skde.io.read_network or read_gene_sets."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"The weights of {what} must be finite numbers that are not negative.")
    return pd.Index(nodes), a, b, weights


def _is_adjacency(table: pd.DataFrame) -> bool:
    square = len(table) == table.shape[1] and all(dtype.kind in "biuf" for dtype in table.dtypes)
    return square and set(map(str, table.index)) == set(map(str, table.columns))
