"""Sequencing depth as DESeq2 measures it."""

import numpy as np


def median_of_ratios(counts: np.ndarray, positive_counts: bool = False) -> np.ndarray:
    """Return each row's median ratio to the genes' geometric means (Anders and Huber 2010).

    Only genes without a zero take part, and there must be one. With ``positive_counts`` all do: a
    zero counts as one in the geometric mean and is left out of the median.
    """
    if not positive_counts:
        logs = np.log(counts.compress(counts.all(axis=0), axis=1))
        return np.exp(np.median(logs - logs.mean(axis=0), axis=1))
    logs = np.log(np.maximum(counts, 1))
    logs -= logs.mean(axis=0)
    rows = zip(logs, counts > 0, strict=True)
    medians = np.array([np.median(row[seen]) if seen.any() else np.nan for row, seen in rows])
    medians = np.fmax(medians, np.nanmin(medians))  # an empty row is as shallow as any
    return np.exp(medians - medians.mean())
