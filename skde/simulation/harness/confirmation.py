"""Call genes in some of a study's donors, and check the calls in the others."""

from dataclasses import dataclass, fields
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.base import clone

from skde.base import DifferentialExpression
from skde.data.design import MIN_REPLICATES
from skde.data.labels import Labels, combine_codes, is_nested
from skde.data.replication import donor_codes
from skde.directions import directions
from skde.introspection import tests_cells
from skde.matrix.values import COUNTS
from skde.methods.deseq2 import DESeq2
from skde.methods.dream import Dream
from skde.methods.limma import Limma
from skde.pipeline import Pipeline, final_method, steps
from skde.results import as_table
from skde.simulation.harness.comparison import summarize
from skde.simulation.harness.estimators import fit_copy, named_methods
from skde.simulation.harness.fingerprint import fingerprint
from skde.simulation.harness.trials import LABELS, Trial, run_trials
from skde.simulation.spiking.mock import Plan, adapt, by_plan, with_enough_cells
from skde.simulation.spiking.thinning import Observed
from skde.simulation.study import Study
from skde.truth import KEYS
from skde.validation.parameters import check_arguments, whole

_COLUMNS = ["alpha", "calls", "agree", "disagree", "net", "agreement", "seconds", "error"]
_READING = {field.name for field in fields(DifferentialExpression)}
_READING -= {"n_factors", "filter_genes", "alpha", "fdr_scope"}


def replicate(
    methods: Any,
    X: Any,
    y: Any = None,
    *,
    n_donors: int | None = None,
    judge: Any = None,
    repeats: int = 10,
    per_repeat: bool = False,
    cache: str | PathLike[str] | None = None,
    n_jobs: int | None = -1,
    verbose: bool | None = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Fit each method on some of your donors, and see how many calls hold in the others.

    A call agrees if the gene moves the same way, in that cell type and contrast, in the donors
    that were left out. A false call does so half the time, so it adds nothing to ``net``.

    Parameters
    ----------
    methods : dict, list or estimator
        Methods or pipelines by name. The keys, design and contrasts are each one's own.
    X, y
        What the methods' ``fit`` takes, such as an AnnData alone.
    n_donors : int, optional
        How many donors of each condition the methods see; by default half.
    judge : method, optional
        What gives the directions in the other donors, with each method's keys, design and
        contrasts. By default :class:`~skde.DESeq2` on samples of counts, :class:`~skde.Dream` for
        a mixed model, and otherwise :class:`~skde.Limma`, each without a gene filter.
    repeats : int
        How often to split the donors.
    per_repeat, cache, n_jobs, verbose, random_state
        As in :func:`compare`.

    Returns
    -------
    DataFrame
        A row for each method, as from :func:`summarize`, with ``calls``, those that ``agree`` and
        ``disagree``, their difference ``net``, and ``agreement``, the share of the two that
        agree. A call that the judge could not test counts in ``calls`` only.

    Examples
    --------
    >>> from skde import Limma, TTest
    >>> from skde.simulation import make_cohort, replicate
    >>> adata = make_cohort(n_genes=300, n_cell_types=2, n_donors=10).adata
    >>> table = replicate([Limma(), TTest(unit="cell")], adata, repeats=2, n_jobs=1)
    >>> table.query("agreement > 0.9")["method"].tolist()
    ['Limma']
    """
    check_arguments(locals(), n_donors=whole(MIN_REPLICATES, None))
    if not isinstance(judge, DifferentialExpression | None):
        raise ValueError(f"judge must be a method such as skde.Limma(), not {judge!r}.")
    adapted = {name: adapt(method, X, y) for name, method in named_methods(methods).items()}
    trials: dict[tuple, Trial] = {}
    for plan, summed, groups in by_plan(adapted):
        rows = plan.read(X, y, summed)
        donors = _Donors(rows.labels, plan, n_donors)
        for floor, group in groups.items():
            for name, method in group.items():
                splits = _Splits(rows, donors, floor, _judge_for(method, judge, rows.labels))
                key = plan, floor, fingerprint(splits.judge)
                trials.setdefault(key, _Replication("real", splits, {})).methods[name] = method

    options = {"n_jobs": n_jobs, "cache": cache, "verbose": verbose, "random_state": random_state}
    table = run_trials(list(trials.values()), repeats=repeats, **options)  # type: ignore[arg-type]
    order = pd.Index(list(adapted)).get_indexer(table["method"]).argsort(kind="stable")
    table = table.iloc[order].reindex(columns=[*LABELS, *_COLUMNS]).reset_index(drop=True)
    return table if per_repeat else summarize(table)


def _judge_for(estimator: Any, judge: Any, labels: Labels) -> Any:
    """Return a judge that reads the data and the design as ``estimator`` does."""
    *before, method = steps(estimator)
    reading = {name: getattr(method, name) for name in _READING}
    if judge is None:
        is_mixed = "|" in (method.stages().formula(labels) or "")
        is_counts = method.input_scale in COUNTS and not tests_cells(method)
        judge = (Dream if is_mixed else DESeq2 if is_counts else Limma)(filter_genes=False)
    judge = clone(judge).set_params(**reading)
    return Pipeline([*before, judge]) if before else judge


class _Donors:
    """The units that a split keeps whole, and the levels of the first contrast that each is in."""

    def __init__(self, labels: Labels, plan: Plan, n_donors: int | None) -> None:
        table = labels.table
        levels, names = pd.factorize(table[plan.factor], use_na_sentinel=False)
        self.units = donor_codes(labels)
        for key in [labels.sample, *plan.block_keys]:
            if key in table:  # a design's matched pairs are lost if they are parted
                blocks = combine_codes(table[[key]])[0]
                first = combine_codes(pd.DataFrame({"unit": self.units, "level": levels}))[1]
                places = pd.MultiIndex.from_arrays([blocks[first], levels[first]])
                if places.is_unique and is_nested(self.units, blocks):
                    self.units = blocks
        self.present = np.zeros((self.units.max() + 1, len(names)), int)
        self.present[self.units, levels] = 1
        sizes = self.present.sum(axis=0)
        self.quota = sizes // 2 if n_donors is None else np.minimum(sizes, n_donors)
        enough = np.minimum(self.quota, sizes - self.quota) >= MIN_REPLICATES
        if enough.sum() < min(len(names), 2):
            found = ", ".join(f"{name} has {n}" for name, n in zip(names, sizes, strict=True))
            raise ValueError(
                f"Too few donors to split: {found}. Each side needs {n_donors or MIN_REPLICATES} "
                f"to call genes in, and {MIN_REPLICATES} more to check them in."
            )

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Mark the rows of donors taken at random, for as long as their levels have room."""
        room, taken = self.quota.copy(), np.zeros(len(self.present), bool)
        for unit in rng.permutation(len(taken)):
            if (room >= self.present[unit]).all():
                room, taken[unit] = room - self.present[unit], True
        return taken[self.units]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Split(Study):
    """The donors that the methods see. The ``others`` stand in for the truth."""

    others: AnnData
    judge: Any

    @cached_property
    def verdicts(self) -> pd.Series:
        try:
            table = as_table(fit_copy(self.judge, Study(self.others, self.truth), 0))
        except ValueError as error:
            raise ValueError(f"In the donors left out: {error}") from error
        return _signs(table)


@dataclass(frozen=True)
class _Splits:
    rows: Observed
    donors: _Donors
    min_cells: int
    judge: Any

    def __call__(self, random_state: int) -> _Split:
        adata, seen = self.rows.to_anndata(), self.donors.draw(np.random.default_rng(random_state))
        own, others = (with_enough_cells(adata[at].copy(), self.min_cells) for at in (seen, ~seen))
        return _Split(own, pd.DataFrame(), others=others, judge=self.judge)


class _Replication(Trial):
    def score(self, fitted: Any, study: Any) -> dict[str, float]:
        table = as_table(fitted)
        calls = _signs(table[table["significant"]])
        products = calls * study.verdicts.reindex(calls.index)
        agree, disagree = float((products > 0).sum()), float((products < 0).sum())
        return {
            "alpha": final_method(fitted).alpha,
            "calls": float(len(calls)),
            "agree": agree,
            "disagree": disagree,
            "net": agree - disagree,
            "agreement": agree / (agree + disagree or np.nan),
        }


def _signs(table: pd.DataFrame) -> pd.Series:
    return pd.Series(directions(table), pd.MultiIndex.from_frame(table[list(KEYS)].astype(str)))
