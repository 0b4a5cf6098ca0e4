"""Welch's t-test."""

from dataclasses import dataclass

import numpy as np

from skde.base import DifferentialExpression
from skde.data.design import Contrast, Design
from skde.data.profiles import Profiles
from skde.data.sides import side_sizes
from skde.data.support import MILD_DEPTH_RATIO, Support
from skde.matrix.moments import Moments
from skde.parallel import thread_map
from skde.results import Statistics
from skde.stats.tails import z_from_t


@dataclass(kw_only=True, repr=False, eq=False)
class TTest(DifferentialExpression):
    """Welch's t-test for unequal variances, on log(1 + normalised values).

    It adds the column ``t``. A gene that varies on neither side has no standard error, and gets a
    ``status`` that says so. For the parameters, see :class:`~skde.DifferentialExpression`.

    Examples
    --------
    >>> import numpy as np
    >>> from skde import TTest
    >>> counts = np.random.default_rng(0).poisson(100, (8, 50))
    >>> counts[4:, 0] *= 4
    >>> TTest().fit(counts, list("aaaabbbb")).results_.nlargest(1, "z")["gene"].tolist()
    ['x0']
    """

    _support = Support(depth_tolerance=MILD_DEPTH_RATIO)

    def _test(self, data: Profiles, design: Design) -> list[Statistics]:
        moments = data.log_moments()

        def test(contrast: Contrast) -> Statistics:
            n_low, n_high = side_sizes(design, contrast)
            low = moments.of(contrast.reference).with_zeros(n_low)
            high = moments.of(contrast.test).with_zeros(n_high)
            flat = low.scatter + high.scatter == 0
            t, error, df = _welch(low, high, flat)
            untested = {"constant": flat & (low.mean == high.mean)}
            return Statistics(
                data.log_fold_change(contrast),
                z_from_t(t, df),
                columns={"t": t},
                untested=untested | {"no variance within groups": flat},
                # On other scales the change is a ratio of means, and t tests the mean of the logs.
                standard_error=error if data.scale == "log" else None,
                df=df,
            )

        return thread_map(test, design.contrasts)


def _welch(low: Moments, high: Moments, flat: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return t, its denominator and the Welch-Satterthwaite degrees of freedom."""
    low_error, high_error = (side.scatter / (side.n * (side.n - 1)) for side in (low, high))
    squared_error = low_error + high_error + flat  # flat genes are set aside by the caller
    share = low_error / squared_error
    df = 1 / (share**2 / (low.n - 1) + (1 - share) ** 2 / (high.n - 1))
    error = np.sqrt(squared_error)
    return (high.mean - low.mean) / error, error, df
