"""Set up mock experiments on a user's data, as one method would read and test them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.base import clone

from skde.base import DifferentialExpression
from skde.data.aggregate import cell_limit
from skde.data.contrasts import Levels
from skde.data.covariates import read_covariates
from skde.data.design import StudyDesign
from skde.data.formula import Formula, parse_formula
from skde.data.labels import (
    AUTO,
    DEFAULT_KEYS,
    N_CELLS,
    Labels,
    combine_codes,
    keys_of,
    resolve_labels,
)
from skde.data.network import match_network
from skde.data.resemblance import with_hidden_donor
from skde.introspection import label_reader, tests_cells
from skde.matrix.container import read_matrix
from skde.pipeline import steps
from skde.pseudobulk import PseudoBulk
from skde.simulation.generators.effects import Effects
from skde.simulation.spiking.permutation import RestrictedPermutation
from skde.simulation.spiking.removal import without_effect
from skde.simulation.spiking.thinning import Observed
from skde.simulation.study import Study, truth_table


class Plan(NamedTuple):
    """All that a method's mock experiments depend on; methods with one plan share their data."""

    condition_key: str
    sample_key: str | None
    cell_type_key: str | None
    donor_key: str | None
    layer: str | None
    gene_key: str | None
    scale: str
    factor: str
    block_keys: tuple[str, ...]
    raised: tuple[Any, ...]  # the levels that get the effects; none for a slope or a coefficient
    contrast: str
    signed: bool

    def read(self, X: Any, y: Any, summed: bool) -> Observed:
        """Load the rows, or with ``summed`` their pseudobulks."""
        keys: dict[str, Any] = dict(zip(self._fields[:4], self, strict=False))
        labels = resolve_labels(X, y, **keys, need_condition=False)
        return Observed.read(read_matrix(X, self.layer, self.gene_key), labels, self.scale, summed)


class Adapted(NamedTuple):
    """A copy of an estimator that reads mock studies, and what they must be like for it."""

    estimator: Any
    plan: Plan
    min_cells: int | None  # None if it needs the cells themselves


def adapt(estimator: Any, X: Any, y: Any = None) -> Adapted:
    """Work out what an estimator reads from ``X`` and ``y``, and which contrast it tests first."""
    copy = clone(estimator)
    first, method = label_reader(copy), steps(copy)[-1]
    if not isinstance(method, DifferentialExpression):
        raise ValueError(
            f"Expected one of skde's methods, or a pipeline that ends in one: {copy!r}."
        )
    keys = keys_of(first)
    own = resolve_labels(X, y, **keys, need_condition=method.contrast is None)
    # Donors are permuted whole even for a method that ignores them: that is what is being tested.
    keys["sample_key"] = keys["sample_key"] or DEFAULT_KEYS[1]
    named = (key for key in (method.donor_key, first.donor_key) if key not in (AUTO, None))
    keys["donor_key"] = next(named, AUTO)
    labels = resolve_labels(X, y, **keys, need_condition=False)
    labels = with_hidden_donor(read_matrix(X, first.layer), labels)
    if method.unit == "sample":
        own.require_units("if rows are independent")

    pools = isinstance(first, PseudoBulk) and first.n_pools is not None
    by_cell = first is method and tests_cells(method)
    sums = first is steps(copy)[0] and not (pools or by_cell) and own.sample is not None
    sums &= first.library_size_key is None  # the method must add those up itself
    # Mock conditions must not change the answer to who the donor is.
    is_open = method.donor_key == first.donor_key == AUTO and not pools
    if is_open and (own.donor is None or labels.donor != own.donor):
        method.set_params(donor_key=labels.donor)
    text = method.stages().formula(labels)
    formula = None if text is None else parse_formula(text)
    plan = Plan(
        labels.condition,
        labels.sample,
        None if first.cell_type_key is None else labels.cell_type,
        (formula and formula.block) or labels.donor,
        first.layer,
        first.gene_key,
        first.input_scale if first is steps(copy)[0] else "counts",
        *_first_contrast(method, labels, formula),
    )
    # A mock study is an AnnData with its values in X, whatever X and y were.
    first.set_params(layer=None, gene_key=None, condition_key=own.condition)
    method.set_params(gene_key=None)
    if not own.sample_missing:
        first.set_params(sample_key=own.sample)
    if first.cell_type_key is not None:
        first.set_params(cell_type_key=own.cell_type)
    if not sums:
        return Adapted(copy, plan, None)
    codes = combine_codes(own.table[own.keys])[0]
    return Adapted(copy, plan, cell_limit(own, codes, first.min_cells))


def _first_contrast(method: Any, labels: Labels, formula: Formula | None) -> tuple:
    """Return the fields of ``Plan`` that follow from the design and the contrast."""
    if method.contrast is None and labels.conditions.nunique() == 1:
        halves = RestrictedPermutation(labels, labels.condition).draw(np.random.default_rng(0))
        labels = replace(labels, table=labels.table.assign(**{labels.condition: halves}))
    if labels.sample is not None:  # one row of each sample tells as much as all its cells
        labels = labels.take(np.flatnonzero(~labels.table.duplicated(labels.keys)))
    labels = read_covariates(labels, formula, method.contrast, method.missing)
    design = StudyDesign(labels, formula, method.contrast, method.reference)
    spec = design.specs[0]
    factors = design.table.select_dtypes("category")
    if not isinstance(spec, Levels):
        return labels.condition, tuple(factors), (), spec.name, True
    return (
        spec.factor,
        tuple(name for name in factors if name != spec.factor),
        tuple(factors[spec.factor].cat.categories[list(spec.test)]),
        spec.name,
        not spec.joint,
    )


@dataclass(frozen=True)
class MockExperiment:
    """Draws studies from real rows: donors permuted, and known effects thinned in."""

    rows: Observed
    permutation: RestrictedPermutation
    plan: Plan
    effects: Effects | None = None  # None is a null study
    network: Any = None  # an adjacency matrix on which they cluster
    gene_network: Any = None  # what the methods are offered
    min_cells: int = 0

    @classmethod
    def prepare(cls, plan: Plan, X: Any, y: Any, summed: bool) -> "MockExperiment":
        """Read the data, sum its cells if ``summed``, and take out the real effect."""
        if not plan.raised:
            raise ValueError(
                f"Only a comparison of groups can be shuffled, not the contrast {plan.contrast!r}. "
                "Name a categorical column, or (column, test, reference)."
            )
        rows = plan.read(X, y, summed)
        blocks = [key for key in plan.block_keys if key in rows.labels.table]
        permutation = RestrictedPermutation(rows.labels, plan.factor, blocks)
        return cls(without_effect(rows, permutation, np.random.default_rng(0)), permutation, plan)

    def spiked(self, effects: Effects, gene_network: Any = None) -> "MockExperiment":
        """Return the same experiment with effects, which cluster on ``gene_network``."""
        network = match_network(gene_network, self.rows.genes, "gene_network").adjacency
        return replace(self, effects=effects, network=network)

    def __call__(self, random_state: int) -> Study:
        rng = np.random.default_rng(random_state)
        rows, mock = self.rows, self.permutation.draw(rng)
        effects = np.zeros(rows.expressed.shape)
        if self.effects is not None:
            effects = rows.draw_effects(self.effects, self.network, rng)
            rows = rows.with_effects(effects, mock.isin(self.plan.raised), rng)
        adata = with_enough_cells(rows.to_anndata(**{self.plan.factor: mock}), self.min_cells)
        truth = truth_table(effects, rows.cell_types, pd.Index(adata.var_names))
        truth.attrs.clear()  # the effects already have the sign of the method's contrast
        return Study(adata, truth, self.gene_network)


def with_enough_cells(adata: AnnData, min_cells: int) -> AnnData:
    """Apply a method's ``min_cells`` to rows that were summed for it."""
    if not min_cells:
        return adata
    large = adata.obs[N_CELLS].to_numpy() >= min_cells
    if not large.any():
        raise ValueError(f"No sample has min_cells={min_cells} cells of one type.")
    return adata[large].copy()


def by_plan(adapted: dict[str, Adapted]) -> Iterator[tuple[Plan, bool, dict[int, dict[str, Any]]]]:
    """Yield each plan, whether its cells can be summed first, and its methods by ``min_cells``.

    Once cells are summed, a method can no longer apply that limit itself.
    """
    for plan in dict.fromkeys(a.plan for a in adapted.values()):
        members = {name: a for name, a in adapted.items() if a.plan == plan}
        summed = all(a.min_cells is not None for a in members.values())
        groups: dict[int, dict[str, Any]] = {}
        for name, a in members.items():
            groups.setdefault((a.min_cells or 0) * summed, {})[name] = a.estimator
        yield plan, summed, groups
