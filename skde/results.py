"""What a method's hook returns, and the result table made from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skde.data.contrasts import Coefficients, Levels
from skde.data.profiles import STATUSES
from skde.parallel import thread_map
from skde.stats.tails import p_from_z


@dataclass
class Statistics:
    """One contrast in one cell type: arrays with an entry for each gene that was to be tested.

    Attributes
    ----------
    log2_fold_change, z : ndarray
        Positive is higher than the reference. For log input, the change is in the input's units.
    pvalue : ndarray, optional
        By default, the two tails beyond ``z``.
    columns : dict of ndarray
        The method's own columns.
    untested : dict of ndarray
        For each reason that becomes a ``status``, a mask of the genes that it applies to.
    state : object
        Anything that the method wants back in its second hook.
    """

    log2_fold_change: np.ndarray
    z: np.ndarray
    pvalue: np.ndarray | None = None
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    untested: dict[str, np.ndarray] = field(default_factory=dict)
    state: Any = None


@dataclass
class Block:
    """The rows of the result table for one contrast and cell type, while it is being made.

    ``columns`` covers ``genes``, the positions of the genes that were tested. ``status`` covers
    all genes, as an index into ``statuses``.
    """

    contrast: str
    cell_type: Any
    genes: np.ndarray
    columns: dict[str, np.ndarray]
    status: np.ndarray
    statuses: tuple[str, ...] = STATUSES
    sizes: tuple[float, float] = (np.nan, np.nan)
    state: Any = None


def make_block(contrast: str, cell_type: Any, status: np.ndarray, found: Statistics) -> Block:
    """Set aside the genes that the method could not test, so that the rest are all finite."""
    genes = np.flatnonzero(status == 0)
    columns = {
        "log2_fold_change": found.log2_fold_change,
        "z": found.z,
        "pvalue": p_from_z(found.z) if found.pvalue is None else found.pvalue,
        **found.columns,
    }
    finite = np.isfinite(found.z) & np.isfinite(found.log2_fold_change)
    reasons = {**found.untested, "not estimable": ~finite}
    tested = np.ones(len(genes), bool)
    status = status.copy()
    for code, mask in enumerate(reasons.values(), start=len(STATUSES)):
        status[genes[mask & tested]] = code
        tested &= ~mask
    if not tested.all():
        genes, columns = genes[tested], {name: own[tested] for name, own in columns.items()}
    return Block(
        contrast, cell_type, genes, columns, status, (*STATUSES, *reasons), state=found.state
    )


def set_padj(blocks: list[Block], adjusted: np.ndarray) -> None:
    """Give each block its part of ``adjusted``, which covers their tested genes end to end."""
    ends = np.cumsum([len(block.genes) for block in blocks])
    for block, part in zip(blocks, np.split(adjusted, ends[:-1]), strict=True):
        block.columns["padj"] = part


def result_table(blocks: list[Block], genes: pd.Index, alpha: float) -> pd.DataFrame:
    """Lay the blocks end to end, with NaN for the genes that were not tested."""
    n_genes = len(genes)

    def numbers(name: str) -> np.ndarray:
        out = np.empty((len(blocks), n_genes))
        for row, block in zip(out, blocks, strict=True):
            if len(block.genes) == n_genes and name in block.columns:
                row[:] = block.columns[name]
            else:
                row[:] = np.nan
                row[block.genes] = block.columns.get(name, np.nan)
        return out.ravel()

    def repeated(values: list) -> Any:
        return pd.Index(values, tupleize_cols=False).repeat(n_genes)

    def statuses() -> Any:
        names = pd.Index(list(dict.fromkeys(name for block in blocks for name in block.statuses)))
        codes = {own: names.get_indexer(own) for own in {block.statuses for block in blocks}}
        return names.take(np.concatenate([codes[b.statuses][b.status] for b in blocks]))

    # In a screen the table has tens of millions of rows, so threads fill a column each.
    makers: dict[str, Callable[[], Any]] = {
        "contrast": lambda: repeated([block.contrast for block in blocks]),
        "cell_type": lambda: repeated([block.cell_type for block in blocks]),
        "gene": lambda: genes.take(np.tile(np.arange(n_genes), len(blocks))),
        **{name: partial(numbers, name) for name in ("log2_fold_change", "z", "pvalue", "padj")},
        "significant": lambda: None,  # keeps its place until padj is there
        **{name: partial(numbers, name) for name in ("mean_reference", "mean_test")},
        "n_reference": lambda: np.repeat([block.sizes[0] for block in blocks], n_genes),
        "n_test": lambda: np.repeat([block.sizes[1] for block in blocks], n_genes),
        "status": statuses,
    }
    for name in dict.fromkeys(name for block in blocks for name in block.columns):
        makers.setdefault(name, partial(numbers, name))
    table = dict(zip(makers, thread_map(lambda make: make(), makers.values()), strict=True))
    table["significant"] = table["padj"] <= alpha
    return pd.DataFrame(table, copy=False)


def contrast_table(specifications: list[Levels | Coefficients], labels: Any) -> pd.DataFrame:
    """Name each contrast's column of ``labels``, and the levels on its two sides."""

    def sides(own: Levels | Coefficients) -> tuple:
        if isinstance(own, Coefficients):
            return None, None, None
        levels = labels[own.factor].cat.categories.tolist()
        return own.factor, *(tuple(levels[i] for i in side) for side in (own.test, own.reference))

    rows = [(own.name, *sides(own)) for own in specifications]
    return pd.DataFrame(rows, columns=["contrast", "column", "test", "reference"], dtype=object)


def as_table(source: Any) -> pd.DataFrame:
    """Return the result table of a fitted method, pipeline or search, or a table as it is."""
    if isinstance(source, pd.DataFrame):
        return source
    estimator = final_method(source)
    if not hasattr(estimator, "results_"):
        raise ValueError(
            f"Expected a result table or a fitted method, but this {type(estimator).__name__} has "
            "no results_. Call fit first."
        )
    return estimator.results_


def final_method(estimator: Any) -> Any:
    """Return the method at the end of any pipelines and fitted searches."""
    if hasattr(estimator, "best_estimator_"):
        return final_method(estimator.best_estimator_)
    return final_method(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator
