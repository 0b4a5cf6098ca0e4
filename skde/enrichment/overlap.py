"""Test whether the significant genes fall in known gene sets more often than by chance."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from skde.directions import directions as directions_of
from skde.enrichment.sets import membership
from skde.results import as_table
from skde.validation.choices import unknown
from skde.validation.parameters import PROBABILITY, check_arguments

_SIGNS = {"up": [1], "down": [-1], "any": [-1, 0, 1]}
_COLUMNS = {
    **dict.fromkeys(("contrast", "cell_type", "direction", "gene_set"), object),
    **dict.fromkeys(("n_overlap", "n_set", "n_significant", "n_background"), int),
    **dict.fromkeys(("fold_enrichment", "pvalue", "padj"), float),
    "significant": bool,
    "genes": object,
}


def over_representation(
    results: Any,
    gene_sets: Mapping[str, Iterable[str]],
    *,
    directions: str | Iterable[str] = ("up", "down"),
    min_size: int = 5,
    max_size: int | None = None,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """Run the hypergeometric test for each contrast, cell type, direction and gene set.

    The background is the genes tested in that contrast and cell type. The whole genome would make
    every set of genes that the cell type expresses look enriched.

    Parameters
    ----------
    results : estimator or DataFrame
        A fitted method or pipeline, or its ``results_``.
    gene_sets : mapping
        The genes of each set, as from `skde.io.read_gene_sets`. Letter case does not matter.
    directions : str or iterable of {"up", "down", "any"}, default=("up", "down")
        The lists of significant genes to test, by the sign of ``z``.
    min_size, max_size : int
        Skip the sets with fewer or more tested genes than this.
    alpha : float, default=0.05
        The FDR level, held by Benjamini-Hochberg over the sets of each list.

    Returns
    -------
    DataFrame
        For each ``contrast``, ``cell_type`` and ``direction`` that has significant genes, a row
        per ``gene_set``, strongest first: ``n_overlap``, ``n_set``, ``n_significant``,
        ``n_background``, ``fold_enrichment``, ``pvalue``, ``padj``, ``significant``, and the
        overlapping ``genes`` joined by ``;``.

    Examples
    --------
    >>> import pandas as pd
    >>> results = pd.DataFrame({
    ...     "contrast": "b vs a", "cell_type": "T", "gene": list("ABCDEFGHIJ"), "status": "ok",
    ...     "log2_fold_change": 1.0, "significant": [True] * 3 + [False] * 7,
    ... })
    >>> table = over_representation(results, {"first": ["a", "b", "c"]}, min_size=3)
    >>> table[["genes", "pvalue"]].round(4)
       genes  pvalue
    0  A;B;C  0.0083
    """
    directions = [directions] if isinstance(directions, str) else list(directions)
    for direction in directions:
        if direction not in _SIGNS:
            raise unknown("direction", direction, _SIGNS)
    check_arguments(locals(), alpha=PROBABILITY)
    table = as_table(results)
    tested = table[table["status"] == "ok"]
    if len(table) and table["significant"].all():
        raise ValueError(
            "Every row is significant, so there is no background. Pass the whole result table: "
            "the background is the genes that were tested."
        )
    codes, names = pd.factorize(tested["gene"])
    names = np.asarray(names, dtype=str)
    members = membership(gene_sets, names, min_size)

    set_names = np.array(list(gene_sets), dtype=object)
    signs = directions_of(tested)
    called = tested["significant"].to_numpy(bool)
    groups = tested.groupby(["contrast", "cell_type"], observed=True, sort=False).indices
    parts = []
    for (contrast, cell_type), rows in groups.items():
        background = np.unique(codes[rows])
        sizes = members[:, background].sum(axis=1)
        sets = np.flatnonzero((sizes >= max(min_size, 1)) & (sizes <= (max_size or np.inf)))
        for direction in directions:
            hits = np.unique(codes[rows[called[rows] & np.isin(signs[rows], _SIGNS[direction])]])
            if len(hits) and len(sets):
                part = _test(members[:, hits].tocsr()[sets], sizes[sets], names[hits], background)
                part = part.assign(contrast=contrast, cell_type=cell_type, direction=direction)
                part = part.assign(gene_set=set_names[sets], significant=part["padj"] <= alpha)
                parts.append(part.sort_values("pvalue", kind="stable")[list(_COLUMNS)])
    if not parts:
        return pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS)
    return pd.concat(parts, ignore_index=True)


def _test(
    overlaps: sparse.csr_array, sizes: np.ndarray, hits: np.ndarray, background: np.ndarray
) -> pd.DataFrame:
    n_overlap = np.diff(overlaps.indptr)
    # Thousands of sets share a few hundred pairs of counts, and each tail is a sum.
    pairs, pair = np.unique(n_overlap + sizes * (len(hits) + 1), return_inverse=True)
    n_set, n_shared = np.divmod(pairs, len(hits) + 1)
    pvalue = stats.hypergeom.sf(n_shared - 1, len(background), n_set, len(hits))[pair]
    genes, ends = hits[overlaps.indices].tolist(), overlaps.indptr.tolist()
    return pd.DataFrame(
        {
            "n_overlap": n_overlap,
            "n_set": sizes,
            "n_significant": len(hits),
            "n_background": len(background),
            "fold_enrichment": n_overlap / sizes * len(background) / len(hits),
            "pvalue": pvalue,
            "padj": stats.false_discovery_control(pvalue),
            "genes": [";".join(genes[start:stop]) for start, stop in pairwise(ends)],
        }
    )
