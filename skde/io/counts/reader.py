"""Read counts from any supported format into an AnnData."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd
from anndata import AnnData

from skde.io.counts import r, stores, tenx
from skde.io.counts.annotate import add_metadata, from_table
from skde.io.counts.count_table import read_count_table
from skde.io.counts.folders import read_folder
from skde.io.counts.metadata import read_metadata
from skde.io.parsing.names import fold, unique_genes
from skde.io.parsing.numbers import check_decimal
from skde.io.parsing.source import FileError, FilePath, reading, suffix
from skde.io.parsing.workbook import WORKBOOKS
from skde.matrix.gene_names import gene_names
from skde.validation.choices import position, unknown

_CONVERSIONS = {
    **dict.fromkeys((".h5seurat", ".qs", ".qs2", ".robj"), r.EXPORT_ADVICE),
    ".h5mu": "holds several kinds of data. Save its RNA as .h5ad, after pip install mudata:\n"
    '    data = mudata.read_h5mu(path); data.push_obs(); data["rna"].write_h5ad("rna.h5ad")',
    ".loom": "is a Loom file. Save it as .h5ad, after pip install scanpy loompy:\n"
    '    scanpy.read_loom(path).write_h5ad("counts.h5ad")',
    **dict.fromkeys((".tar", ".tgz", ".zip"), "is an archive. Unpack it, and give the folder."),
}


def read_counts(
    path: FilePath,
    *,
    metadata: FilePath | pd.DataFrame | None = None,
    backed: bool = False,
    columns: Sequence[str] = (),
    genes_in: str | None = None,
    id_column: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> AnnData:
    """Read counts, and their labels, with a row for each cell or sample.

    Whatever is dropped, renamed or suspicious is reported with a ``UserWarning``.

    Parameters
    ----------
    path : path-like
        An .h5ad file, a Zarr folder, a Matrix Market folder or file, Cell Ranger's .h5, a folder
        with one of the last two for each sample, a table in delimited text (compressed or not) or
        .xlsx, or a matrix or data frame in .rds or .RData.
    metadata : path-like or DataFrame, optional
        A table of labels, matched to the counts by name. It has a row for each sample or cell,
        or for each value of a column that it shares with ``obs``.
    backed : bool, default=False
        Leave ``X``, every layer and ``raw.X`` of an .h5ad or Zarr file on disk, and skip ``obsm``,
        ``obsp`` and most of ``uns``. Other formats are always read into memory.
    columns : sequence of str, optional
        Metadata columns to find whatever their letter case, spaces and punctuation, and to offer
        under these names too. ``condition``, ``sample``, ``cell_type``, ``donor``, ``group`` and
        ``batch`` always are.
    genes_in : {"rows", "columns"}, optional
        A table's orientation. By default the metadata's names settle it; without metadata, genes
        are in rows unless the table has a ``condition`` column.
    id_column : str, optional
        The column that names a table's rows, or else the genes, such as the symbols beside ids.
    sheet : str, optional
        The workbook's sheet; by default, the first that holds a table.
    decimal : {".", ","}, optional
        The decimal mark, for files in which ``1,234`` could be read either way.

    Returns
    -------
    AnnData
        With the labels in ``obs``, and a table's annotation columns in ``var``.

    Raises
    ------
    ValueError
        If a file is damaged or ambiguous, or the metadata matches nothing.
    """
    path = Path(path)
    check_decimal(decimal)
    if genes_in not in (None, "rows", "columns"):
        raise unknown("genes_in", genes_in, ["rows", "columns"])
    labels = None if metadata is None else read_metadata(metadata, decimal)
    kind = suffix(path)
    if kind in _CONVERSIONS:
        raise FileError(path, _CONVERSIONS[kind])
    if sheet is not None and kind not in WORKBOOKS:
        raise FileError(path, f"is no workbook, so it has no sheet={sheet!r}.")
    with reading(path, "counts"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Variable names are not unique")  # unique_genes says so
        read_cells = partial(tenx.read_cells, genes_in=genes_in)
        if kind == ".h5ad":
            adata = stores.read_h5ad(path, backed)
        elif kind == ".zarr" or any((path / name).exists() for name in ["zarr.json", ".zgroup"]):
            adata = stores.read_zarr(path, backed)
        elif path.is_dir():
            adata = read_folder(path, read_cells)
        elif kind in {".mtx", ".h5", ".hdf5"}:
            adata = read_cells(path)
        elif kind in r.SUFFIXES:
            return from_table(path, r.read_r_counts(path, id_column), labels, genes_in, columns)
        else:
            table = read_count_table(path, sheet, id_column, decimal, labels and labels.frame)
            return from_table(path, table, labels, genes_in, columns)
    _name_genes(path, adata, id_column)
    if labels is not None:
        add_metadata(adata, labels, columns)
    return adata


def _name_genes(path: Path, adata: AnnData, id_column: str | None) -> None:
    if id_column is not None:
        id_column = adata.var.columns[position("id_column", fold(id_column), map(fold, adata.var))]
    if adata.raw is not None:  # first, as it may take its names from var
        has_it = id_column in adata.raw.var or adata.raw.var_names.equals(adata.var_names)
        adata.raw.var.index = gene_names(adata, "raw", id_column if has_it else None).rename(None)
        if "_index" in adata.raw.var:
            del adata.raw.var["_index"]
    genes = unique_genes(path.name, gene_names(adata, None, id_column))
    if not genes.equals(adata.var_names):
        adata.var_names = genes
