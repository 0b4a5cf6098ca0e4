"""Ask a method, pipeline or search what reads the labels, and what it takes as a replicate."""

from typing import Any

from skde.base import DifferentialExpression
from skde.pipeline import steps
from skde.pseudobulk import PseudoBulk


def label_reader(estimator: Any) -> Any:
    """Return the first step that reads labels, or None."""
    kinds = PseudoBulk | DifferentialExpression
    return next((step for step in steps(estimator) if isinstance(step, kinds)), None)


def tests_cells(method: Any) -> bool:
    """Tell whether ``method`` takes each cell as a replicate."""
    return method.stages().by_cell
