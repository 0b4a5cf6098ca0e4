"""Read a table of counts: tell its names and annotations from its numbers."""

import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skde.io.parsing.names import FOLDED_LABELS, cleaned, fold
from skde.io.parsing.numbers import MISSING, decimal_mark, is_number, to_numbers
from skde.io.parsing.source import FileError, warn
from skde.io.parsing.table import Table
from skde.validation.choices import listing, position

_ID = re.compile(
    r"(?:ensembl|entrez|hgnc|mgi|ncbi|external)?"
    r"(?:genes?|features?|transcript|protein|probe|tracking|target|row)?"
    r"(?:id|(?<=.)ids|idref|names?|symbols?)?|(?:sample|cell|barcode)(?:s|id|name)?|bcwells"
)
_ANNOTATION = re.compile(
    r"(?:gene|transcript|effective|exon)?(?:chr|chrom|chromosome|chromosomename|seqnames?|start|end"
    r"|stop|strand|length|len|width|biotype|description|gccontent)(?:bp|kb|position)?"
    r"|(?:grand)?total|sum"
)
_TOTAL = re.compile(r"(?i:(?:grand )?totals?:?|sum)")
_SAMPLED_CELLS = 20_000

_Parts = tuple[np.ndarray, pd.DataFrame]


@dataclass
class CountTable:
    """Numbers with their names, before it is known which side holds the genes."""

    values: np.ndarray
    rows: pd.Index
    columns: pd.Index
    annotations: pd.DataFrame
    id_name: str = ""
    headless: bool = False  # whether the header could as well be a gene's counts


def read_count_table(
    path: Path, sheet: str | None, id_column: str | None, decimal: str | None, metadata: Any = None
) -> CountTable:
    """Read delimited text or a sheet. ``metadata`` tells a sample "end" from an annotation."""
    table = Table(path, sheet)
    header = table.header
    if not table.rows:
        raise FileError(path, "has a header but no rows.")
    peek = pd.DataFrame(table.rows, dtype=object)
    cells = peek.to_numpy()
    samples = [] if metadata is None else [c for _, c in metadata.items() if c.is_unique]
    text = [
        i
        for i, name in enumerate(header)
        if not name
        or (is_annotation(name) and not any(c.isin([name]).any() for c in samples))
        or not (any(map(is_number, cells[:, i])) or MISSING.issuperset(cells[:, i]))
    ]
    ids = choose_ids(path, header, peek, text, id_column)
    numeric = sorted(set(range(len(header))) - {ids, *text})
    sample = cells[:, numeric].ravel()[:_SAMPLED_CELLS]
    decimal = decimal or decimal_mark(path, sample, counts=True)
    values, texts = _read_plain(table, numeric, decimal) or _read_any(table, numeric, ids, decimal)
    headless = not (id_column or is_annotation(header[ids]))
    headless &= all(is_number(header[i]) for i in numeric)
    return replace(assemble(path, values, texts, header, ids), headless=headless)


def _read_plain(table: Table, numeric: list[int], decimal: str | None) -> _Parts | None:
    """Read a table with nothing odd in it straight into an array; pandas is slow on wide ones."""
    if decimal == "," or not numeric or numeric[-1] - numeric[0] >= len(numeric):
        return None
    texts = sorted(set(range(len(table.header))) - set(numeric))
    fields: list[Any] = [(str(i), object) for i in texts]
    fields.insert(numeric[0], ("values", float if decimal else np.int32, (len(numeric),)))
    # Under NumPy 2.0, only a deprecation warning tells that 1.5 was read as 1.
    with table.body() as handle, warnings.catch_warnings(action="error"):
        separator = table.separator.strip(" ") or None
        try:
            rows = np.loadtxt(handle, fields, None, separator, quotechar='"', ndmin=1)
        except ValueError:
            return None
    if any('"' in cell for i in texts for cell in rows[str(i)]):
        return None  # NumPy does not see a quote that follows a space.
    return rows["values"].copy(), pd.DataFrame({i: rows[str(i)] for i in texts}, dtype=object)


def _read_any(table: Table, numeric: list[int], ids: int, decimal: str | None) -> _Parts:
    texts = sorted(set(range(len(table.header))) - set(numeric))
    frame = table.read(
        dtype=dict.fromkeys(texts, object),
        na_filter=True,
        keep_default_na=False,
        na_values=[""],
        decimal="," if decimal == "," and table.separator != "," else ".",
    )
    # pandas leaves text where it meets a separator or a typo; "1.234" must not pass it either.
    kinds = [dtype.kind for dtype in frame.dtypes]
    plain = "iu" if decimal == "," and table.separator == "," else "iuf"
    if unparsed := [i for i in numeric if kinds[i] not in plain]:
        again = table.read(usecols=unparsed)
        numbers = _parse(table.path, again, frame[ids], table.header, decimal)
        frame = pd.concat([frame.drop(columns=unparsed), numbers], axis=1)
    return frame[numeric].to_numpy(), frame[texts]


def is_id(name: str) -> bool:
    """Recognise the header of a column of names, such as ``gene_id`` or ``barcode``."""
    return bool(_ID.fullmatch(fold(name)))


def is_annotation(name: str) -> bool:
    """Recognise the columns that describe a row, even when they hold numbers."""
    name = fold(name)
    return name in FOLDED_LABELS or is_id(name) or bool(_ANNOTATION.fullmatch(name))


def choose_ids(
    path: Path, header: list[str], peek: pd.DataFrame, text: list[int], id_column: str | None
) -> int:
    """Find the column that names the rows."""
    if id_column is not None:
        return position("id_column", fold(id_column), map(fold, header))
    filled = [i for i in text if (peek[i] != "").any()]
    candidates = [i for i in filled if is_id(header[i])]
    candidates += [i for i in filled if not is_annotation(header[i])]
    named = [i for i in candidates if not counts_rows(peek[i])]
    headed = [i for i in named if header[i] and is_id(header[i])]
    if headed and not header[0] and peek[0].str.isdecimal().all():
        return headed[0]  # After sorting or filtering, row numbers no longer count up.
    if filled[:1] == [0] and 0 in named:
        return 0
    if not candidates:
        raise FileError(
            path,
            f"has no column of gene names under the header {listing(header, 4)}. If a column of "
            "numbers holds the ids, head it 'gene' or pass it as id_column.",
        )
    return (named or candidates)[0]


def counts_rows(cells: pd.Series) -> bool:
    """Recognise the row numbers that R and pandas write by default."""
    numbers = list(map(str, range(len(cells) + 1)))
    return list(cells) in (numbers[:-1], numbers[1:])


def _parse(
    path: Path, cells: pd.DataFrame, ids: pd.Series, header: list[str], decimal: str | None
) -> pd.DataFrame:
    flat = pd.Series(cells.to_numpy().ravel(), dtype=object).fillna("")
    values = to_numbers(flat, decimal or decimal_mark(path, flat.unique()))
    for k in flat[np.isnan(values)].drop_duplicates().index:
        if flat[k].strip():
            i, j = divmod(k, cells.shape[1])
            raise FileError(
                path,
                f"{flat[k]!r} in row {i + 1} ({ids.fillna('')[i]!r}), column "
                f"{header[cells.columns[j]]!r}, is not a number. The table needs one header row, "
                "then a number for every gene and sample.",
            )
    return pd.DataFrame(values.reshape(cells.shape), columns=cells.columns)


def assemble(
    path: Path, values: np.ndarray, texts: pd.DataFrame, header: list[str], ids: int
) -> CountTable:
    """Name the numbers. ``texts`` holds the other columns, under their positions in ``header``."""
    columns = pd.Index(header, dtype=object).delete(texts.columns)
    if (empty := pd.isna(values).all(axis=0)).any():
        names = listing(columns[empty])
        warn(path.name, f"dropped the empty columns {names}.")
        values, columns = values[:, ~empty], columns[~empty]
    if not len(columns):
        raise FileError(path, f"has no column of numbers among {listing(header)}.")
    rows = cleaned(texts[ids].fillna(""))
    notes = texts.drop(columns=ids).fillna("").astype(str)
    notes = notes.loc[:, (notes != "").any()]
    notes.columns = [header[i] or f"column {i + 1}" for i in notes.columns]

    blank = pd.isna(values).all(axis=1)
    drop = blank | np.array([not name or bool(_TOTAL.fullmatch(name)) for name in rows], bool)
    if (lost := drop & ~(blank & (rows == ""))).any():
        warn(
            path.name,
            f"dropped {lost.sum():,} rows that are totals, unnamed or empty: "
            f"{listing(rows[lost])}.",
        )
    if drop.any():
        values, rows, notes = values[~drop], rows[~drop], notes[~drop]
    return CountTable(values, rows, columns, notes.loc[:, ~notes.columns.duplicated()], header[ids])
