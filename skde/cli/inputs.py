"""Open the user's study, and show its samples before any counts are read."""

from typing import Any

import click
from anndata import AnnData

from skde.cli.messages import show_table, step
from skde.cli.settings import literal
from skde.cli.spelling import find_column, label_keys, respell, standardize
from skde.data.labels import Labels, keys_of, resolve_labels
from skde.io import read_counts
from skde.report.summaries import replicates
from skde.validation.choices import listing

_FILE_HINTS = ("metadata", "genes_in", "id_column", "sheet", "decimal")


def open_study(given: dict[str, Any], backed: bool) -> tuple[AnnData, dict[str, Any]]:
    """Return the data, and the parameters that tell a method how to read its labels."""
    step(f"Reading {given['input']}")
    hints = {name: given[name] for name in _FILE_HINTS}
    adata = read_counts(given["input"], backed=backed, **hints)
    if adata.obs.columns.empty:
        raise click.ClickException(
            f"{given['input']} has counts but no labels. Give --metadata, a table with a row for "
            f"each of {listing(adata.obs_names, 3)}, and a column for the condition."
        )
    standardize(adata.obs)
    shared: dict[str, Any] = label_keys(given, adata.obs.columns)
    design = given["design"] and respell(given["design"], adata.obs.columns)
    if key := given["gene_key"]:
        shared["gene_key"] = find_column(key, adata.var.columns) or key
    if given["n_factors"] is not None:
        shared["n_factors"] = literal(given["n_factors"].lower())
    return adata, shared | {"design": design, "missing": given["missing"]}


def show_samples(adata: AnnData, method: Any, by_cell: bool) -> Labels:
    """Print the samples of each cell type and condition, and return the labels."""
    try:
        labels = resolve_labels(adata, **keys_of(method), need_condition=method.contrast is None)
    except ValueError as error:
        if method.condition_key in adata.obs:
            raise
        raise ValueError(f"{error} Name the column with --condition.") from None
    kept, total = replicates(labels, 0 if by_cell else method.min_cells), replicates(labels)
    table = kept.astype(str).where(kept == total, kept.astype(str) + " of " + total.astype(str))
    heading = "Samples" if labels.sample else "Rows"
    if not kept.equals(total):
        heading += f" with at least {method.min_cells} cells"
    show_table(f"{heading} ({adata.n_obs:,} rows by {adata.n_vars:,} genes)", table)
    click.echo()
    return labels
