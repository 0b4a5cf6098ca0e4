"""Name the genes of an AnnData: by its index or by a column of ``var``, in ``X`` or in ``raw``."""

from typing import Any

import pandas as pd

from skde.validation.choices import listing, unknown

# What tools write for a gene without a symbol. Alone, it is a name: the fly has "nan".
_PLACEHOLDERS = ("NA", "N/A", "NaN", "nan", "None", "<NA>", "-", "--", ".")


def in_raw(adata: Any, layer: str | None) -> bool:
    """Tell whether ``layer`` means ``adata.raw``, which has genes of its own."""
    return layer == "raw" and adata.raw is not None and "raw" not in adata.layers


def gene_names(adata: Any, layer: str | None = None, gene_key: str | None = None) -> pd.Index:
    """Return the names of the columns of ``layer``.

    Repeats in ``raw`` or in the column ``gene_key`` get suffixes, since
    ``var_names_make_unique`` reaches neither.
    """
    raw = in_raw(adata, layer)
    var = adata.raw.var if raw else adata.var
    # SeuratDisk writes the names in a way that anndata reads as a column.
    ids = pd.Index(var["_index"].to_numpy(object)) if "_index" in var else var.index
    if gene_key is None:
        return with_suffixes(ids) if raw else ids
    if gene_key not in var and adata.var_names.is_unique and ids.isin(adata.var_names).all():
        var = adata.var.loc[ids]
    if gene_key not in var:
        raise unknown(f"gene_key column of {'raw.' * raw}var", gene_key, var.columns)
    return with_suffixes(symbols(var[gene_key], ids)).rename(gene_key)


def select_genes(adata: Any, genes: Any, layer: str | None, gene_key: str | None) -> Any:
    """Return ``adata`` with only ``genes``; from ``raw``, if that has genes that ``X`` lacks."""
    raw = in_raw(adata, layer) and not gene_names(adata, layer).isin(adata.var_names).all()
    names = gene_names(adata, layer, gene_key)
    if ((at := names.get_indexer(genes)) < 0).any():
        raise ValueError(f"X lacks genes that were selected in fit: {listing(genes[at < 0])}.")
    ids = gene_names(adata, layer)[at]
    if raw:
        kept = adata.raw[:, at].to_adata()
        kept.var_names = ids
        return kept
    kept = adata[:, ids if in_raw(adata, layer) else at]
    return kept if adata.isbacked else kept.copy()


def symbols(column: pd.Series, ids: pd.Index) -> pd.Index:
    """Return a column as gene names; a gene that has none there keeps its id."""
    # With gaps among them, Entrez ids are held as floats.
    names = column.convert_dtypes().astype("string").str.strip().fillna("")
    absent = (names == "") | (names.isin(_PLACEHOLDERS) & names.duplicated(keep=False))
    if absent.all() or names[~absent].nunique() < (~absent).sum() / 2:
        raise ValueError(
            f"The column {column.name!r} does not name the genes: it holds only "
            f"{listing(names[~absent].unique(), 4)}."
        )
    return pd.Index(names.to_numpy(object)).where(~absent.to_numpy(bool), ids.astype(str))


def with_suffixes(names: pd.Index) -> pd.Index:
    """Give the later copies of a name the suffixes -1, -2 and so on, as anndata does."""
    if names.is_unique:
        return names
    from anndata.utils import make_index_unique

    return make_index_unique(names.astype(object))
