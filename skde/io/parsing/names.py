"""Clean and compare names as people type them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import pandas as pd

from skde.io.parsing.source import warn
from skde.matrix.gene_names import with_suffixes
from skde.validation.choices import listing

# Columns that hold labels, even when they look like numbers.
LABELS = ("condition", "sample", "cell_type", "donor", "group", "batch")
FOLDED_LABELS = frozenset(name.replace("_", "") for name in LABELS)
_MONTH = "(?:jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sept?|o[ck]t|nov|de[cz])"
_DATE = re.compile(
    rf"\d\d?[-/. ]+{_MONTH}\.?(?:[-/ ]\d+)?|{_MONTH}[-/ ]\d\d"
    r"|\d{4}-\d\d-\d\d(?:[ T].*)?|\d\d?[/.]\d\d?[/.]\d{2,4}|\d[.,]\d+E\+\d+",
    re.IGNORECASE,
)
# The day numbers of 2000 to 2036, which a date becomes when its cell format is lost.
_SERIAL = re.compile(r"(?:3[6-9]|4\d)\d{3}")
# What a spreadsheet would run. A bare sign or a number is harmless.
_FORMULA = re.compile(r"'*(?![-+][\d.]*\Z)(?:\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r])")


def as_text(text: str) -> str:
    """Put an apostrophe before a formula; also before one that has some, to stay reversible."""
    return f"'{text}" if _FORMULA.match(text) else text


def as_written(text: str) -> str:
    """Undo `as_text`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def clean(name: Any) -> str:
    """Strip stray spaces, and spell accents and no-break spaces one way."""
    return unicodedata.normalize("NFC", as_written(str(name))).replace("\xa0", " ").strip()


def cleaned(names: Iterable[Any]) -> pd.Index:
    """Apply `clean` to every name."""
    texts = list(map(str, names.tolist() if isinstance(names, pd.Series | pd.Index) else names))
    whole = "".join(texts)
    plain = whole.isascii() and "'" not in whole  # True of barcodes, which come by the million.
    return pd.Index(list(map(str.strip if plain else clean, texts)), dtype=object)


def unquote(cell: str) -> str:
    """Undo the quoting of a whole cell, in formats where any other quote is only text."""
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', cell) else cell


def fold(name: Any) -> str:
    """Reduce a column name to its letters and digits: ``" Cell Type"`` is ``celltype``."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def report_dates(source: str, genes: Iterable[str]) -> None:
    """Warn of gene names that a spreadsheet has rewritten, such as MARCH1 as ``1-Mar``."""
    names = list(genes)
    mangled = [name for name in names if _DATE.fullmatch(name)]
    numbers = [name for name in names if name.isdigit()]
    # Entrez ids are numbers too, so day numbers only stand out among symbols.
    if len(numbers) < len(names) / 2 and all(map(_SERIAL.fullmatch, numbers)):
        mangled += numbers
    if mangled:
        warn(
            source,
            f"{len(mangled)} gene names look like dates or numbers made by a "
            f"spreadsheet: {listing(mangled)}. They are kept as written; restore them from the "
            "original file.",
        )


def unique_genes(source: str, genes: Iterable[Any]) -> pd.Index:
    """Give repeated gene names a suffix, and report them along with any that look like dates."""
    names = pd.Index([str(gene) for gene in genes], dtype=object)
    report_dates(source, names)
    if names.is_unique:
        return names
    repeated = names[names.duplicated()].unique()
    warn(
        source,
        f"{len(repeated)} gene names are repeated: {listing(repeated)}. Later ones get "
        "the suffixes -1, -2 and so on.",
    )
    return with_suffixes(names)
