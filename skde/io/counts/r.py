"""Read a matrix or a data frame that R saved as .rds or .RData."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from skde.io.counts.count_table import CountTable, assemble, choose_ids, is_annotation
from skde.io.parsing.names import clean, cleaned
from skde.io.parsing.source import OPENERS, FileError, require
from skde.validation.choices import listing

SUFFIXES = {".rds", ".rdata", ".rda"}
EXPORT_ADVICE = (
    "holds a Seurat or SingleCellExperiment object, which only R can read. Export it there with\n"
    '    counts <- SeuratObject::GetAssayData(object[["RNA"]], "counts")\n'
    '    saveRDS(counts, "counts.rds")\n'
    '    write.csv(object[[]], "metadata.csv")\n'
    "and give counts.rds with metadata.csv as its metadata. Run JoinLayers first if the layers are "
    "split. For a SingleCellExperiment, save counts(object) and colData(object)."
)
_COMPRESSION = {b"\x1f\x8b": ".gz", b"BZ": ".bz2", b"\xfd7": ".xz"}


def read_r_counts(path: Path, id_column: str | None) -> CountTable:
    """Read a matrix, dense or sparse, or a data frame of counts."""
    value = _load(path)
    if isinstance(value, CountTable):
        return value
    header = [clean(name) for name in value.columns]
    frame = value.set_axis(range(len(header)), axis=1)
    if not isinstance(frame.index, pd.RangeIndex):
        header.insert(0, "")
        frame = value.set_axis(range(1, len(header)), axis=1).rename_axis(0).reset_index()
    text = [i for i in frame if frame[i].dtype.kind not in "iuf" or is_annotation(header[i])]
    frame = frame.astype({i: object if i in text else float for i in frame})
    ids = choose_ids(path, header, frame[:200].astype(str), text, id_column)
    if frame[ids].map(type).isin([int, float]).all():
        frame[ids] = [f"{number:.15g}" for number in frame[ids]]
    texts = sorted({ids, *text})
    return assemble(path, frame.drop(columns=texts).to_numpy(), frame[texts], header, ids)


def read_r_frame(path: Path) -> pd.DataFrame:
    """Read a data frame of labels."""
    value = _load(path)
    if not isinstance(value, pd.DataFrame):
        raise FileError(path, "holds a matrix of numbers, not a data frame of labels.")
    return value


def _load(path: Path) -> pd.DataFrame | CountTable:
    _refuse_seurat(path)
    rdata = require("rdata", "Reading R's files")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # rdata warns of each class that it reads as its parent.
        parsed = rdata.parser.parse_file(path)
        constructors = {
            **rdata.conversion.DEFAULT_CLASS_MAP,
            **dict.fromkeys(("dgCMatrix", "dgRMatrix", "dgTMatrix", "dgeMatrix"), _matrix),
            **dict.fromkeys(("DFrame", "DataFrame"), _data_frame),
        }
        value = rdata.conversion.convert(parsed, constructors, default_encoding="utf-8")
    objects = value if isinstance(value, dict) else {path.stem: value}
    if any(hasattr(item, "assays") for item in objects.values()):
        raise FileError(path, EXPORT_ADVICE)
    tables = {
        name: item
        for name, item in objects.items()
        if isinstance(item, CountTable) or getattr(item, "ndim", 0) == 2
    }
    if len(tables) != 1:
        raise FileError(
            path,
            f"must hold one matrix or data frame, but holds {listing(tables)}. Save the one you "
            "want with saveRDS.",
        )
    [table] = tables.values()
    if isinstance(table, CountTable):
        return table
    if isinstance(table, pd.DataFrame):  # Row names that are other numbers may be Entrez ids.
        numbered = table.index.equals(pd.RangeIndex(1, len(table) + 1))
        return table.reset_index(drop=True) if numbered else table
    if len(getattr(table, "coords", ())) != 2:
        raise FileError(path, "holds a matrix without row names or column names.")
    values = np.asarray(table.values, dtype=float)
    return _named(values, [table[dimension].values for dimension in table.dims])


def _refuse_seurat(path: Path) -> None:
    """Go by the first slot's name, rather than parse gigabytes only to refuse them."""
    with path.open("rb") as handle:
        opener = OPENERS.get(_COMPRESSION.get(handle.read(2), ""), open)
    with opener(path, "rb") as handle:
        start = handle.read(200)
    if b"\x06assays" in start or b"int_elementMetadata" in start:
        raise FileError(path, EXPORT_ADVICE)


def _data_frame(_: Any, slots: dict[str, Any]) -> pd.DataFrame:
    """Convert Bioconductor's DataFrame, without the columns that are tables themselves."""
    columns = {str(k): v for k, v in slots["listData"].items() if getattr(v, "ndim", 0) == 1}
    names = slots["rownames"]
    return pd.DataFrame(columns, names if isinstance(names, np.ndarray) else None)


def _matrix(_: Any, slots: dict[str, Any]) -> CountTable:
    """Convert the Matrix package's classes, which differ in the indices that they store."""
    x, shape = slots["x"], tuple(slots["Dim"])
    if "p" in slots:
        kind, index = (sparse.csc_matrix, "i") if "i" in slots else (sparse.csr_matrix, "j")
        values = kind((x, slots[index], slots["p"]), shape)
        values.check_format()
    elif "i" in slots:
        values = sparse.csc_matrix((x, (slots["i"], slots["j"])), shape)
    else:
        values = np.reshape(x, shape, order="F")
    if any(names is None for names in slots["Dimnames"]):
        raise ValueError("the matrix has no row names or no column names")
    return _named(values, slots["Dimnames"])


def _named(values: Any, names: Any) -> CountTable:
    rows, columns = map(cleaned, names.values() if isinstance(names, dict) else names)
    return CountTable(values, rows, columns, pd.DataFrame(index=rows))
