"""Predict, from a pilot, the power of a study with more donors or more cells."""

from dataclasses import replace
from itertools import product
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from skde.data.labels import N_CELLS
from skde.introspection import tests_cells
from skde.matrix.values import COUNTS
from skde.pipeline import steps
from skde.simulation.generators.effects import Effects
from skde.simulation.harness.comparison import summarize
from skde.simulation.harness.estimators import named_methods
from skde.simulation.harness.trials import Trial, run_trials
from skde.simulation.spiking.donors import Population
from skde.simulation.spiking.mock import MockExperiment, adapt
from skde.validation.parameters import check_arguments, whole

_COLUMNS = ["method", "power", "power_se", "fdr", "fdr_se", "true_calls", "failed", "error"]


def plan(
    method: Any,
    pilot: Any,
    y: Any = None,
    *,
    n_donors: Any = (4, 8, 16),
    n_cells: Any = None,
    fraction_changed: float = 0.1,
    effect_size: float | tuple[float, float] = (0.5, 1.5),
    repeats: int = 10,
    cache: str | PathLike[str] | None = None,
    n_jobs: int | None = -1,
    verbose: bool | None = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Predict a method's power and FDR at each number of donors and of cells.

    New donors are drawn with the pilot's genes, depths, design and variation between donors. Then
    effects are spiked in, as by :func:`spike_in`, in genes with 10 counts a sample in the pilot.

    Parameters
    ----------
    method : estimator, or a dict or list of them
        A method that tests samples. Its keys, design and first contrast are used.
    pilot, y
        Counts, as the method's ``fit`` takes them. One condition is enough.
    n_donors : int or list of int
        Donors in each condition; in a paired study, pairs.
    n_cells : int or list of int, optional
        The mean number of cells of one type in a sample; by default the pilot's. The types keep
        their proportions.
    fraction_changed, effect_size, repeats, cache, n_jobs, verbose, random_state
        As in :func:`audit`.

    Returns
    -------
    DataFrame
        A row for each ``n_donors``, ``n_cells`` and ``method``, with ``power`` and ``fdr``, their
        standard errors, ``true_calls``, and how many fits ``failed`` with what ``error``.

    Examples
    --------
    >>> from skde import Limma
    >>> from skde.simulation import make_cohort, plan
    >>> pilot = make_cohort(n_genes=500, n_cell_types=1, n_donors=4).adata
    >>> table = plan(Limma(), pilot, n_donors=[3, 12], repeats=2, n_jobs=1)
    >>> table["power"].is_monotonic_increasing
    True
    """
    donors, cells = (
        _sizes("n_donors", n_donors, whole(2)),
        _sizes("n_cells", n_cells, whole(1, None)),
    )
    effects, trials, sizes = Effects(fraction_changed, effect_size), [], {}
    for name, estimator in named_methods(method).items():
        own = adapt(estimator, pilot, y)
        if tests_cells(estimator) or own.plan.scale not in COUNTS:
            raise ValueError(f"plan draws the counts of samples, which {name} is not set to test.")
        mock = MockExperiment.prepare(own.plan, pilot, y, summed=True)
        mock = mock.spiked(effects, getattr(steps(estimator)[-1], "gene_network", None))
        population = Population.of(replace(mock, min_cells=own.min_cells or 0))
        present = mock.rows.labels.table[N_CELLS].mean()
        if present == 1 and any(cells):
            raise ValueError(
                f"n_cells needs a pilot of cells, or of pseudobulks with a column {N_CELLS!r}."
            )
        for n, m in product(donors, cells):
            source = replace(population, n_donors=n, depth_ratio=m / present if m else 1)
            sizes[f"{n} of {m}"] = n, m or (round(present) if present > 1 else np.nan)
            scoring = own.plan.signed, own.plan.contrast
            trials.append(Trial(f"{n} of {m}", source, {name: own.estimator}, *scoring))

    options = {"cache": cache, "n_jobs": n_jobs, "verbose": verbose, "random_state": random_state}
    rows = run_trials(trials, repeats=repeats, **options)
    table = summarize(rows.rename(columns={"tpr": "power"}))
    if not table["repeats"].any():
        raise ValueError(f"Every fit failed. {table['error'].iloc[0]}")
    labels = pd.DataFrame(table["scenario"].map(sizes).tolist(), columns=["n_donors", "n_cells"])
    return labels.join(table[_COLUMNS])


def _sizes(name: str, given: Any, rule: Any) -> list:
    sizes = list(dict.fromkeys(given)) if pd.api.types.is_list_like(given) else [given]
    for size in sizes or [given]:
        check_arguments({name: size}, **{name: rule})
    return sizes
