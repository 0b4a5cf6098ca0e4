"""Write a result table as text or as a workbook, and read the text back."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from skde.io.atomic import atomic_path
from skde.io.parsing.names import as_text, as_written
from skde.io.parsing.source import OPENERS, FileError, FilePath, reading
from skde.io.parsing.workbook import MAX_ROWS
from skde.results import as_table

BLOCK_ROWS = 20_000
_LABELS = {"contrast", "cell_type", "gene", "gene_set", "genes", "sample", "method", "scenario"}
_FLAGS = {"True": True, "False": False, "TRUE": True, "FALSE": False}
_NUMBERS = {"log2_fold_change", "z", "pvalue", "padj", "significant"}


def write_tsv(results: Any, path: FilePath) -> None:
    """Write every row as tab-separated UTF-8, replacing ``path`` only once it is complete.

    Numbers keep all their digits, and a missing value is an empty cell. Text that a spreadsheet
    would run, such as ``=1+1``, gets an apostrophe before it, which `read_results` takes off.

    Parameters
    ----------
    results : estimator or DataFrame
        A fitted method or pipeline, or any table. The index is not written.
    path : path-like
        The file. It is compressed if it ends in .gz, .bz2 or .xz.
    """
    table = as_table(results)
    opener = OPENERS.get(Path(path).suffix.lower(), open)
    with atomic_path(path) as temporary, opener(temporary, "wb") as handle:
        handle.write(b"\t".join(map(_quoted, table.columns)) + b"\n")
        for start in range(0, len(table), BLOCK_ROWS):
            columns = [_cells(column) for _, column in table.iloc[start:][:BLOCK_ROWS].items()]
            handle.write(b"\n".join(map(b"\t".join, zip(*columns, strict=True))) + b"\n")


def read_results(path: FilePath) -> pd.DataFrame:
    """Read a table that `write_tsv` or the command line wrote, with exact numbers and names.

    Parameters
    ----------
    path : path-like
        The file, compressed or not.

    Returns
    -------
    DataFrame
        Genes and labels are text, even ``NA`` and ``007``.
    """
    with reading(Path(path), "a result table"):
        # As text, since the floats that pandas 2 parses may be off in the last digit.
        cells = pd.read_table(path, dtype=object, keep_default_na=False, na_values=[""])
    table = pd.DataFrame({as_written(name): _parsed(column) for name, column in cells.items()})
    for name in table.select_dtypes(exclude=["number", "bool"]):
        if len(table) and (name in _NUMBERS or re.search("^Unnamed: |[,;]", name)):
            raise FileError(
                path,
                f"is not as skde wrote it, in the column {name!r}. It needs one header row, tabs "
                "between cells, and decimal points.",
            )
    return table


def _parsed(cells: pd.Series) -> pd.Series:
    if cells.name not in _LABELS:
        if cells.isin(_FLAGS).all():
            return cells.map(_FLAGS)
        for kind in (np.int64, float):
            with suppress(ValueError, OverflowError):
                return cells.astype(kind)
    return cells.map({text: as_written(text) for text in cells.dropna().unique()})


def _quoted(value: Any) -> bytes:
    text = as_text(value) if isinstance(value, str) else str(value)
    return (
        '"{}"'.format(text.replace('"', '""')) if re.search('[\t\r\n"]', text) else text
    ).encode()


def _cells(column: pd.Series) -> list[bytes]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        values = np.ascontiguousarray(column)
        # orjson prints the shortest exact digits ten times faster than Python and pandas do.
        text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
        cells = text[1:-1].replace(b"null", b"").split(b",")
        for i in np.flatnonzero(np.isinf(values)):
            cells[i] = _quoted(values[i])
        return cells
    codes, values = pd.factorize(column)
    return np.array([*map(_quoted, values.tolist()), b""], dtype=object)[codes].tolist()


def write_xlsx(results: Any, path: FilePath) -> None:
    """Write the significant rows as a workbook, replacing ``path`` only once it is complete.

    Gene names and labels are text cells, so they never turn into dates or formulas. Rows beyond
    Excel's limit continue on further sheets.

    Parameters
    ----------
    results : estimator or DataFrame
        A fitted method or pipeline, or its ``results_``.
    path : path-like
        The file.
    """
    import xlsxwriter

    table = as_table(results)
    if "significant" not in table:
        raise ValueError("The table has no 'significant' column. Give a fitted method's results_.")
    table = table[table["significant"].to_numpy(bool)]
    per_sheet = MAX_ROWS - 1
    options = {"constant_memory": True, "use_zip64": True}
    with atomic_path(path) as temporary, xlsxwriter.Workbook(temporary, options) as book:
        for number, start in enumerate(range(0, max(len(table), 1), per_sheet), 1):
            sheet = book.add_worksheet("significant" + (f" {number}" if start else ""))
            _fill(book, sheet, table.iloc[start : start + per_sheet])


def _fill(book: Any, sheet: Any, table: pd.DataFrame) -> None:
    bold = book.add_format({"bold": True})
    # The text format keeps SEPT2 a name even after someone edits its cell.
    text = book.add_format({"num_format": "@"})
    for j, name in enumerate(map(str, table.columns)):
        sheet.set_column(j, j, max(len(name) + 4, 14))
        sheet.write_string(0, j, name, bold)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(table), table.shape[1] - 1)
    labels = [not pd.api.types.is_numeric_dtype(table[name]) or name in _LABELS for name in table]
    cells = table.astype(object).where(table.notna(), None)
    for i, row in enumerate(cells.itertuples(index=False, name=None), 1):
        for j, value in enumerate(row):
            if value is None:
                continue
            if labels[j] or math.isinf(value):
                sheet.write_string(i, j, str(value), text)
            elif isinstance(value, bool):
                sheet.write_boolean(i, j, value)
            else:
                sheet.write_number(i, j, value)
