"""Networks that users write themselves: edge lists and adjacency matrices."""

import re

import numpy as np
import pandas as pd

from skde.io.parsing.names import cleaned, fold
from skde.io.parsing.numbers import decimal_mark, is_number, to_numbers
from skde.io.parsing.source import FileError, warn
from skde.io.parsing.table import Row, Table
from skde.validation.choices import listing

_NODE = re.compile(
    r"(?:source|target|from|to|sender|receiver)?"
    r"(?:gene|genesymbol|symbol|protein|node|interactor|celltype|cell|type|cluster|preferredname)?"
    r"(?:name|id)?[ab12]?|tf|regulator|ligand|receptor|bait|prey|(?:v|var)[12]"
)
_SCORE = re.compile("(?:combined)?score|confidence")


def node_columns(header: Row) -> list[int]:
    """Find the two columns that a header names as the ends of an edge, if it does."""
    names = [fold(name) for name in header]
    # Bare A, B, 1 and 2 are more likely the nodes of a first edge.
    found = [i for i, name in enumerate(names) if len(name) > 1 and _NODE.fullmatch(name)]
    found = [i for i in found if names[i] not in {"id", "name", "type"}]
    for i in found:  # Prefer a pair such as gene1 and gene2, whatever stands between them.
        twins = [j for j in found if names[j][:-1] == names[i][:-1]]
        if len(twins) == 2:
            found = twins
            break
    return sorted(found[:2], key=names.__getitem__) if len(found) > 1 else []


def is_adjacency(table: Table) -> bool:
    """Recognise a matrix of numbers whose rows are named like its columns."""
    corner, *nodes = table.header
    names = set(map(fold, nodes))
    named = sum(fold(row[0]) in names for row in table.rows)
    cells = [cell for row in table.rows[:20] for cell in row[1:20] if cell]
    numbers = sum(map(is_number, cells)) > len(cells) * 0.6
    labelled = not corner or not all(map(is_number, filter(None, nodes)))
    return len(nodes) > 1 and labelled and numbers and named > len(table.rows) / 2


def read_adjacency(table: Table, decimal: str | None) -> pd.DataFrame:
    """List the non-zero entries of a matrix; an empty cell is no edge."""
    frame = table.read()
    rows, columns = cleaned(frame.pop(0)), pd.Index(table.header[1:], dtype=object)
    spelling = {name.casefold(): name for name in rows}
    columns = columns.map(lambda name: spelling.get(name.casefold(), name))
    if odd := (set(rows) ^ set(columns)) - {""}:
        problem = f"an adjacency matrix needs a row and a column for {listing(sorted(odd))}."
        raise FileError(table.path, problem)
    cells = frame.to_numpy()
    i, j = np.nonzero((cells != "0") & (cells != ""))
    weights = _numbers(table, pd.Series(cells[i, j]), decimal)
    edges = pd.DataFrame({"gene_a": rows[i], "gene_b": columns[j], "score": weights})
    if not np.isin(weights[rows[i] != columns[j]], (0, 1)).all():
        edges["weight"] = weights
    return edges[weights != 0]


def read_edge_list(table: Table, decimal: str | None) -> pd.DataFrame:
    """Read two columns of names, with or without a header, and their weights or scores."""
    rows = table.rows or [table.header]
    used = [i for i in range(len(table.header)) if any(row[i] for row in [table.header, *rows])]
    nodes = node_columns(table.header)
    numeric = [i for i in used if sum(is_number(row[i]) for row in rows) > len(rows) / 2]
    has_header = bool(nodes) or any(not is_number(table.header[i]) for i in numeric)
    has_header |= table.header[0].startswith("#") or not table.header[used[0]]
    letters = [name.lower() for name in table.header[:2]] in (["a", "b"], ["x", "y"], ["u", "v"])
    has_header |= letters and all(len(cell) > 1 for row in rows for cell in row[:2])
    if not nodes:
        named = [i for i in used if table.header[i]]  # Row numbers have no name above them.
        nodes = (named if len(named) > 1 else used)[:2]
        _check_nodes(table, nodes, used, numeric)
    frame = table.read(header=has_header)
    edges = pd.DataFrame({"gene_a": frame[nodes[0]], "gene_b": frame[nodes[1]]})
    others = [i for i in used if i not in nodes]
    if has_header:
        weight = [i for i in others if "weight" in fold(table.header[i])]
        score = [i for i in others if _SCORE.fullmatch(fold(table.header[i]))] or weight
        unused = [table.header[i] for i in others if i in numeric and table.header[i]]
        if unused and not score:
            warn(
                table.path.name,
                f"ignored {listing(unused)}. A column of edge weights must be named 'weight'.",
            )
    else:
        weight = score = others if len(others) == 1 and others[0] in numeric else []
    filled = (edges["gene_a"] != "") & (edges["gene_b"] != "")
    if weight:
        edges["weight"] = pd.Series(
            _numbers(table, frame[weight[0]][filled], decimal), frame.index[filled]
        )
    if score:
        cells = frame[score[0]]
        edges["score"] = to_numbers(cells, decimal or decimal_mark(table.path, cells[:999]))
    return edges


def _check_nodes(table: Table, nodes: list[int], used: list[int], numeric: list[int]) -> None:
    """Refuse tables whose first two columns are evidently not both names."""
    values = {row[i] for row in table.rows for i in nodes if i in numeric}
    # Entrez ids and cluster numbers are names; a matrix that lacks its labels is not.
    matrix = len(numeric) > 3 or values <= {"0", "1"} or any("." in value for value in values)
    if len(nodes) < 2 or (values and len(used) > 2 and matrix) or len({*nodes} & {*numeric}) == 1:
        raise FileError(
            table.path,
            "is not a network: it needs two columns of names, first in the table or headed "
            "gene_a and gene_b, or a square matrix with the same names on both sides.",
        )
    later = [i for i in used if i > nodes[1] and i not in numeric]
    second = {row[nodes[1]] for row in table.rows}
    if later and 2 * len(second) < len({row[later[0]] for row in table.rows}):
        raise FileError(
            table.path,
            f"the second column looks like a relation ({listing(sorted(second), 3)}). Name the "
            "file .sif if so, or head the two columns of names gene_a and gene_b.",
        )


def _numbers(table: Table, cells: pd.Series, decimal: str | None) -> np.ndarray:
    values = to_numbers(cells, decimal or decimal_mark(table.path, cells[:9999]))
    if (bad := ~np.isfinite(values)).any():
        raise FileError(table.path, f"the edge weight {cells[bad].iloc[0]!r} is not a number.")
    return values
