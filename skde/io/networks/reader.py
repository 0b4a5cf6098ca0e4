"""Read a gene or cell type network into a table of edges."""

from pathlib import Path

import numpy as np
import pandas as pd

from skde.data.network import distinct_edges
from skde.io.networks import databases
from skde.io.networks.edges import is_adjacency, node_columns, read_adjacency, read_edge_list
from skde.io.parsing.names import clean, cleaned, report_dates
from skde.io.parsing.numbers import check_decimal
from skde.io.parsing.source import FileError, FilePath, reading, suffix, warn
from skde.io.parsing.table import Table
from skde.validation.choices import listing, unknown

# Databases file yeast under the species or under its reference strain.
_ORGANISMS = {
    ("human", "homo sapiens"): ["9606"],
    ("mouse", "mus musculus"): ["10090"],
    ("rat", "rattus norvegicus"): ["10116"],
    ("zebrafish", "danio rerio"): ["7955"],
    ("fly", "drosophila melanogaster"): ["7227"],
    ("worm", "caenorhabditis elegans"): ["6239"],
    ("arabidopsis", "arabidopsis thaliana"): ["3702"],
    ("yeast", "saccharomyces cerevisiae"): ["559292", "4932"],
    ("all",): [],
}
_OWN_SHARE = 0.9  # A file on one organism has that organism in nearly every edge.


def read_network(
    path: FilePath,
    *,
    organism: str | int | None = None,
    min_score: float | None = None,
    string_info: FilePath | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read BioGRID TAB3, PSI-MITAB, STRING links, SIF, an edge list or an adjacency matrix.

    Parameters
    ----------
    path : path-like
        The file, compressed or not. SIF is recognised by its suffix, the others by content.
    organism : str or int, optional
        Keep edges with both ends in this organism: an NCBI taxon id, or a name such as "human".
        By default, the one that the file is about. ``"all"`` keeps every edge.
    min_score : float, optional
        Keep edges with at least this score or weight. For STRING, 700 and 0.7 mean the same.
    string_info : path-like, optional
        STRING's ``protein.info`` file, which turns its protein ids into gene symbols. By
        default, the one with the matching name in the same folder.
    decimal : {".", ","}, optional
        The decimal mark of the weights, for files that leave it ambiguous.

    Returns
    -------
    DataFrame
        Columns ``gene_a`` and ``gene_b``, with each undirected edge once and no self-loops.
        ``weight`` is added if the file holds weights; databases' confidence scores are not.
    """
    path = Path(path)
    check_decimal(decimal)
    taxa = None if organism is None else _taxa(organism)
    with reading(path, "a network"):
        if suffix(path) == ".gmt":
            raise FileError(path, "holds gene sets. Give gene_network what read_gene_sets returns.")
        if suffix(path) == ".sif":
            edges = databases.read_sif(path)
        else:
            table = Table(
                path, is_header=lambda row: databases.is_biogrid(row) or bool(node_columns(row))
            )
            if databases.is_biogrid(table.header):
                edges = databases.read_biogrid(table)
            elif databases.is_mitab(table):
                edges = databases.read_mitab(table)
            elif databases.is_string(table):
                edges = databases.read_string(table, Path(string_info) if string_info else None)
                if min_score is not None and min_score <= 1:
                    min_score = round(min_score * 1000, 6)
            elif is_adjacency(table):
                edges = read_adjacency(table, decimal)
            else:
                edges = read_edge_list(table, decimal)
    edges = edges[(edges["gene_a"] != "") | (edges["gene_b"] != "")]  # totals and notes
    keep = _in_organism(path, edges, taxa)
    if min_score is not None:
        keep &= _reaches(path, edges, min_score)
    return _simplify(path, edges.loc[keep, edges.columns.isin(["gene_a", "gene_b", "weight"])])


def _taxa(organism: str | int) -> list[str]:
    name = clean(organism).casefold().replace("_", " ")
    if name.isdecimal():
        return [name]
    for names, taxa in _ORGANISMS.items():
        if name in names:
            return taxa
    raise unknown("organism", organism, [*(names[0] for names in _ORGANISMS), "an NCBI taxon id"])


def _in_organism(path: Path, edges: pd.DataFrame, taxa: list[str] | None) -> np.ndarray:
    if "taxon_a" not in edges or "taxon_b" not in edges:
        if taxa:
            raise FileError(path, "names no organisms, so it cannot be filtered by one.")
        return np.ones(len(edges), dtype=bool)
    codes, names = _encode(edges["taxon_a"], edges["taxon_b"])
    # An edge within one organism counts once for it.
    n_edges = np.bincount(np.append(codes[0], codes[1, codes[0] != codes[1]]))
    present = [names[i] for i in np.argsort(-np.bincount(codes.ravel())) if names[i].isdecimal()]
    if taxa == [] or (taxa is None and len(present) < 2):
        return np.ones(len(edges), dtype=bool)
    if taxa is None:
        # Symbols match without regard to case, so a mouse's Actb would pass for a human ACTB.
        if n_edges[names.get_loc(present[0])] < _OWN_SHARE * len(edges):
            raise FileError(
                path,
                f"mixes organisms (taxon ids {listing(present, 5)}), whose symbols can coincide. "
                f"Keep one, as with organism={present[0]}, or all with organism='all'.",
            )
        taxa = present[:1]
        warn(path.name, f"kept the edges within taxon {taxa[0]}, not {listing(present[1:], 5)}.")
    keep = names.isin(taxa)[codes].all(axis=0)
    if not keep.any():
        raise FileError(path, f"has no edge within taxon {taxa[0]}. It holds {listing(present)}.")
    return keep


def _reaches(path: Path, edges: pd.DataFrame, min_score: float) -> np.ndarray:
    if "score" not in edges or edges["score"].isna().all():
        raise FileError(path, "holds no scores, so min_score cannot apply.")
    scores = edges["score"]
    if scores.max() < min_score:
        raise FileError(path, f"no score reaches {min_score:g}; the highest is {scores.max():g}.")
    if unscored := scores.isna().sum():
        warn(path.name, f"dropped {unscored:,} rows without a score.")
    return (scores >= min_score).to_numpy()


def _encode(a: pd.Series, b: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Give both ends of each edge a code; only the distinct names need cleaning."""
    codes, raw = pd.factorize(np.concatenate([a.to_numpy(object), b.to_numpy(object)]))
    merged, names = cleaned(raw).factorize()
    return merged[codes].reshape(2, -1), names


def _simplify(path: Path, edges: pd.DataFrame) -> pd.DataFrame:
    codes, names = _encode(edges["gene_a"], edges["gene_b"])
    unnamed = names.isin(["", "-"])[codes]
    if lost := np.count_nonzero(unnamed[0] != unnamed[1]):
        warn(path.name, f"dropped {lost:,} rows with an unnamed partner.")
    keep = ~unnamed.any(axis=0) & (codes[0] != codes[1])
    if "weight" in edges:
        keep &= edges["weight"].to_numpy() != 0
    if not keep.any():
        raise FileError(path, "holds no edge between two named nodes.")
    report_dates(path.name, names)
    weights = edges["weight"].to_numpy()[keep] if "weight" in edges else 1.0
    found = distinct_edges(codes[0, keep], codes[1, keep], weights)
    network = pd.DataFrame({"gene_a": names[found["a"]], "gene_b": names[found["b"]]})
    return network.assign(weight=found["weight"]) if "weight" in edges else network
