"""Hand results and pseudobulks to other tools, in the shapes that they expect."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from skde.data.labels import is_pseudobulk
from skde.directions import contrast_sides
from skde.introspection import label_reader
from skde.matrix.gene_names import gene_names
from skde.results import as_table
from skde.validation.choices import listing, position, unknown

_SCANPY_FIELDS = {
    "scores": "z",
    "logfoldchanges": "log2_fold_change",
    "pvals": "pvalue",
    "pvals_adj": "padj",
}


def to_scanpy(
    results: Any,
    adata: AnnData,
    *,
    contrast: str | None = None,
    cell_type: Any = None,
    groupby: str | None = None,
    key: str = "rank_genes_groups",
) -> None:
    """Store results in ``adata.uns``, as ``scanpy.tl.rank_genes_groups`` would.

    scanpy knows one grouping. With several cell types, they are the groups, for one contrast.
    With one cell type, the groups are the conditions that were tested.

    Parameters
    ----------
    results : estimator or DataFrame
        A fitted method or pipeline, or its ``results_``.
    adata : AnnData
        The data to plot; changed in place.
    contrast, cell_type : optional
        Keep only this one. One of them is needed if there are several of both.
    groupby : str, optional
        The column of ``adata.obs`` that holds the groups. By default it is found by its values.
    key : str, default="rank_genes_groups"
        The entry of ``adata.uns``.
    """
    table = _select(as_table(results), contrast=contrast, cell_type=cell_type)
    contrasts, sides = table["contrast"].astype(str), contrast_sides(results)
    sides, reader = sides.loc[contrasts.unique()], label_reader(results)
    if table["cell_type"].nunique() == 1 and sides["reference"].all() and sides["test"].is_unique:
        usual, groups = sides["column"].iloc[0] or "condition", contrasts.map(sides["test"])
    elif contrasts.nunique() == 1:
        usual, groups = (
            getattr(reader, "cell_type_key", "cell_type"),
            table["cell_type"].astype(str),
        )
    else:
        raise ValueError(
            f"scanpy holds one grouping: choose a contrast ({listing(contrasts.unique())}) or a "
            f"cell_type ({listing(table['cell_type'].unique())})."
        )
    genes = pd.Index(table["gene"].astype(str).unique(), dtype=object)
    ids, use_raw = _find_genes(genes, adata, reader)
    groupby = _group_column(adata.obs, groups.unique(), groupby, usual)
    # Record arrays need equal lengths, so untested genes stay, without statistics. They go in the
    # middle, since scanpy takes the end of the list for the most strongly lowered.
    ranked = {
        group: rows.set_index(rows["gene"].astype(str))
        .reindex(genes)
        .sort_values("z", ascending=False, kind="stable", key=lambda z: z.fillna(0))
        for group, rows in table.groupby(groups.to_numpy(), sort=False)
    }
    entry: dict[str, Any] = {
        field: _records({group: rows[column].to_numpy(float) for group, rows in ranked.items()})
        for field, column in _SCANPY_FIELDS.items()
    }
    entry["names"] = _records({g: ids[rows.index].to_numpy(object) for g, rows in ranked.items()})
    entry["params"] = {
        "groupby": groupby,
        "reference": sides["reference"].iloc[0],
        "method": "skde",
        "use_raw": use_raw,
    }
    adata.uns[key] = entry


def z_matrix(
    results: Any, *, contrast: str | None = None, cell_type: Any = None, fill: float | None = None
) -> pd.DataFrame:
    """Arrange ``z`` with a column per gene, for decoupler; one row is a ranking for GSEApy.

    Parameters
    ----------
    results : estimator or DataFrame
        A fitted method or pipeline, or its ``results_``.
    contrast, cell_type : optional
        Keep only this one.
    fill : float, optional
        The value for a gene that was tested in some rows only. By default such genes are left
        out, with a warning, since made-up zeros would shift enrichment scores.

    Returns
    -------
    DataFrame
        Rows are named by cell type, or ``"cell type: contrast"`` if there are several contrasts.
    """
    table = _select(as_table(results), contrast=contrast, cell_type=cell_type)
    table = table[table["z"].notna()]
    names = table["cell_type"].astype(str)
    if table["contrast"].nunique() > 1:
        names = names + ": " + table["contrast"].astype(str)
    i, rows = pd.factorize(names.to_numpy(object))
    j, genes = pd.factorize(table["gene"].astype(str).to_numpy(object))
    values = np.full((len(rows), len(genes)), np.nan)
    values[i, j] = table["z"]
    matrix = pd.DataFrame(values, pd.Index(rows, dtype=object), pd.Index(genes, dtype=object))
    if fill is not None:
        return matrix.fillna(fill)
    complete = matrix.dropna(axis=1)
    if lost := len(genes) - complete.shape[1]:
        warnings.warn(
            f"Left out {lost:,} of {len(genes):,} genes that were not tested in every row. Choose "
            "one cell_type to keep all of its genes, or pass fill.",
            stacklevel=2,
        )
    return complete


def pseudobulk_to_anndata(pseudobulks: pd.DataFrame) -> AnnData:
    """Turn the output of `skde.PseudoBulk` into an AnnData, as PyDESeq2 takes it.

    Parameters
    ----------
    pseudobulks : DataFrame
        From ``PseudoBulk().fit_transform``.

    Returns
    -------
    AnnData
        The labels are in ``obs``. ``X`` is dense, and integer if the values are whole.
    """
    if not is_pseudobulk(pseudobulks):
        raise ValueError("Expected the DataFrame that PseudoBulk().fit_transform(adata) returns.")
    obs = pseudobulks.index.to_frame(index=False)
    for name in obs:
        if not pd.api.types.is_numeric_dtype(obs[name]):
            obs[name] = obs[name].astype("category").cat.remove_unused_categories()
    obs.index = pd.Index(map(str, range(len(obs))), dtype=object)
    values = pseudobulks.to_numpy()
    values = values.astype(np.int64 if (values == values.round()).all() else float, order="C")
    genes = pd.Index(map(str, pseudobulks.columns), dtype=object)
    return AnnData(values, obs, pd.DataFrame(index=genes))


def _select(table: pd.DataFrame, **choices: Any) -> pd.DataFrame:
    for column, choice in choices.items():
        if choice is not None:
            options = table[column].unique()
            table = table[table[column] == options[position(column, choice, options)]]
    if table["z"].isna().all():
        raise ValueError("These results hold no tested gene.")
    return table


def _find_genes(genes: pd.Index, adata: AnnData, reader: Any) -> tuple[pd.Series, bool]:
    """Return the name by which scanpy knows each gene, and whether it must look in ``raw``."""
    for layer in (getattr(reader, "layer", None), "raw"):
        names = gene_names(adata, layer, getattr(reader, "gene_key", None))
        if genes.isin(names).all():
            ids = pd.Series(gene_names(adata, layer), names)[genes]
            return ids, not ids.isin(adata.var_names).all()
    absent = genes.difference(names)
    raise ValueError(f"{len(absent):,} genes of the results are not in adata: {listing(absent)}.")


def _group_column(obs: pd.DataFrame, groups: Any, groupby: str | None, usual: str) -> str:
    if groupby is not None and groupby not in obs:
        raise unknown("groupby column", groupby, obs.columns)
    columns = list(obs) if groupby is None else [groupby]
    found = [name for name in columns if set(groups) <= set(map(str, obs[name].unique()))]
    if usual in found:
        return usual
    if len(found) != 1:
        raise ValueError(
            f"Pass as groupby the column of adata.obs that holds {listing(groups)}. Columns that "
            f"hold them all: {listing(found)}."
        )
    return found[0]


def _records(columns: dict[str, np.ndarray]) -> np.recarray:
    return np.rec.fromarrays(list(columns.values()), [(k, v.dtype) for k, v in columns.items()])
