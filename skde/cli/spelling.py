"""Match the column names that a user typed to those in the file, whatever the case or spacing."""

import re
from typing import Any

import pandas as pd

from skde.cli.options import NONE, OPTIONS
from skde.cli.settings import literal
from skde.data.contrasts import split_simple
from skde.data.formula import quote
from skde.data.labels import AUTO, DEFAULT_KEYS
from skde.io.parsing.names import fold
from skde.validation.choices import unknown

_NAME_IN_FORMULA = re.compile(r"`([^`]*)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*[(=])")


def find_column(name: str, columns: pd.Index) -> str | None:
    """Return the column spelled as ``name``, or else the only one that is spelled much like it."""
    alike = [column for column in columns if fold(column) == fold(name)]
    return name if name in columns else alike[0] if len(alike) == 1 else None


def standardize(obs: pd.DataFrame) -> None:
    """Rename "Sample" and "Cell Type" as the methods expect them."""
    found = {find_column(name, obs.columns): name for name in DEFAULT_KEYS}
    obs.columns = [found.get(column, column) for column in obs]


def label_keys(given: dict[str, Any], columns: pd.Index) -> dict[str, str | None]:
    """Return the ``*_key`` parameters for the column options."""
    keys: dict[str, str | None] = {}
    for name in (*DEFAULT_KEYS, "donor"):
        key, typed = f"{name}_key", given[name]
        if typed is None:
            keys[key] = AUTO if name == "donor" else name
        elif name != "condition" and typed.strip().lower() == NONE:
            keys[key] = None
        else:
            keys[key] = find_column(typed, columns)
            if keys[key] is None:
                raise unknown(f"{OPTIONS[key]} column", typed, columns)
    return keys


def respell(formula: str, columns: pd.Index) -> str:
    """Spell the columns in a formula, or in one of its terms, as the file does."""

    def spelled(match: re.Match) -> str:
        typed = match[1] or match[2] or ""
        column = find_column(typed, columns)
        return match[0] if column is None or column == typed else quote(column)

    return _NAME_IN_FORMULA.sub(spelled, formula)


def read_contrast(text: str, columns: pd.Index) -> Any:
    """Read COLUMN,TEST,REFERENCE, a dict of weights, the name of a term, or a simple effect."""
    if find_column(text, columns) is None and (simple := split_simple(text)) and "[" not in text:
        effect = read_contrast(simple[0], columns)
        at = {find_column(name, columns) or name: value for name, value in simple[1].items()}
        return (*effect, at) if isinstance(effect, tuple) else (effect, at)
    first, *levels = (part.strip() for part in text.split(","))
    column = find_column(first, columns)
    if column is not None:
        return (column, *levels) if levels else column
    value = literal(text)
    return value if isinstance(value, dict | tuple) else text.strip()
