"""Pack tables for the page's script, which sorts and searches them."""

from typing import Any

import numpy as np
import pandas as pd

from skde.data.labels import N_CELLS
from skde.expression import Expression
from skde.matrix.values import COUNTS
from skde.plotting.selection import COMPARISON

GENE_ROWS = 30_000
OTHER_ROWS = 5_000
_LONGEST_TEXT = 160
_GENE_COLUMNS = [
    *("gene", "cell_type", "contrast", "log2_fold_change", "z", "pvalue", "padj", "significant"),
    *("posterior", "mean_reference", "mean_test"),
]


def pack(table: pd.DataFrame, most: int = OTHER_ROWS) -> dict[str, Any]:
    """Return the first ``most`` rows by column: numbers in short form, and each text once."""
    columns = []
    for name, column in table.head(most).items():
        packed: dict[str, Any] = {"name": str(name)}
        if column.dtype.kind in "iu":
            packed["values"] = column.tolist()
        elif column.dtype.kind == "f":
            # Text, since JSON has no NaN, and would spell 0.1 + 0.2 in full.
            packed["numbers"] = " ".join([f"{value:.4g}" for value in column.tolist()])
        else:
            if column.dtype.kind == "b":
                column = column.map({True: "yes", False: "no"})
            codes, texts = pd.factorize(column.astype(str), use_na_sentinel=False)
            packed |= {"codes": codes.tolist(), "texts": [_cut(str(text)) for text in texts]}
        columns.append(packed)
    return {"columns": columns, "rows": min(len(table), most), "total": len(table)}


def gene_table(tested: pd.DataFrame) -> dict[str, Any]:
    """Keep the calls first, and share the room between comparisons, so that none is crowded out."""
    strength, called = tested["z"].abs(), tested["significant"].to_numpy()
    groups = strength.groupby([tested[name] for name in COMPARISON], observed=True)
    kept = np.lexsort([groups.rank(ascending=False, method="first"), ~called])[:GENE_ROWS]
    kept = kept[np.lexsort([-strength.to_numpy()[kept], ~called[kept]])]
    rows = tested.iloc[kept][[name for name in _GENE_COLUMNS if name in tested]]
    rows = rows.astype({"gene": str, "cell_type": str}).dropna(axis=1, how="all")
    return pack(rows, GENE_ROWS) | {"total": len(tested)}


def sample_table(expression: Expression) -> pd.DataFrame:
    """List each sample's size, the smallest first."""
    table = pd.DataFrame(
        {
            "sample": expression.labels.samples.astype(str),
            "condition": expression.labels.conditions.astype(str),
            "cell_type": expression.labels.cell_types.astype(str),
            "cells": expression.labels.table[N_CELLS],
            "genes_detected": np.count_nonzero(expression.values, axis=1),
        }
    )
    if expression.scale in COUNTS:
        table["total_counts"] = expression.values.sum(axis=1).astype(np.int64)
    if (table["cells"] == 1).all():
        del table["cells"]
    return table.sort_values(table.columns[-1], kind="stable")


def enrichment_table(enrichment: pd.DataFrame) -> pd.DataFrame:
    """Keep the enriched gene sets, the strongest first."""
    columns = ["gene_set", "cell_type", "contrast", "direction", "n_overlap", "n_set", "z"]
    rows = enrichment[enrichment["significant"]].sort_values("pvalue", kind="stable")
    if enrichment["contrast"].nunique() == 1:
        columns.remove("contrast")
    return rows.filter([*columns, "fold_enrichment", "padj", "genes"]).astype({"cell_type": str})


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
