"""Interaction databases' own formats, each reduced to one table of edges.

The table has ``gene_a`` and ``gene_b``, and where the format holds them, ``taxon_a``, ``taxon_b``
and ``score``.
"""

import csv
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from skde.io.parsing.names import clean, fold, unquote
from skde.io.parsing.numbers import decimal_mark, to_numbers
from skde.io.parsing.source import FileError, lines, open_text, reading
from skde.io.parsing.table import Row, Table

_BIOGRID = {
    "gene_a": "officialsymbolinteractora|officialsymbol(for)?a",
    "gene_b": "officialsymbolinteractorb|officialsymbol(for)?b",
    "taxon_a": "organism(id)?interactora|organismaid",
    "taxon_b": "organism(id)?interactorb|organismbid",
    "score": "score",
}
_STRING = {"gene_a": "protein1", "gene_b": "protein2", "score": "combinedscore"}
_STRING_ID = re.compile(r"(\d+)\.(.+)")
# In order of trust. BioGRID's MITAB gives the symbol as the first of its locuslink names.
_QUOTED = r'"(?:[^"\\]|\\.)+"'
_GENE_NAME = re.compile(rf'(?:^|\|)[^:|]*:({_QUOTED}|[^|"]+)\(gene name\)', re.IGNORECASE)
_LOCUS_NAME = re.compile(
    rf'(?:locuslink|hgnc):(?!"?(?:HGNC:)?\d+"?(?:\||$))({_QUOTED}|[^|"]+)(?<!synonym\))(?:\||$)'
)
_MITAB_NAMES = [
    ("aliases", _GENE_NAME),
    ("alternatives", _GENE_NAME),
    ("alternatives", _LOCUS_NAME),
]


def _find(header: Row, patterns: dict[str, str]) -> dict[int, str]:
    return {
        i: role
        for i, name in enumerate(map(fold, header))
        for role, pattern in patterns.items()
        if re.fullmatch(pattern, name)
    }


def _read(table: Table, roles: dict[int, str], *, header: bool = True) -> pd.DataFrame:
    # Databases leave quotes unbalanced in free text; only a spreadsheet quotes its cells.
    raw = table.separator == "\t" and not table.quoted
    quoting = csv.QUOTE_NONE if raw else csv.QUOTE_MINIMAL
    return table.read(header=header, usecols=list(roles), quoting=quoting).rename(columns=roles)


def _extract(cells: pd.Series, pattern: re.Pattern[str]) -> np.ndarray:
    """Search each distinct cell once, as a protein recurs in hundreds of rows."""
    codes, texts = pd.factorize(cells)
    matches = (pattern.search(clean(unquote(text))) for text in texts)
    found = [unquote(match[1].replace('\\"', '""')) if match else "" for match in matches]
    return np.array(found, dtype=object)[codes]


def is_biogrid(header: Row) -> bool:
    """Recognise the header of BioGRID's TAB formats."""
    return {"gene_a", "gene_b"} <= set(_find(header, _BIOGRID).values())


def read_biogrid(table: Table) -> pd.DataFrame:
    """Read BioGRID TAB3, or the older TAB2."""
    edges = _read(table, _find(table.header, _BIOGRID))
    if "score" in edges:
        edges["score"] = to_numbers(edges["score"], decimal_mark(table.path, edges["score"][:999]))
    return edges


def is_mitab(table: Table) -> bool:
    """Recognise PSI-MITAB, whose header is optional, by its taxon columns."""
    rows = [table.header, *table.rows]
    return len(table.header) >= 15 and any(row[9].startswith("taxid:") for row in rows)


def read_mitab(table: Table) -> pd.DataFrame:
    """Read PSI-MITAB 2.5 to 2.8, leaving out the interactions reported as absent."""
    roles = {2: "alternatives_a", 3: "alternatives_b", 4: "aliases_a", 5: "aliases_b"}
    roles |= {9: "taxon_a", 10: "taxon_b", 14: "score"}
    if len(table.header) > 35:
        roles[35] = "negative"
    edges = _read(table, roles, header=not table.header[9].lower().startswith("taxid:"))
    if "negative" in edges:
        edges = edges[edges["negative"].str.lower() != "true"].copy()
    for side in "ab":
        genes = np.full(len(edges), "", dtype=object)
        for column, pattern in _MITAB_NAMES:
            unnamed = genes == ""
            genes[unnamed] = _extract(edges[f"{column}_{side}"][unnamed], pattern)
        edges[f"gene_{side}"] = genes
        edges[f"taxon_{side}"] = _extract(edges[f"taxon_{side}"], re.compile(r"taxid:(\d+)"))
    scores = _extract(edges["score"], re.compile(r"(?:^|\||intact-mi|mentha-)score:([^|(]+)"))
    edges["score"] = to_numbers(pd.Series(scores), ".")
    return edges


def is_string(table: Table) -> bool:
    """Recognise STRING's links files."""
    roles = {role: i for i, role in _find(table.header, _STRING).items()}
    return len(roles) == 3 and any(_STRING_ID.fullmatch(row[roles["gene_a"]]) for row in table.rows)


def read_string(table: Table, info: Path | None) -> pd.DataFrame:
    """Read STRING links, with symbols from ``info`` or from the info file beside them."""
    edges = _read(table, _find(table.header, _STRING))
    edges["score"] = to_numbers(edges["score"], ".")
    name = re.sub(r"(physical\.)?links(\.detailed|\.full)?", "info", table.path.name)
    if info is None and name != table.path.name and table.path.with_name(name).exists():
        info = table.path.with_name(name)
    if info is None:
        warnings.warn(
            f"{table.path.name} names proteins by STRING's ids, which will not match gene symbols. "
            "Put STRING's protein.info file in the same folder, or pass it as string_info.",
            stacklevel=2,
        )
    symbols = None if info is None else _string_symbols(info)
    for side in "ab":
        codes, ids = pd.factorize(edges[f"gene_{side}"])
        parts = [clean(protein).partition(".") for protein in ids]
        genes = [p[2] if symbols is None else symbols.get("".join(p), "") for p in parts]
        edges[f"gene_{side}"] = np.array(genes, dtype=object)[codes]
        edges[f"taxon_{side}"] = np.array([p[0] for p in parts], dtype=object)[codes]
    return edges


def _string_symbols(path: Path) -> dict[str, str]:
    with reading(path, "STRING's protein.info file"):
        table = Table(path)
        roles = _find(table.header, {"id": ".*protein.*id", "symbol": "preferredname"})
        if len(roles) != 2:
            raise FileError(path, "is not STRING's protein.info file, which has preferred_name.")
        info = _read(table, roles)
    return dict(zip(map(clean, info["id"]), info["symbol"], strict=True))


def read_sif(path: Path) -> pd.DataFrame:
    """Read Cytoscape's SIF: a source, a relation and any number of targets on each line."""
    with open_text(path) as handle:
        rows = [line.strip() for line in lines(path, handle)]
    # The format's own rule: names may hold spaces if the file has tabs.
    separator = "\t" if any("\t" in row for row in rows) else None
    edges = []
    for number, row in enumerate(rows, 1):
        cells = [] if row.startswith("#") else [cell for cell in row.split(separator) if cell]
        if len(cells) == 2:
            raise FileError(path, f"line {number} is not 'source relation target': {row[:80]!r}.")
        edges += [(cells[0], target) for target in cells[2:]]
    return pd.DataFrame(edges, columns=["gene_a", "gene_b"], dtype=object)
