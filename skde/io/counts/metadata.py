"""Read a table of labels, and match its rows to samples or cells by name."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from skde.data.spelling import BLANKS, look_alikes
from skde.io.counts.r import SUFFIXES, read_r_frame
from skde.io.parsing.names import FOLDED_LABELS, clean, cleaned, fold
from skde.io.parsing.numbers import MISSING, decimal_mark, is_number, to_numbers
from skde.io.parsing.source import FileError, FilePath, reading, suffix, warn
from skde.io.parsing.table import Row, Table
from skde.validation.choices import listing

_MOST_SAMPLES = 500  # A longer table lists cells, whose barcodes all resemble each other.
_LEADING_ZERO = re.compile(r"0\d")
_IDENTIFIER = re.compile(
    r"(?:patient|subject|individual|participant|mouse|animal|pair|block|replicate|rep|lane|run"
    r"|plate|pool|library|cluster|barcode|cell|donor|sample|batch)?(?:id|name|no|number)?"
)


def read_metadata(metadata: FilePath | pd.DataFrame, decimal: str | None) -> "Metadata":
    """Read a metadata file, or take a DataFrame, whose index may hold the ids."""
    if isinstance(metadata, pd.DataFrame):
        source, frame = "metadata", metadata
    else:
        path = Path(metadata)
        with reading(path, "a metadata table"):
            if suffix(path) not in SUFFIXES:
                table = Table(path, is_header=_names_labels)
                cells = pd.DataFrame({i: cleaned(column) for i, column in table.read().items()})
                return Metadata(path.name, tidy(path.name, cells, table.header), decimal)
            source, frame = path.name, read_r_frame(path)
    header = [clean(name) for name in frame.columns]
    if not isinstance(frame.index, pd.RangeIndex):
        name = clean(frame.index.name or "")
        header.insert(0, "" if name in header else name)
        frame = frame.set_axis(range(1, len(header)), axis=1).rename_axis(0).reset_index()
    return Metadata(source, tidy(source, frame, header), decimal, typed=True)


def _names_labels(row: Row) -> bool:
    return "condition" in map(fold, row) and sum(map(bool, row)) > 1


def tidy(source: str, frame: pd.DataFrame, header: Row) -> pd.DataFrame:
    """Drop empty rows and columns, and name the rest."""
    filled = frame.notna() & (frame.astype(object) != "")
    used = np.flatnonzero(filled.any())
    frame = frame.iloc[np.flatnonzero(filled.any(axis=1)), used].reset_index(drop=True)
    if frame.empty:
        raise FileError(source, "has no rows.")
    names = [header[i] or f"column {i + 1}" for i in used]
    frame.columns = pd.Index(names, dtype=object)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()]
        raise FileError(source, f"has several columns named {listing(repeated)}.")
    return frame


@dataclass
class Match:
    """Which metadata row belongs to each name; -1 where there is none."""

    column: str
    rows: np.ndarray
    respelled: np.ndarray

    @property
    def size(self) -> int:
        """How many metadata rows found a name."""
        return len(np.unique(self.rows[self.rows >= 0]))


@dataclass
class Metadata:
    """A table of labels; ``typed`` if it came with column types, and not as text."""

    source: str
    frame: pd.DataFrame
    decimal: str | None = None
    typed: bool = False

    def match(self, names: pd.Index, columns: list[str] | None = None) -> Match:
        """Find the column that holds the most of ``names``; a tie goes to the likelier id."""
        columns = sorted(columns or self.frame.columns, key=_unlikeliness)
        codes, distinct = cleaned(names).factorize()
        ids = {name: cleaned(self.frame[name]) for name in columns}
        found = {name: distinct.isin(ids[name]).sum() for name in columns}
        best = max(columns, key=found.__getitem__)
        rank = found[best], _unlikeliness(best)
        tied = [name for name in columns if (found[name], _unlikeliness(name)) == rank]
        if found[best] == len(distinct) and not all(ids[name].equals(ids[best]) for name in tied):
            raise FileError(
                self.source,
                f"the columns {listing(tied)} each hold the names in the counts, in different "
                "orders. Head the right one 'sample'.",
            )
        rows = exact = _first_rows(ids[best], distinct)
        if (exact < 0).any():
            loose = _loose(distinct)
            if (exact < 0).all():
                best = max(columns, key=lambda name: loose.isin(_loose(ids[name].unique())).sum())
            keys = _loose(ids[best])
            rows = _first_rows(keys, loose)
            unclear = loose.duplicated(keep=False) | loose.isin(keys[keys.duplicated()])
            rows = np.where((exact >= 0) | unclear | (loose == ""), exact, rows)
        return Match(best, rows[codes], (rows != exact)[codes])

    def labels(self, match: Match, names: pd.Index) -> pd.DataFrame:
        """Return the labels of ``names``, in their order, and report what did not match."""
        if not match.size:
            raise FileError(
                self.source,
                f"no column holds the names in the counts ({listing(names.unique(), 4)}). The "
                f"column {match.column!r} has {listing(self.frame[match.column].unique(), 4)}.",
            )
        ids = cleaned(self.frame[match.column])
        used = ids.isin(ids[match.rows[match.rows >= 0]])
        distinct = ids[used][~self.frame[used].duplicated().to_numpy()]
        if distinct.has_duplicates:
            repeated = listing(distinct[distinct.duplicated()].unique())
            raise FileError(self.source, f"has conflicting rows for {repeated}.")
        self._report(match, names, ids, used)
        rows, order = np.unique(match.rows[match.rows >= 0], return_inverse=True)
        labels = self.convert(self.frame.iloc[rows], match.column)
        return (
            labels.iloc[order].set_axis(np.flatnonzero(match.rows >= 0)).reindex(range(len(names)))
        )

    def convert(self, frame: pd.DataFrame, id_column: str | None = None) -> pd.DataFrame:
        """Type each column: ids and labels as categories, covariates as numbers."""
        columns = {}
        for name, cells in frame.items():
            if name == id_column:
                columns[name] = pd.Categorical(cleaned(cells))
            else:
                columns[name] = cells.array if self.typed else self._column(name, cells)
        return pd.DataFrame(columns)

    def _column(self, name: str, cells: pd.Series) -> np.ndarray | pd.Categorical:
        levels = [level for level in cells.unique() if level not in BLANKS]
        if not _is_label(name) and not any(map(_LEADING_ZERO.match, levels)):
            values = self._numbers(name, cells, [level for level in levels if level not in MISSING])
            if values is not None:
                whole = (values == values.round()).all() and np.abs(values).max() < 2**53
                return values.astype(np.int64) if whole else values
        if alike := look_alikes(levels):
            problem = f"{name!r} {alike}"
            if fold(name) in FOLDED_LABELS - {"batch"}:
                raise FileError(self.source, problem)
            warn(self.source, problem)
        return pd.Categorical(cells.where(cells.isin(levels)), categories=sorted(levels))

    def _numbers(self, name: str, cells: pd.Series, levels: list[str]) -> np.ndarray | None:
        if self.decimal != "," and not np.isnan(pd.to_numeric(levels, errors="coerce")).any():
            return cells.mask(cells.isin(MISSING)).to_numpy(float)  # A million cells, quickly.
        words = [level for level in levels if not is_number(level)]
        if not words:
            return to_numbers(cells, self.decimal or decimal_mark(self.source, levels))
        if len(words) < len(levels) / 2:
            warn(
                self.source, f"{name!r} is read as labels, not numbers, as it has {listing(words)}."
            )
        return None

    def _report(self, match: Match, names: pd.Index, ids: pd.Index, used: np.ndarray) -> None:
        if match.respelled.any():
            first = match.respelled.argmax()
            warn(
                self.source,
                f"{names[match.respelled].nunique():,} names match only apart from letter case, "
                f"punctuation or file paths, such as {names[first]!r} and "
                f"{ids[match.rows[first]]!r}.",
            )
        missing, spare = names[match.rows < 0].unique(), list(ids[~used])
        for name in missing if max(len(ids), len(missing)) <= _MOST_SAMPLES else ():
            near = [other for other in spare if other.lstrip("0") == name.lstrip("0")]
            if near := near or get_close_matches(name, spare, 1, 0.8):
                raise FileError(
                    self.source,
                    f"has no row for {name!r}, but a row for {near[0]!r}, which has no counts. "
                    "Correct the name, or delete that row if they are two samples.",
                )
        if len(missing):
            warn(
                self.source,
                f"has no row for {len(missing):,} of the {names.nunique():,} names in the counts: "
                f"{listing(missing)}.",
            )
        if not used.all():
            warn(self.source, f"{(~used).sum():,} rows have no counts: {listing(ids[~used])}.")


def _is_label(name: str) -> bool:
    """Donors numbered 1 to 8 must not enter a design as one slope."""
    key = fold(name)
    return key in FOLDED_LABELS or bool(
        _IDENTIFIER.fullmatch(key) or re.search(r"(?i)[\W_]id$", name)
    )


def _unlikeliness(name: str) -> tuple[bool, ...]:
    """Rank a column as the holder of the ids, by its name; lower is likelier."""
    return fold(name) != "sample", "sample" not in fold(name), not _is_label(name)


def _first_rows(ids: pd.Index, names: pd.Index) -> np.ndarray:
    first = np.flatnonzero(~ids.duplicated())
    return np.append(first, -1)[ids[first].get_indexer(names)]


def _loose(names: pd.Index) -> pd.Index:
    """Undo what featureCounts (paths of BAM files) and R (``X01.a`` for ``01-a``) do to names."""
    names = names.str.lower().str.replace(r"^(?:.*[/\\])?(.*)\.[bs]am$", r"\1", regex=True)
    names = names.str.replace(r"[._]?(?:aligned\.\w*\.?out|sorted)$|^x(?=\d)", "", regex=True)
    return names.str.replace(r"[\W_]", ".", regex=True)
