"""Line up a result table with the truth, in whatever form either comes."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skde.data.labels import combine_codes
from skde.directions import contrast_sides, directions
from skde.results import as_table
from skde.validation.choices import listing

KEYS = ("contrast", "cell_type", "gene")
CHANGE = "log2_fold_change"


class Aligned(NamedTuple):
    """Vectors with an entry for each contrast, cell type and gene in either table."""

    changed: np.ndarray
    called: np.ndarray
    opposite: np.ndarray  # the result and the truth differ in sign
    strength: np.ndarray  # NaN where not tested
    reported: np.ndarray  # the result table has the row
    family: np.ndarray  # numbers the contrasts and cell types


def align_with_truth(fit: Any, truth: Any, alpha: float | None) -> Aligned:
    """Match rows by the keys that the results have. Truth without a key holds for all of it."""
    results = as_table(fit)
    if "gene" not in results or results.empty:
        raise ValueError(f"The results need rows and a 'gene' column, not {listing(results)}.")
    truth = _truth_table(truth)
    reference = truth.attrs.get("reference")
    keys = [key for key in KEYS if key in results]
    known = pd.DataFrame({"changed": _changed(truth), "sign": directions(truth.filter([CHANGE]))})
    known = known.assign(**{key: truth[key].astype(str).to_numpy() for key in KEYS if key in truth})
    for key in keys:
        if key not in truth:
            levels = pd.Series(results[key].unique(), name=key).astype(str)
            if key == "contrast":
                _check_one_reference(contrast_sides(fit).loc[levels, "reference"], reference)
            known = known.merge(levels, how="cross")
    if reference is not None and "contrast" in keys:
        tested = known["contrast"].map(contrast_sides(fit)["test"])
        known.loc[tested == reference, "sign"] *= -1

    both = pd.concat([results[keys].astype(str), known[keys]], ignore_index=True)
    codes, first = combine_codes(both)
    found, true = codes[: len(results)], codes[len(results) :]
    for name, own in (("results have", found), ("truth has", true)):
        if np.bincount(own, minlength=1).max() > 1:
            raise ValueError(
                f"The {name} several rows for one {' and '.join(keys)}. Give both tables the "
                "columns that tell them apart, 'cell_type' or 'contrast', or select one."
            )
    if len(true) and true.min() >= len(found):
        raise ValueError(
            f"No row of the truth is in the results. By {listing(keys)}, the truth starts with "
            f"{tuple(both.iloc[len(results)])} and the results with {tuple(both.iloc[0])}."
        )

    def spread(values: Any, at: np.ndarray, fill: Any) -> np.ndarray:
        out = np.full(len(first), fill)
        out[at] = values
        return out

    signs = spread(directions(results), found, 0.0) * spread(known["sign"], true, 0.0)
    changed = spread(known["changed"], true, False)
    return Aligned(
        changed=changed,
        called=spread(_called(results, alpha), found, False),
        opposite=changed & (signs < 0),
        strength=spread(_strength(results), found, np.nan),
        reported=spread(True, found, False),
        family=combine_codes(both[keys[:-1]].iloc[first])[0],
    )


def _truth_table(truth: Any) -> pd.DataFrame:
    if not isinstance(truth, pd.DataFrame | pd.Series):
        truth = getattr(truth, "truth", truth)
    if isinstance(truth, pd.Series) and truth.dtype.kind in "biuf":
        truth = truth.to_frame("changed" if truth.dtype.kind == "b" else CHANGE)
    if not isinstance(truth, pd.DataFrame):
        names = list(truth) if pd.api.types.is_list_like(truth) else [None]
        if isinstance(truth, dict) or not all(isinstance(name, str) for name in names):
            raise ValueError(
                "truth must be a Study, a table, a Series indexed by gene or a list of gene "
                f"names, not this {type(truth).__name__}."
            )
        return pd.DataFrame({"gene": list(dict.fromkeys(names))}).assign(changed=True)
    if "gene" in truth:
        return truth
    if "gene" in truth.index.names:
        return truth.reset_index()
    return truth.assign(gene=truth.index)


def _changed(truth: pd.DataFrame) -> np.ndarray:
    flags = ["changed"] if "changed" in truth else [c for c in truth if truth[c].dtype.kind == "b"]
    if len(flags) == 1:
        if not truth[flags[0]].isin([True, False, 0, 1]).all():
            raise ValueError(f"The truth's column {flags[0]!r} must be True or False throughout.")
        return truth[flags[0]].to_numpy(bool)
    if not flags and CHANGE in truth:
        return directions(truth.filter([CHANGE])) != 0
    raise ValueError(
        f"The truth needs a boolean column 'changed', or {CHANGE!r}. It has {listing(truth)}."
    )


def _check_one_reference(references: pd.Series, expected: str | None) -> None:
    if len(references) > 1 and (references != expected).any():
        raise ValueError(
            f"The results have the contrasts {listing(references.index)}, but the truth has "
            "no 'contrast' column. Add one, or select one contrast."
        )


def _numbers(table: pd.DataFrame, name: str) -> np.ndarray:
    return table[name].to_numpy(float, na_value=np.nan)


def _called(results: pd.DataFrame, alpha: float | None) -> np.ndarray:
    if alpha is None and "significant" in results:
        return _numbers(results, "significant") == 1
    if "padj" not in results:
        raise ValueError(f"The results have no 'padj' to make calls from, only {listing(results)}.")
    return _numbers(results, "padj") <= (alpha or 0.05)


def _strength(results: pd.DataFrame) -> np.ndarray:
    if "z" in results:
        return abs(_numbers(results, "z"))
    name = next((name for name in ("pvalue", "padj") if name in results), None)
    return _numbers(results, "significant") if name is None else -_numbers(results, name)
