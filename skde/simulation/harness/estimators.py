"""Name the methods and pipelines that are compared, and fit copies of them to a study."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone

from skde.base import DifferentialExpression
from skde.introspection import label_reader
from skde.pipeline import steps
from skde.simulation.study import Study


def named_methods(methods: Any) -> dict[str, Any]:
    """Take a dict, a list or one method. Those without a name get their class's."""
    if not isinstance(methods, Mapping):
        listed = list(methods) if isinstance(methods, list | tuple) else [methods]
        names = [type(steps(method)[-1]).__name__ for method in listed]
        methods = {
            f"{name}-{names[: i + 1].count(name)}" if names.count(name) > 1 else name: method
            for i, (name, method) in enumerate(zip(names, listed, strict=True))
        }
    if not methods:
        raise ValueError("methods is empty. Pass, say, {'limma': skde.Limma()}.")
    for name, method in methods.items():
        if isinstance(method, type) or not hasattr(method, "get_params"):
            raise ValueError(
                f"The method {name!r} must be an estimator such as skde.Limma(), not {method!r}."
            )
    return dict(methods)


def fit_copy(estimator: Any, study: Study, seed: int) -> Any:
    """Fit a single-threaded copy, with the study's networks and design where it has none."""
    copy = clone(estimator)
    for step in steps(copy):
        own, defaults = step.get_params(deep=False), signature(type(step)).parameters
        offers = {"gene_network": study.gene_network, "cell_network": study.cell_network}
        if isinstance(step, DifferentialExpression):
            reach = step.stages().support
            if reach.covariates and not reach.random_intercept:
                offers["design"] = study.design
        for name, offer in offers.items():
            is_plain = name in own and isinstance(own[name], str | None)
            if offer is not None and is_plain and own[name] == defaults[name].default:
                step.set_params(**{name: offer})
        if "n_jobs" in own:
            step.set_params(n_jobs=1)
        if own.get("random_state", 0) is None:
            step.set_params(random_state=seed)
    adata = study.adata
    if label_reader(copy) in (None, steps(copy)[0]):
        return copy.fit(adata)
    # A stock transformer comes first, and takes no AnnData.
    values = adata.X.toarray() if sp.issparse(adata.X) else adata.X
    return copy.fit(pd.DataFrame(values, adata.obs_names, adata.var_names), adata.obs)
