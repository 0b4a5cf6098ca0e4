"""Decide whether each column of a design holds levels or amounts, and deal with its gaps."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from skde.data.contrasts import single_contrasts
from skde.data.formula import Formula, quote
from skde.data.labels import ALL, Labels, Skipped, combine_codes
from skde.data.spelling import as_levels, is_id_name
from skde.validation.choices import listing, unknown

_NO_VALUE = re.compile(r"(?i)[-?.]+|unk(nown)?|missing|none|null|n\.?/?[ad]\.?|not \w+")
_DATE = r"\d{4}-\d\d-\d\d([ T][\d:.]+)?"


def read_covariates(labels: Labels, formula: Formula | None, contrast: Any, missing: str) -> Labels:
    """Return the labels with the design's columns complete, and either categorical or float."""
    if formula is None:
        return labels
    given = single_contrasts(contrast, labels.table)
    compared = [spec[0] for spec in given if isinstance(spec, tuple) and spec]
    factors = {*formula.factors, *compared, *labels.keys, labels.donor, formula.block}
    names = [*formula.columns, *filter(None, [formula.block])]
    columns = {name: _typed(labels, name, formula, name in factors) for name in names}
    labels = replace(labels, table=labels.table.assign(**columns))
    for name in names:
        lacking = labels.table[name].isna().to_numpy()
        if not lacking.any():
            continue
        samples = labels.samples[lacking].unique()
        if missing == "error" or lacking.all():
            where = f"the {'samples' if labels.sample else 'rows'} {listing(samples)}"
            raise ValueError(
                f"The design uses the column {name!r}, which is missing for {where}. Fill it in, "
                "or set missing='drop' to leave them out."
            )
        why = f"no value in the column {name!r}"
        skipped = [Skipped(why, sample=str(sample)) for sample in samples]
        if labels.sample is None or labels.samples[~lacking].isin(samples).any():
            skipped = [Skipped(f"{lacking.sum()} rows dropped: {why}")]
        labels = labels.take(np.flatnonzero(~lacking), *skipped)
    return labels


def _typed(labels: Labels, name: str, formula: Formula, is_factor: bool) -> pd.Series:
    if name in labels.varying:
        raise ValueError(
            f"The design uses the column {name!r}, which varies within a sample. Give each "
            "sample one value, or make the column part of the sample id."
        )
    if name not in labels.table:
        raise unknown("column in the design", name, labels.table)
    column, is_amount = labels.table[name].infer_objects(), name in formula.amounts
    if name == labels.cell_type and list(column.cat.categories) == [ALL]:
        raise ValueError(
            f"The design uses the column {name!r}, but all rows count as one cell type. To "
            "adjust for cell type in one fit, copy the column under another name and use that."
        )
    if is_amount and name in labels.keys:
        raise ValueError(
            f"The design computes with {name!r}, which holds labels. For a slope, copy the column "
            "under another name and use that."
        )
    if column.dtype.kind in "iuf" and name in formula.factors:
        column = column.astype(float)
    if not is_amount and (is_factor or is_id_name(name)):
        return as_levels(column)
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if column.dtype.kind not in "iuf" and not (is_amount and column.dtype.kind == "b"):
        column = _from_text(as_levels(column), labels, is_amount)
    if column.dtype == "category":
        return column
    return column.astype(float).replace([np.inf, -np.inf], np.nan)


def _from_text(column: pd.Series, labels: Labels, is_amount: bool) -> pd.Series:
    """Return numbers or dates held as labels as floats, if they can only be meant as amounts."""
    column = column.cat.remove_unused_categories()
    levels = column.cat.categories
    known = levels[[not _NO_VALUE.fullmatch(str(level)) for level in levels]]
    texts = known.astype(str)
    if not is_amount and (len(known) < 3 or texts.str.match(r"[-+<>]?\.?\d").mean() <= 0.5):
        return column
    is_date = known.dtype.kind == "M" or texts.str.fullmatch(_DATE).all()
    if is_date:
        dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
        numbers = (dates - dates.min()) / pd.Timedelta(days=1)
    else:
        numbers = pd.to_numeric(texts, errors="coerce")
    numbers = pd.Series(np.asarray(numbers, float), known)
    words = known[numbers.isna()]

    n_samples = len(column)
    if labels.sample is not None:
        own = labels.table[[labels.condition, labels.sample]].assign(**{"": column})
        n_samples = len(combine_codes(own)[1])
    repeats = len(levels) <= max(2 * n_samples / 3, 3)
    is_text = levels.inferred_type == "string" and not texts.str.match(r"0\d").any()
    is_code = numbers.min() in (0, 1) and (np.diff(np.sort(numbers)) == 1).all()
    if len(words) == 0 and (is_amount or (not repeats and (is_text or is_date))):
        return pd.Series(np.append(numbers.reindex(levels), np.nan)[column.cat.codes], column.index)
    if (
        not is_amount
        and repeats
        and (is_date or is_code or not is_text or 2 * len(words) > len(known))
    ):
        return column
    name = quote(str(column.name))
    slope = f"replace {listing(words, 4)} with numbers" if len(words) else f"write I({name})"
    raise ValueError(
        f"The column {column.name!r} holds labels, such as {listing(levels, 4)}, that may be meant "
        f"as amounts. For a slope, {slope}; to give each its own level, write C({name})."
    )
