"""A data set together with the truth about it."""

from dataclasses import dataclass
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from skde.data.network import Network
from skde.validation.limits import DENSE_VALUES, refuse_above

CONDITIONS = ("ctrl", "case")
MOST_GENES = 500_000
_ROW_COST = 50  # a row's name and labels weigh as much as this many values


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Counts in which it is known which genes differ.

    Attributes
    ----------
    adata : AnnData
        The counts and their labels. The condition's first category is the reference.
    truth : DataFrame
        A row for every cell type and gene: ``cell_type``, ``gene``, ``log2_fold_change`` and
        ``changed``.
    gene_network, cell_network : DataFrame or None
        Edge tables, if the effects follow a network.
    design : str or None
        The formula that the study calls for, if it is paired or has batches.

    Examples
    --------
    >>> from skde.simulation import make_cohort
    >>> make_cohort(n_genes=200, pseudobulk=True).truth.columns.tolist()
    ['cell_type', 'gene', 'log2_fold_change', 'changed']
    """

    adata: ad.AnnData
    truth: pd.DataFrame
    gene_network: Any = None
    cell_network: Any = None
    design: str | None = None

    def __repr__(self) -> str:
        return (
            f"Study({self.adata.n_obs:,} rows by {self.adata.n_vars:,} genes; "
            f"{self.truth['changed'].sum():,} of {len(self.truth):,} truly changed)"
        )


def check_size(n_rows: float, n_genes: int) -> None:
    """Refuse a simulation of more counts than memory would hold."""
    fix = "Ask for a smaller study."
    refuse_above(MOST_GENES, n_genes, "genes", fix)
    refuse_above(DENSE_VALUES, float(n_rows) * max(n_genes, _ROW_COST), "simulated values", fix)


def truth_table(
    effects: np.ndarray, cell_types: Any, genes: pd.Index, reference: Any = CONDITIONS[0]
) -> pd.DataFrame:
    """Lay out log2 fold changes, cell types by genes, as ``Study.truth``."""
    pairs = pd.MultiIndex.from_product([cell_types, genes], names=["cell_type", "gene"])
    change = effects.ravel() + 0.0  # no negative zeros
    truth = pairs.to_frame(index=False).assign(log2_fold_change=change, changed=change != 0)
    truth.attrs["reference"] = str(reference)  # so that evaluate can tell a reversed contrast
    return truth


def numbered(prefix: str, n: int) -> pd.Index:
    """Return ``n`` names that sort in their own order."""
    width = len(str(n))
    return pd.Index([f"{prefix}{i:0{width}}" for i in range(1, n + 1)])


def simulated(
    counts: Any, labels: Any, effects: np.ndarray, network: Any = None, **others: Any
) -> Study:
    """Number the rows and genes of simulated counts. ``network`` is the genes' adjacency matrix."""
    genes = numbered("gene", counts.shape[1])
    obs = pd.DataFrame(labels).set_axis(pd.RangeIndex(counts.shape[0]).astype(str))
    truth = truth_table(effects, obs["cell_type"].cat.categories, genes)
    if network is not None and network.nnz:
        others["gene_network"] = Network(network, 0).edges(genes).drop(columns="weight")
    return Study(ad.AnnData(counts, obs, pd.DataFrame(index=genes)), truth, **others)
