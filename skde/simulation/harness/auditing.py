"""Measure how far each method can be trusted on a user's own donors."""

from dataclasses import replace
from os import PathLike
from typing import Any

import pandas as pd

from skde.pipeline import steps
from skde.simulation.generators.effects import Effects
from skde.simulation.harness.comparison import summarize
from skde.simulation.harness.estimators import named_methods
from skde.simulation.harness.trials import LABELS, Trial, run_trials
from skde.simulation.spiking.mock import MockExperiment, adapt, by_plan

MIN_SPLITS = 3
_SCENARIOS = ("null", "shared", "scattered")
_COLUMNS = ["alpha", "false_calls", "true_calls", "fdr", "study_fdr", "power", "seconds", "error"]


def audit(
    methods: Any,
    X: Any,
    y: Any = None,
    *,
    repeats: int = 10,
    fraction_changed: float = 0.1,
    effect_size: float | tuple[float, float] = (0.5, 1.5),
    gene_network: Any = None,
    per_repeat: bool = False,
    cache: str | PathLike[str] | None = None,
    n_jobs: int | None = -1,
    verbose: bool | None = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Measure each method's false calls, FDR and power on your own data.

    The real effect is thinned away, and in each repeat the donors are dealt into mock conditions,
    as by :func:`shuffle_conditions`. Each method then meets three scenarios. In ``"null"`` nothing
    differs. In ``"shared"``, effects are spiked in that most cell types share and that cluster on
    the gene network. In ``"scattered"``, they follow neither.

    The keys, layer, scale, design and contrast are each method's own. Labels are swapped within
    pairs, or within the levels of the design's finest factor. Of several contrasts the first is
    audited.

    Parameters
    ----------
    methods : dict, list or estimator
        Methods or pipelines by name. They are cloned, never fitted themselves.
    X, y
        What the methods' ``fit`` takes, such as an AnnData alone.
    repeats : int
        How often to deal the donors.
    fraction_changed, effect_size
        The share of genes to spike, however rare, and their absolute log2 fold change or its range.
    gene_network : network, optional
        What the shared effects cluster on, and what methods without a network are given. By
        default they cluster on the first network that a method has.
    per_repeat, cache, n_jobs, verbose, random_state
        As in :func:`compare`.

    Returns
    -------
    DataFrame
        A row for each scenario and method, as from :func:`summarize`, with ``false_calls``,
        ``true_calls``, ``fdr``, ``study_fdr``, ``power`` and ``seconds``. ``fdr`` is taken over
        the method's ``fdr_scope``: under the null, it is the chance of any call in a cell type.

    Examples
    --------
    >>> from skde import Limma, Wilcoxon
    >>> from skde.simulation import audit, make_cohort
    >>> adata = make_cohort(n_genes=300, n_cell_types=2).adata
    >>> table = audit([Limma(), Wilcoxon(unit="cell")], adata, repeats=3, n_jobs=1)
    >>> table.query("scenario == 'shared' and fdr > 0.5")["method"].tolist()
    ['Wilcoxon']
    """
    shared = Effects(fraction_changed, effect_size)
    adapted = {name: adapt(method, X, y) for name, method in named_methods(methods).items()}
    own = (getattr(steps(a.estimator)[-1], "gene_network", None) for a in adapted.values())
    clusters = next((network for network in (gene_network, *own) if network is not None), None)

    trials = []
    for plan, summed, groups in by_plan(adapted):
        null = MockExperiment.prepare(plan, X, y, summed)
        every_gene = replace(null.rows, expressed=null.rows.detected)
        null = replace(null, rows=every_gene, gene_network=gene_network)
        if not null.permutation.has_splits(MIN_SPLITS):
            raise null.permutation.too_few(f"{MIN_SPLITS} different splits, so 5 donors or 3 pairs")
        sources = null, null.spiked(shared, clusters), null.spiked(replace(shared, sharing=0))
        for floor, group in groups.items():
            trials += [
                Trial(name, replace(source, min_cells=floor), group, plan.signed, plan.contrast)
                for name, source in zip(_SCENARIOS, sources, strict=True)
            ]

    rows = run_trials(
        trials,
        repeats=repeats,
        n_jobs=n_jobs,
        cache=cache,
        verbose=verbose,
        random_state=random_state,
    )
    order = {"scenario": pd.Index(_SCENARIOS), "method": pd.Index(list(adapted))}
    rows = rows.sort_values(
        list(order), key=lambda column: pd.Index(order[column.name].get_indexer(column))
    )
    rows = rows.rename(columns={"tpr": "power"})[[*LABELS, *_COLUMNS]].reset_index(drop=True)
    return rows if per_repeat else summarize(rows)
