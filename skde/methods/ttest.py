"""Welch's t-test."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skde.base import DifferentialExpression
from skde.data.design import Contrast, Design
from skde.data.profiles import Profiles
from skde.data.sides import side_sizes
from skde.data.support import MILD_DEPTH_RATIO, Support
from skde.data.zeros import refuse_unequal_zeros
from skde.matrix.moments import Moments
from skde.parallel import thread_map
from skde.results import Statistics
from skde.stats.tails import z_from_t

_FEW_DETECTED = 10


@dataclass(kw_only=True, repr=False, eq=False)
class TTest(DifferentialExpression):
    """Welch's t-test for unequal variances, on log(1 + normalised values).

    It adds the column ``t``. A gene that varies on neither side has no standard error, and gets a
    ``status`` that says so. For the parameters, see :class:`~skde.DifferentialExpression`.

    Parameters
    ----------
    variance : {"auto", "welch"}
        A small side that is constant, or zero in nearly all rows, shows too little of its
        variance. There ``"auto"`` takes Student's pooled variance if it gives the larger error.

    Examples
    --------
    >>> import numpy as np
    >>> from skde import TTest
    >>> counts = np.random.default_rng(0).poisson(100, (8, 50))
    >>> counts[4:, 0] *= 4
    >>> TTest().fit(counts, list("aaaabbbb")).results_.nlargest(1, "z")["gene"].tolist()
    ['x0']
    """

    variance: str = "auto"

    _support = Support(depth_tolerance=MILD_DEPTH_RATIO)
    _rules: ClassVar[dict[str, Any]] = DifferentialExpression._rules | {
        "variance": ("auto", "welch")
    }

    def _test(self, data: Profiles, design: Design) -> list[Statistics]:
        if self.correct_depth:
            refuse_unequal_zeros(data, "TTest")
        moments = data.log_moments()

        def test(contrast: Contrast) -> Statistics:
            n_low, n_high = side_sizes(design, contrast)
            detected = moments.of(contrast.reference), moments.of(contrast.test)
            low, high = detected[0].with_zeros(n_low), detected[1].with_zeros(n_high)
            flat = low.scatter + high.scatter == 0
            error, df = _welch(low, high, flat)
            if self.variance == "auto":
                side, n_detected = (low, detected[0].n) if n_low < n_high else (high, detected[1].n)
                unseen = (n_detected < min(_FEW_DETECTED, side.n / 2)) | (side.scatter == 0)
                pooled_df = n_low + n_high - 2
                variance = (low.scatter + high.scatter) / pooled_df
                pooled = np.sqrt(variance * (1 / n_low + 1 / n_high))
                unseen &= pooled > 1.1 * error  # between sides of like size they hardly differ
                error, df = np.where(unseen, pooled, error), np.where(unseen, pooled_df, df)
            t = (high.mean - low.mean) / error
            untested = {"constant": flat & (low.mean == high.mean)}
            return Statistics(
                data.facing(data.log_fold_change(contrast), high.mean - low.mean),
                z_from_t(t, df),
                columns={"t": t},
                untested=untested | {"no variance within groups": flat},
                # On other scales the change is a ratio of means, and t tests the mean of the logs.
                standard_error=error if data.scale == "log" else None,
                df=df,
            )

        return thread_map(test, design.contrasts)


def _welch(low: Moments, high: Moments, flat: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the standard error and the Welch-Satterthwaite degrees of freedom."""
    low_error, high_error = (side.scatter / (side.n * (side.n - 1)) for side in (low, high))
    squared_error = low_error + high_error + flat  # flat genes are set aside by the caller
    share = low_error / squared_error
    df = 1 / (share**2 / (low.n - 1) + (1 - share) ** 2 / (high.n - 1))
    return np.sqrt(squared_error), df
