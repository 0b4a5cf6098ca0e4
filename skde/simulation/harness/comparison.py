"""Compare methods on simulated studies."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import pandas as pd

from skde.simulation.generators.scenarios import SCENARIOS
from skde.simulation.harness.estimators import named_methods
from skde.simulation.harness.trials import LABELS, Trial, run_trials
from skde.simulation.study import Study
from skde.validation.choices import listing, unknown


def compare(
    methods: Any,
    scenarios: Any = "cohort",
    *,
    repeats: int = 10,
    per_repeat: bool = False,
    direction: bool = True,
    extra_metrics: Callable[[Any, Study], Mapping[str, float]] | None = None,
    cache: str | PathLike[str] | None = None,
    n_jobs: int | None = -1,
    verbose: bool | None = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Fit every method to the same repeated draws of every scenario, and score it.

    A method whose ``gene_network``, ``cell_network`` or ``design`` is at its default gets the
    study's; the design only if it takes covariates. A fit that raises is recorded in ``error``
    and the run goes on.

    Parameters
    ----------
    methods : dict, list or estimator
        Methods or pipelines by name. They are cloned, never fitted themselves.
    scenarios : dict, list or one scenario
        A scenario is a name in ``SCENARIOS``, a function that takes ``random_state`` and returns
        a ``Study``, or a ``Study``, which is run once.
    repeats : int
        Draws of each scenario. More repeats leave the first ones as they were.
    per_repeat : bool
        Return a row for each fit, which :func:`summarize` turns into the usual table.
    direction : bool
        Whether a call in the wrong direction is false; see :func:`skde.metrics.evaluate`.
    extra_metrics : callable, optional
        Given the fitted method and the study, it returns a dict of further numbers.
    cache : path, optional
        A folder in which finished fits are kept, so that an interrupted run resumes. A change to
        a parameter, the data, the seed, skde, or the code of a method of your own is a new fit.
    n_jobs : int
        joblib's workers; -1 is all. Each method runs on one thread. Only the times depend on it.
    verbose : bool, optional
        Whether to show a progress bar; by default, on a terminal.
    random_state : int, Generator, RandomState or None
        The seed.

    Returns
    -------
    DataFrame
        The table of :func:`summarize`, or with ``per_repeat`` the columns ``scenario``,
        ``method``, ``repeat``, ``seed``, ``alpha``, the rates of :func:`skde.metrics.evaluate`,
        ``study_fdr``, ``seconds`` and ``error``. ``fdr`` is taken over the method's own
        ``fdr_scope``, and ``study_fdr`` over all its calls.

    Examples
    --------
    >>> from skde import Limma, TTest
    >>> from skde.simulation import compare
    >>> table = compare([Limma(), TTest(unit="cell")], "null", repeats=2, n_jobs=1)
    >>> table.query("false_calls > 100")["method"].tolist()
    ['TTest']
    """
    methods = named_methods(methods)
    trials = [
        Trial(name, source, methods, direction=direction, extra_metrics=extra_metrics)
        for name, source in _named_scenarios(scenarios).items()
    ]
    rows = run_trials(
        trials,
        repeats=repeats,
        n_jobs=n_jobs,
        cache=cache,
        verbose=verbose,
        random_state=random_state,
    )
    return rows if per_repeat else summarize(rows)


def summarize(rows: pd.DataFrame) -> pd.DataFrame:
    """Average the rows of ``compare``, ``audit`` or ``replicate`` over repeats.

    Parameters
    ----------
    rows : DataFrame
        What they return with ``per_repeat=True``.

    Returns
    -------
    DataFrame
        A row for each ``scenario`` and ``method``. ``repeats`` counts the fits that finished and
        ``failed`` the others, whose first message is ``error``. Each measure has its mean and,
        in a column that ends in ``_se``, the Monte Carlo standard error of that mean.
        ``fdr_exceeded`` says that ``fdr`` is more than two standard errors above ``alpha``.

    Examples
    --------
    >>> from skde import Limma
    >>> from skde.simulation import compare, summarize
    >>> rows = compare(Limma(), repeats=2, per_repeat=True, n_jobs=1)
    >>> summarize(rows)[["scenario", "method", "repeats"]].to_numpy().tolist()
    [['cohort', 'Limma', 2]]
    """
    if missing := [name for name in (*LABELS, "alpha", "error") if name not in rows]:
        raise ValueError(f"The rows lack {listing(missing)}. Pass per_repeat=True to get them.")
    failed = rows["error"].fillna("") != ""  # a round trip through a file turns "" into NaN
    marked = rows.assign(failed=failed, error=rows["error"].astype(object).where(failed))
    groups = marked.groupby(LABELS[:2], sort=False, observed=True, dropna=False)
    table = {
        "repeats": groups.size() - groups["failed"].sum(),
        "failed": groups["failed"].sum(),
        "alpha": groups["alpha"].max(),
    }
    for name in rows.select_dtypes("number").columns.difference([*LABELS, "alpha", "error"], False):
        table |= {name: groups[name].mean(), f"{name}_se": groups[name].sem()}
    if "fdr" in table:
        table["fdr_exceeded"] = table["fdr"] - 2 * table["fdr_se"] > table["alpha"]
    table["error"] = groups["error"].first().astype("string").fillna("").astype(str)
    return pd.DataFrame(table).reset_index()


def _named_scenarios(scenarios: Any) -> dict[str, Any]:
    if not isinstance(scenarios, Mapping):
        listed = list(scenarios) if isinstance(scenarios, list | tuple) else [scenarios]
        names = [
            s if isinstance(s, str) else getattr(s, "__name__", f"scenario {i}")
            for i, s in enumerate(listed, start=1)
        ]
        if len(set(names)) < len(names):
            raise ValueError(f"The scenarios {listing(names)} need names of their own. Use a dict.")
        scenarios = dict(zip(names, listed, strict=True))
    if not scenarios:
        raise ValueError(f"scenarios is empty. The built-in ones are: {listing(SCENARIOS, 99)}.")
    return {name: _source(scenario) for name, scenario in scenarios.items()}


def _source(scenario: Any) -> Any:
    if isinstance(scenario, str):
        if scenario not in SCENARIOS:
            raise unknown("scenario", scenario, SCENARIOS)
        return SCENARIOS[scenario]
    if not (isinstance(scenario, Study) or callable(scenario)):
        raise ValueError(
            "A scenario is a name, a Study or a function of random_state that returns one, not a "
            f"{type(scenario).__name__}. For real data, use audit."
        )
    return scenario
