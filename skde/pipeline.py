"""A scikit-learn pipeline whose steps need no names, and the way into any pipeline or search."""

from typing import Any, Self

import pandas as pd
import sklearn
import sklearn.pipeline
from sklearn.utils.validation import has_fit_parameter


class Pipeline(sklearn.pipeline.Pipeline):
    """scikit-learn's ``Pipeline``, with optional step names and ``groups`` for sample ids.

    A step without a name gets its class's, in lower case.

    Examples
    --------
    >>> from skde import Limma, Pipeline, PseudoBulk
    >>> list(Pipeline([PseudoBulk(), Limma()]).named_steps)
    ['pseudobulk', 'limma']
    """

    @property
    def steps(self) -> Any:
        return self.__dict__["steps"]

    @steps.setter
    def steps(self, steps: Any) -> None:
        # A named list is kept as the same object, which clone insists on.
        if isinstance(steps, list | tuple) and not all(map(_is_named, steps)):
            bare = [step for step in steps if not _is_named(step)]
            named = iter(sklearn.pipeline.make_pipeline(*bare).steps)
            steps = [step if _is_named(step) else next(named) for step in steps]
        self.__dict__["steps"] = steps

    @property
    def results_(self) -> pd.DataFrame:
        """The last step's result table."""
        return self[-1].results_

    @property
    def skipped_(self) -> pd.DataFrame:
        """What the last step, and any ``PseudoBulk`` before it, left out."""
        last = self[-1].skipped_
        # It has the earlier rows already, unless a step in between dropped the frame's attrs.
        earlier = [step.skipped_ for _, step in self.steps[:-1] if hasattr(step, "skipped_")]
        return pd.concat([*earlier, last]).drop_duplicates(ignore_index=True)

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit each step in turn; ``groups`` goes to the first that takes it."""
        return super().fit(X, y, **self._route_groups(params))

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit as ``fit`` does, and return the last step's transform."""
        return super().fit_transform(X, y, **self._route_groups(params))

    def _route_groups(self, params: dict[str, Any]) -> dict[str, Any]:
        if "groups" in params and not sklearn.get_config()["enable_metadata_routing"]:
            for name, step in self.steps:
                if has_fit_parameter(step, "groups"):
                    params[f"{name}__groups"] = params.pop("groups")
                    break
        return params


def _is_named(step: Any) -> bool:
    return isinstance(step, tuple | list)


def steps(estimator: Any) -> list[Any]:
    """Return the estimators inside any pipelines and searches, in the order that they run.

    A fitted search stands for its best estimator.
    """
    if isinstance(estimator, sklearn.pipeline.Pipeline):
        return [
            inner for _, step in estimator.steps if hasattr(step, "fit") for inner in steps(step)
        ]
    if hasattr(estimator, "cv") and hasattr(estimator, "estimator"):
        return steps(getattr(estimator, "best_estimator_", estimator.estimator))
    return [estimator]


def final_method(estimator: Any) -> Any:
    """Return the method at the end of any pipelines and searches."""
    return steps(estimator)[-1]
