"""Turn a design formula into a model matrix. A formula names columns and runs no other code."""

import ast
import re
import warnings
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from skde.data.labels import ALL, Labels, combine_codes
from skde.validation.choices import listing, unknown
from skde.validation.limits import DENSE_VALUES, DESIGN_COLUMNS, refuse_above

TRANSFORMS = ("C", "I", "log", "log2", "log10", "sqrt", "center", "scale", "poly", "bs")
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.USub)
# A quoted name is matched first and whole, so that brackets and bars in it mean nothing.
_RANDOM_TERM = re.compile(r"(`[^`]*`)|\+?\s*\(([^()|`]*)\|((?:`[^`]*`|[^()`])*)\)")
_ONE_NAME = re.compile(r"`[^`]+`|[^`|/:+*]+")
_ID_NAME = re.compile(
    r"(animal|batch|donor|individual|mouse|pair|participant|patient|subject)([ ._]?id)?", re.I
)
_MOST_PRODUCTS = 10  # each `*` can double the number of terms


@dataclass(frozen=True)
class Formula:
    """A checked formula: its fixed terms, the columns in each, and its random intercept."""

    text: str
    fixed: Any
    terms: dict[str, list[str]]
    block: str | None

    @property
    def columns(self) -> list[str]:
        """The label columns that the fixed terms use."""
        return list(dict.fromkeys(name for names in self.terms.values() for name in names))


def quote(column: str) -> str:
    """Return a column's name as a formula must spell it."""
    return column if column.isidentifier() else f"`{column}`"


def parse_formula(text: str) -> Formula:
    """Parse ``text``, and refuse all but column names, arithmetic and ``TRANSFORMS``."""
    import formulaic  # slow to import, and many fits have no formula

    random = [(s.strip(), b.strip()) for name, s, b in _RANDOM_TERM.findall(text) if not name]
    if len(random) > 1 or any(s != "1" or not _ONE_NAME.fullmatch(b) for s, b in random):
        raise ValueError(
            f"The design {text!r} has random terms that are not supported. One random intercept "
            "is, as in '~ condition + (1|donor)'."
        )
    source = _RANDOM_TERM.sub(r"\1", text).strip().removeprefix("~").strip() or "1"
    if source.count("*") > _MOST_PRODUCTS or re.search(r"\)\s*(\*\*|\^)\s*\(*([4-9]|\d\d)", source):
        raise ValueError(f"The design {text!r} has too many interactions.")
    try:
        fixed = formulaic.Formula(source)
    except (formulaic.errors.FormulaicError, SyntaxError, RecursionError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"The design {text!r} is not a valid formula: {cause}") from None
    if not isinstance(fixed, formulaic.SimpleFormula):
        raise ValueError(f"The design {text!r} must be one-sided, as in '~ donor + condition'.")
    if not len(fixed):
        raise ValueError(f"The design {text!r} has no terms.")
    terms = {str(t): [name for f in t.factors for name in _columns(f, text)] for t in fixed}
    return Formula(text, fixed, terms, random[0][1].strip("`") if random else None)


def _columns(factor: Any, text: str) -> list[str]:
    """Return the columns that a factor names, having checked that it does nothing else."""
    if factor.eval_method.value != "python":
        return [factor.expr] if factor.eval_method.value == "lookup" else []
    quoted = re.findall(r"`([^`]*)`", factor.expr)
    refusal = ValueError(
        f"The design {text!r} may use label columns, arithmetic and {listing(TRANSFORMS)}; "
        f"{factor.expr!r} is not allowed."
    )

    def visit(node: ast.AST) -> list[str]:
        if isinstance(node, ast.Name):
            return [] if node.id == "_quoted" else [node.id]
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            return []
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in TRANSFORMS:
            options = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
            if node.args and all(is_small(option) for option in options):
                return visit(node.args[0])
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            if is_small(node.right) and isinstance(node.left, ast.Name):  # 9**9**9 would never end
                return visit(node.left)
        elif isinstance(node, _ARITHMETIC):
            return [name for child in ast.iter_child_nodes(node) for name in visit(child)]
        raise refusal

    def is_small(node: ast.AST) -> bool:
        value = getattr(node, "value", None) if isinstance(node, ast.Constant) else None
        return isinstance(value, int | float) and value <= 20

    # Backticks are read here and by formulaic; with quotes among them the two could disagree.
    if re.search(r"""["'\\#]""", factor.expr):
        raise refusal
    try:
        tree = ast.parse(re.sub(r"`[^`]*`", " _quoted ", factor.expr).strip(), mode="eval")
    except SyntaxError:
        raise refusal from None
    return visit(tree.body) + quoted


def design_columns(labels: Labels, names: list[str]) -> pd.DataFrame:
    """Return label columns fit for a model: complete, and categorical unless they are numbers."""
    table = {}
    for name in names:
        if name in labels.varying:
            raise ValueError(
                f"The design uses the column {name!r}, which varies within a sample. Give each "
                "sample one value, or make the column part of the sample id."
            )
        if name not in labels.table:
            raise unknown("column in the design", name, labels.table)
        column = labels.table[name].infer_objects()
        if name == labels.cell_type and list(column.cat.categories) == [ALL]:
            raise ValueError(
                f"The design uses the column {name!r}, but all rows count as one cell type. To "
                "adjust for cell type in one fit, copy the column under another name and use that."
            )
        is_number = column.dtype.kind in "iuf" and name != labels.donor  # ids are often numbers
        missing = ~np.isfinite(column.astype(float)) if is_number else column.isna()
        if missing.any():
            where = labels.table[labels.sample][missing].unique() if labels.sample else None
            rows = f"{missing.sum()} rows" if where is None else f"the samples {listing(where)}"
            raise ValueError(f"The design uses the column {name!r}, which is missing for {rows}.")
        table[name] = (
            column.astype(float)
            if is_number
            else column.astype("category").cat.remove_unused_categories()
        )
    return pd.DataFrame(table, index=labels.table.index)


def warn_of_numbered_ids(formula: Formula, table: pd.DataFrame) -> None:
    """Warn if patients or batches, being numbers, enter the design as a slope."""
    for name, column in table.items():
        is_id = _ID_NAME.fullmatch(str(name)) and column.dtype.kind == "f" and column.nunique() > 2
        if is_id and any(name in term.replace("`", "").split(":") for term in formula.terms):
            warnings.warn(
                f"The column {name!r} holds numbers, so the design fits one slope to it. If they "
                f"are ids, write C({quote(str(name))}) to give each its own level.",
                stacklevel=2,
            )


class ModelMatrix:
    """A formula evaluated over the whole study."""

    def __init__(self, formula: Formula, table: pd.DataFrame) -> None:
        from formulaic.errors import FormulaicError

        self.formula, self.table = formula, table
        width = sum(
            prod(table[c].nunique() if table[c].dtype == "category" or "C(" in t else 1 for c in cs)
            for t, cs in formula.terms.items()
        )
        fix = f"Look for a column with too many levels in the design {formula.text!r}."
        refuse_above(DESIGN_COLUMNS, width, "design columns", fix)
        refuse_above(DENSE_VALUES, width * len(table), "design values", fix)
        try:
            with np.errstate(all="ignore"):
                matrix = formula.fixed.get_model_matrix(
                    table, context={"sqrt": np.sqrt}, output="numpy", na_action="ignore"
                )
        except (FormulaicError, ValueError) as error:
            raise ValueError(f"The design {formula.text!r} cannot be built: {error}") from None
        self._spec = matrix.model_spec
        self.values = np.asarray(matrix, float)
        self.names = list(self._spec.column_names)
        self.terms = {str(term): list(at) for term, at in self._spec.term_indices.items()}
        if bad := [self.names[j] for j in np.flatnonzero(~np.isfinite(self.values).all(axis=0))]:
            raise ValueError(f"The design gives NaN or infinite values in {listing(bad)}.")
        self._grids: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def level_means(self, factor: str, rows: np.ndarray) -> np.ndarray:
        """Return the mean design row of ``rows`` had all been at each level of ``factor``.

        Differences between levels are then average effects, whatever the coding or interactions.
        """
        if factor not in self._grids:
            terms = [names for names in self.formula.terms.values() if factor in names]
            partners = sorted({name for names in terms for name in names} - {factor})
            codes, first = combine_codes(self.table[partners])
            dtype = self.table[factor].dtype
            n_levels = len(dtype.categories)
            grid = self.table.iloc[np.tile(first, n_levels)].reset_index(drop=True)
            levels = np.repeat(np.arange(n_levels), len(first))
            grid[factor] = pd.Categorical.from_codes(levels, dtype=dtype)
            values = np.asarray(self._spec.get_model_matrix(grid, context={"sqrt": np.sqrt}), float)
            self._grids[factor] = codes, values.reshape(n_levels, len(first), -1)
        codes, values = self._grids[factor]
        return np.bincount(codes[rows], minlength=values.shape[1]) / len(rows) @ values
