"""Join counts to their metadata, giving an AnnData whose rows are samples or cells."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from skde.io.counts.count_table import CountTable
from skde.io.counts.metadata import Metadata
from skde.io.parsing.names import LABELS, clean, cleaned, fold, unique_genes
from skde.io.parsing.source import FileError, warn
from skde.validation.choices import listing

_SAMPLE_ID = re.compile(r"(?:sample|library|folder)?(?:id|name)?|column1")
MOST_UNNAMED_SAMPLES = 1000
FEWEST_DETECTED_IN_SAMPLES = 0.25
# htseq-count and STAR append their tallies of unassigned reads as if they were genes.
_TALLY = re.compile(
    r"X?__\w+|N_(?:unmapped|multimapping|noFeature|ambiguous)"
    r"|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique"
)


def from_table(
    path: Path,
    table: CountTable,
    metadata: Metadata | None,
    genes_in: str | None,
    columns: Sequence[str],
) -> AnnData:
    """Orient a table by where the metadata's names are, and label it."""
    if not len(table.rows):
        raise FileError(path, "has no rows of counts.")
    match = None
    if metadata is not None:
        sides = {"rows": table.columns, "columns": table.rows}
        matches = {}
        for side in [genes_in] if genes_in else sides:
            matches[side] = metadata.match(sides[side])
            if matches[side].size > len(sides[side]) / 2:
                break
        # By share, since a few of 20,000 numeric gene ids will equal some numbers in the metadata.
        genes_in = max(matches, key=lambda side: matches[side].size / len(sides[side]))
        match = matches[genes_in]
    elif genes_in is None:
        genes_in = "columns" if "condition" in map(fold, table.annotations) else "rows"
    if table.headless and genes_in == "rows" and (match is None or (match.rows < 0).any()):
        raise FileError(
            path,
            f"the first row ({listing([table.id_name, *table.columns], 4)}) looks like counts. Add "
            "a row of sample names above it or, if these are the names, head the genes 'gene'.",
        )

    if genes_in == "rows":
        values, names, genes = table.values.T, table.columns, table.rows
        obs, var = pd.DataFrame(index=names), table.annotations
    else:
        values, names, genes = table.values, table.rows, table.columns
        obs, var = _own_labels(path, table, columns), pd.DataFrame(index=genes)
    if (tallies := np.array([bool(_TALLY.fullmatch(gene)) for gene in genes])).any():
        warn(path.name, f"dropped the tallies of unassigned reads: {listing(genes[tallies])}.")
        values, genes, var = values[:, ~tallies], genes[~tallies], var[~tallies]
    if len(table.annotations.columns):
        warn(path.name, f"read {listing(table.annotations)} as annotation, not as counts.")
    if metadata is not None and match is not None:
        obs = _merge(metadata.source, obs, _alias(metadata.labels(match, names), columns))
        if not (keep := match.rows >= 0).all():
            values, obs = values[keep], obs[keep]
        names = pd.Index(obs[match.column].astype(object))
    if names.has_duplicates:
        repeated = listing(names[names.duplicated()].unique())
        raise FileError(path, f"several samples or cells are named {repeated}.")
    _check_finite(path, values, names, genes)
    id_name = table.id_name if match is None else match.column
    if len(obs.columns) and _rows_are_samples(values, obs, id_name):
        obs = obs.assign(sample=pd.Categorical(names))
    return AnnData(
        sparse.csr_matrix(values) if sparse.issparse(values) else values,
        obs=obs.set_axis(names.rename(None)),
        var=var.set_axis(unique_genes(path.name, genes)),
    )


def add_metadata(adata: AnnData, metadata: Metadata, columns: Sequence[str]) -> None:
    """Label cells from a table of cells, or from a table of samples through a shared column."""
    names = adata.obs_names
    match = metadata.match(names)
    joined_on = []
    # A table of cells covers itself with cell names; a sample sheet's numbers may hit a few.
    if match.size < len(metadata.frame) or len(metadata.frame) < adata.n_obs:
        shared = {fold(name): name for name in adata.obs}
        for column in sorted(metadata.frame, key=lambda name: fold(name) != "sample"):
            key = fold(column)
            own = shared.get("sample" if key not in shared and _SAMPLE_ID.fullmatch(key) else key)
            if own and metadata.frame[column].is_unique:
                values = cleaned(adata.obs[own])
                found = metadata.match(values, [column])
                if found.size >= match.size and (found.rows >= 0).sum() > (match.rows >= 0).sum():
                    match, names, joined_on = found, values, [own]
                    break
    labels = _alias(metadata.labels(match, names), columns)
    labels = labels.drop(columns=joined_on, errors="ignore")
    adata.obs = _merge(metadata.source, adata.obs, labels)


def _own_labels(path: Path, table: CountTable, columns: Sequence[str]) -> pd.DataFrame:
    """Take labels from the text columns of a table that has one row for each sample."""
    cells = table.annotations.map(clean)
    obs = Metadata(path.name, cells).convert(cells)
    return _alias(obs.reindex(range(len(cells))).set_axis(table.rows), columns)


def _alias(labels: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Offer ``Cell Type`` as ``cell_type`` too, so that either name finds it."""
    written = {fold(name): name for name in labels}
    wanted = [name for name in [*LABELS, *columns] if name not in labels and fold(name) in written]
    return labels.assign(**{name: labels[written[fold(name)]] for name in wanted})


def _merge(source: str, obs: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    labels = labels.set_axis(obs.index)
    if "group" in labels and "condition" not in labels and "condition" not in obs:
        labels["condition"] = labels["group"]  # RankCompV3.jl's and edgeR's name for it.
    shared = [name for name in labels if name in obs]
    if changed := [name for name in shared if not cleaned(obs[name]).equals(cleaned(labels[name]))]:
        warn(source, f"replaced the counts' own {listing(changed)}.")
    return pd.concat([obs.drop(columns=shared), labels], axis=1)


def _rows_are_samples(values: np.ndarray, obs: pd.DataFrame, id_column: str) -> bool:
    """Tell whether each row is a replicate; cells taken for samples would give false genes."""
    if any(fold(name).startswith("sample") and not obs[name].is_unique for name in obs):
        return False
    if "sample" in obs or "sample" in fold(id_column):
        return "sample" not in obs
    return not (
        "cell_type" in obs
        or re.match("cell|barcode", fold(id_column))
        or len(obs) > MOST_UNNAMED_SAMPLES
        or all(re.search("[ACGT]{12}", name) for name in obs.index)
        or sparse.issparse(values)
        or np.count_nonzero(values) < values.size * FEWEST_DETECTED_IN_SAMPLES
    )


def _check_finite(path: Path, values: np.ndarray, names: pd.Index, genes: pd.Index) -> None:
    if sparse.issparse(values) or values.dtype.kind != "f":
        return
    if not (finite := np.isfinite(values)).all():
        i, j = np.unravel_index(finite.argmin(), finite.shape)
        raise FileError(
            path,
            f"{finite.size - finite.sum():,} of the values are empty or not finite, first for gene "
            f"{genes[j]!r} in {names[i]!r}. Fill them in, or remove their rows.",
        )
