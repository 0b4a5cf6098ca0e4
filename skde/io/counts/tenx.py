"""Read Cell Ranger's outputs: a Matrix Market folder, or its .h5 file."""

from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from skde.io.parsing.names import cleaned
from skde.io.parsing.source import (
    FileError,
    check_shape,
    lines,
    open_text,
    reading,
    require,
    suffix,
    warn,
)
from skde.validation.choices import listing

MAX_ENTRIES = 20_000_000_000


def read_matrix_market(path: Path) -> AnnData:
    """Read a folder, or one .mtx file with the lists of names that share its prefix."""
    if path.is_dir():
        found = sorted(file for file in path.iterdir() if suffix(file) == ".mtx")
        if len(found) != 1:
            names = listing(file.name for file in found)
            raise FileError(path, f"needs one .mtx file, but has {names}. Give the file to read.")
        [path] = found
    features = _names(_beside(path, ["features", "genes"]))
    barcodes = _names(_beside(path, ["barcodes", "cells"]))
    with reading(path, "a Matrix Market file"):
        matrix = _matrix(path, len(barcodes), len(features))
    var = pd.DataFrame(index=cleaned(features[min(1, features.shape[1] - 1)]))
    for i, name in [(0, "gene_ids"), (2, "feature_types")]:
        if features.shape[1] > max(i, 1):
            var[name] = cleaned(features[i])
    return _genes_only(path, AnnData(matrix, pd.DataFrame(index=cleaned(barcodes[0])), var))


def read_h5(path: Path) -> AnnData:
    """Read Cell Ranger's HDF5 file through scanpy."""
    with h5py.File(path, "r") as root:
        matrices = [item for item in root.values() if isinstance(item, h5py.Group)]
        shapes = [item["shape"][:2] for item in matrices if "shape" in item and "barcodes" in item]
    if not shapes:
        raise FileError(path, "is not Cell Ranger's output. An AnnData file must end in .h5ad.")
    check_shape(path, *shapes[0][::-1])
    scanpy = require("scanpy", "scanpy", "Reading Cell Ranger's .h5")
    read = getattr(scanpy, "io", scanpy).read_10x_h5  # It moved in scanpy 1.13.
    return _genes_only(path, read(path, gex_only=False))


def _beside(matrix: Path, kinds: list[str]) -> Path:
    """Find a list of names; GEO puts a sample's accession before each file name."""
    prefix = matrix.name.lower().rpartition(".mtx")[0].removesuffix("matrix")
    files = sorted(matrix.parent.iterdir())
    for start in [before + kind for before in (prefix, prefix + "_", "") for kind in kinds]:
        for file in files:
            if file.name.lower().startswith(start + ".") and suffix(file) in {".tsv", ".txt"}:
                return file
    raise FileError(matrix, f"has no {' or '.join(f'{kind}.tsv' for kind in kinds)} beside it.")


def _names(path: Path) -> pd.DataFrame:
    with reading(path, "a list of names"), open_text(path) as handle:
        return pd.read_csv(handle, sep="\t", header=None, dtype=object, na_filter=False)


def _matrix(path: Path, n_cells: int, n_genes: int) -> sparse.csr_matrix:
    with open_text(path) as handle:
        banner = handle.readline(200).lower().split()
        if banner[:3] != ["%%matrixmarket", "matrix", "coordinate"] or banner[4:] != ["general"]:
            raise FileError(path, "is not a general Matrix Market file in coordinate format.")
        sizes = (line for line in islice(lines(path, handle), 1000) if line.strip()[:1].isdigit())
        *shape, n_entries = map(int, next(sizes, "0 0 0").split())
        if shape not in ([n_genes, n_cells], [n_cells, n_genes]):
            raise FileError(
                path,
                f"declares a matrix of {shape}, but the files beside it list {n_genes:,} genes and "
                f"{n_cells:,} cells. Those lists have one name on each line, and no header.",
            )
        if n_entries > min(n_cells * n_genes, MAX_ENTRIES):
            raise FileError(path, f"declares {n_entries:,} entries, more than it can hold.")
        value = np.int64 if banner[3] == "integer" else np.float64
        # Not scipy.io.mmread: it reads the integers 1e+05 and 1,000 as 1, and a stray space at the
        # end of a file crashes it.
        entries = np.loadtxt(handle, [("i", np.int32), ("j", np.int32), ("x", value)], ndmin=1)
    if len(entries) != n_entries:
        raise FileError(path, f"has {len(entries):,} of its {n_entries:,} entries.")
    cells, genes = ("j", "i") if shape == [n_genes, n_cells] else ("i", "j")
    where = entries[cells] - 1, entries[genes] - 1
    return sparse.csr_matrix((entries["x"], where), shape=(n_cells, n_genes))


def _genes_only(path: Path, adata: AnnData) -> AnnData:
    """Antibody and guide counts would distort the library sizes."""
    if "feature_types" not in adata.var:
        return adata
    kinds = adata.var["feature_types"]
    keep = (kinds == "Gene Expression").to_numpy()
    if keep.all() or not keep.any():
        return adata
    warn(
        path.name,
        f"dropped {(~keep).sum():,} features that are not gene expression: "
        f"{listing(kinds[~keep].unique())}.",
    )
    return adata[:, keep].copy()
