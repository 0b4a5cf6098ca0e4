"""Score a method's calls and ranking against the truth, or against another ranking."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn import metrics

from skde.truth import align_with_truth
from skde.validation.parameters import PROBABILITY, check_arguments, whole

__all__ = [
    "accuracy",
    "aucc",
    "auroc",
    "average_precision",
    "evaluate",
    "false_discovery_rate",
    "false_negative_rate",
    "false_positive_rate",
    "mcc",
    "precision",
    "true_negative_rate",
    "true_positive_rate",
]


def evaluate(
    results: Any,
    truth: Any,
    *,
    alpha: float | None = None,
    direction: bool = True,
    fdr_scope: str = "study",
) -> pd.Series:
    """Compute every rate of one result table against the truth.

    Rows are matched by cell type and gene. A changed gene that the method filtered out, or whose
    cell type it skipped, is missed and ranks last. A gene that ``truth`` omits is unchanged.

    Parameters
    ----------
    results : fitted method, pipeline or DataFrame
        A table from another tool needs ``gene``, and ``significant`` or ``padj``. Genes are
        ranked by the size of ``z``, or else by ``pvalue`` or ``padj``.
    truth : Study, DataFrame, Series or list
        A table has ``gene``, and a boolean column (``changed``) or ``log2_fold_change`` or both.
        It may have ``cell_type`` and ``contrast``. A Series holds either column by gene, and a
        list names the changed genes.
    alpha : float, optional
        Call the genes with ``padj <= alpha``, in place of those that are ``significant``.
    direction : bool
        Where the truth has a fold change, a call of the opposite sign is a false call and its
        gene is missed. ``fpr``, ``tnr`` and the two rankings never depend on direction.
    fdr_scope : {"study", "cell_type"}
        Whether ``fdr`` is over all calls, or the mean of each tested cell type's own.

    Returns
    -------
    Series
        ``calls``, ``true_calls``, ``false_calls``, ``fdr``, ``tpr``, ``tnr``, ``fpr``, ``fnr``,
        ``precision``, ``accuracy``, ``mcc``, ``auroc`` and ``average_precision``. A rate with
        nothing to count is NaN, except that ``fdr`` and ``mcc`` are 0 without calls.

    Examples
    --------
    >>> import pandas as pd
    >>> from skde.metrics import evaluate
    >>> results = pd.DataFrame({"gene": ["a", "b", "c"], "padj": [0.01, 0.02, 0.9]})
    >>> evaluate(results, ["a", "d"], alpha=0.05)[["tpr", "fdr"]].tolist()
    [0.5, 0.5]
    """
    check_arguments(locals(), fdr_scope=("study", "cell_type"))
    if alpha is not None:
        check_arguments(locals(), alpha=PROBABILITY)
    rows = align_with_truth(results, truth, alpha)
    changed, called = rows.changed, rows.called
    reversed_call = called & rows.opposite & bool(direction)
    credited = called & ~reversed_call
    right = credited & changed
    fdr = false_discovery_rate(right, called)
    if fdr_scope == "cell_type":
        false, total = (np.bincount(rows.family, mask) for mask in (called & ~right, called))
        tested = np.unique(rows.family[rows.reported])
        fdr = float((false / np.maximum(total, 1))[tested].mean())
    rates = {
        "calls": called.sum(),
        "true_calls": right.sum(),
        "false_calls": (called & ~right).sum(),
        "fdr": fdr,
        "tpr": (tpr := true_positive_rate(changed, credited)),
        "tnr": (tnr := true_negative_rate(changed, called)),
        "fpr": 1 - tnr,
        "fnr": 1 - tpr,
        "precision": precision(right, called),
        "accuracy": accuracy(changed, credited),
        "mcc": mcc(changed, credited),
        "auroc": auroc(changed, rows.strength),
        "average_precision": average_precision(changed, rows.strength),
    }
    return pd.Series(rates, dtype=float)


def true_positive_rate(changed: ArrayLike, called: ArrayLike) -> float:
    """Return the share of changed genes that are called: sensitivity, or power.

    Like the other rates, it takes two boolean vectors with an entry for each gene.

    >>> true_positive_rate([True, True, False], [True, False, False])
    0.5
    """
    return _rate(metrics.recall_score, changed, called, zero_division=np.nan)


def true_negative_rate(changed: ArrayLike, called: ArrayLike) -> float:
    """Return the share of unchanged genes that are not called: specificity.

    >>> true_negative_rate([1, 0, 0, 0, 0], [1, 1, 0, 0, 0])
    0.75
    """
    return _rate(metrics.recall_score, changed, called, pos_label=0, zero_division=np.nan)


def false_positive_rate(changed: ArrayLike, called: ArrayLike) -> float:
    """Return the share of unchanged genes that are called.

    >>> false_positive_rate([1, 0, 0, 0, 0], [1, 1, 0, 0, 0])
    0.25
    """
    return 1 - true_negative_rate(changed, called)


def false_negative_rate(changed: ArrayLike, called: ArrayLike) -> float:
    """Return the share of changed genes that are not called.

    >>> false_negative_rate([1, 0, 0, 0, 0], [1, 1, 0, 0, 0])
    0.0
    """
    return 1 - true_positive_rate(changed, called)


def precision(changed: ArrayLike, called: ArrayLike) -> float:
    """Return the share of calls that are true; NaN without calls.

    >>> precision([1, 0, 0, 0, 0], [1, 1, 0, 0, 0])
    0.5
    """
    return _rate(metrics.precision_score, changed, called, zero_division=np.nan)


def false_discovery_rate(changed: ArrayLike, called: ArrayLike) -> float:
    """Return the share of calls that are false; 0 without calls, as the FDR is defined.

    >>> false_discovery_rate([1, 0, 0, 0, 0], [1, 1, 0, 0, 0])
    0.5
    """
    return float(np.nan_to_num(1 - precision(changed, called)))


def accuracy(changed: ArrayLike, called: ArrayLike) -> float:
    """Return the share of genes that are called if and only if they changed.

    >>> accuracy([1, 0, 0, 0, 0], [1, 1, 0, 0, 0])
    0.8
    """
    return _rate(metrics.accuracy_score, changed, called)


def mcc(changed: ArrayLike, called: ArrayLike) -> float:
    """Return Matthews' correlation, which is 0 for calling everything or nothing.

    >>> mcc([1, 0, 0], [1, 1, 0])
    0.5
    """
    return _rate(metrics.matthews_corrcoef, changed, called)


def auroc(changed: ArrayLike, scores: ArrayLike) -> float:
    """Return the area under the ROC curve. Higher scores are stronger, and NaN is weakest.

    >>> auroc([True, False, True, False], [3.0, 2.0, 1.0, float("nan")])
    0.75
    """
    return _ranking(metrics.roc_auc_score, changed, scores)


def average_precision(changed: ArrayLike, scores: ArrayLike) -> float:
    """Return the area under the precision-recall curve, for scores as in :func:`auroc`.

    >>> average_precision([0, 1, 0], [3.0, 2.0, 1.0])
    0.5
    """
    return _ranking(metrics.average_precision_score, changed, scores)


def aucc(scores_a: ArrayLike, scores_b: ArrayLike, k: int = 500) -> float:
    """Return the area under the concordance curve of two rankings (Squair et al. 2021).

    It is the sum over i = 1..k of the overlap of the two top-i lists, divided by k(k+1)/2.

    Parameters
    ----------
    scores_a, scores_b : array-like
        Higher is stronger evidence, so pass ``abs(z)`` or ``-pvalue``. NaN is weakest. Two Series
        are matched by index, and a gene that one lacks is weakest in it. Ties count as their
        average over all orders, so that the order of the genes cannot pass for agreement.
    k : int
        The length of the longest list; at most all the genes.

    Examples
    --------
    >>> from skde.metrics import aucc
    >>> aucc([4, 3, 2, 1], [3, 4, 1, 2], k=3)  # overlaps of 0, 2 and 2
    0.6666666666666666
    """
    check_arguments(locals(), k=whole(1))
    if isinstance(scores_a, pd.Series) and isinstance(scores_b, pd.Series):
        unique = scores_a.index.is_unique and scores_b.index.is_unique
        if not (unique or scores_a.index.equals(scores_b.index)):
            raise ValueError("A gene occurs twice in an index. Index by cell type and gene.")
        scores_a, scores_b = scores_a.align(scores_b)
    pair = _same_length(_weakest_last(scores_a), _weakest_last(scores_b))
    k = min(k, len(pair[0]))
    starts = np.array([rankdata(-scores, "min") - 1 for scores in pair])
    ends = np.array([rankdata(-scores, "max") for scores in pair])
    # A gene's chance of being in a top-i list rises linearly across its run of ties. Between the
    # ends of its two runs the product of the two chances is a quadratic, which sums exactly.
    knots = np.sort(np.vstack([starts, ends, np.full(starts.shape[1], k)]), axis=0).clip(max=k)
    chances = ((knots - starts[:, None]) / (ends - starts)[:, None]).clip(0, 1)
    n = np.diff(knots, axis=0).astype(float)
    (a, b), (da, db) = chances[:, :-1], np.diff(chances, axis=1) / np.maximum(n, 1)
    overlaps = n * (a * b + (n + 1) / 2 * (a * db + b * da + da * db * (2 * n + 1) / 3))
    return float(overlaps.sum() / (k * (k + 1) / 2))


def _rate(metric: Any, changed: ArrayLike, called: ArrayLike, **options: Any) -> float:
    """Apply a metric to the four counts as weights, which spares it checking every gene."""
    truth, calls = _same_length(_flags(changed, "changed"), _flags(called, "called"))
    counts = np.bincount(2 * truth + calls, minlength=4)
    return float(metric([0, 0, 1, 1], [0, 1, 0, 1], sample_weight=counts, **options))


def _ranking(metric: Any, changed: ArrayLike, scores: ArrayLike) -> float:
    truth, values = _same_length(_flags(changed, "changed"), _weakest_last(scores))
    return float(metric(truth, rankdata(values))) if 0 < truth.sum() < len(truth) else np.nan


def _flags(values: ArrayLike, name: str) -> np.ndarray:
    flags = np.asarray(values)
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        raise ValueError(f"{name} must hold True or False for each gene.")
    return flags.astype(bool)


def _weakest_last(scores: ArrayLike) -> np.ndarray:
    values = np.asarray(scores, float)
    return np.where(np.isnan(values), -np.inf, values)


def _same_length(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if a.ndim != 1 or a.shape != b.shape or not a.size:
        raise ValueError(
            f"Expected two vectors with an entry for each gene, not shapes {a.shape} and {b.shape}."
        )
    return a, b
