"""McDavid's likelihood ratio test for bimodal expression."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skde.base import DifferentialExpression
from skde.data.design import Contrast, Design
from skde.data.profiles import Profiles
from skde.data.sides import side_sizes
from skde.data.support import Support
from skde.matrix.moments import Moments
from skde.parallel import thread_map
from skde.results import Statistics
from skde.stats.tails import z_from_chi2

_LEAST_RATE = 1e-5


@dataclass(kw_only=True, repr=False, eq=False)
class Bimod(DifferentialExpression):
    """The likelihood ratio test of McDavid et al. (2013), on single cells, as Seurat's "bimod".

    A gene is detected in a share of the cells, and its log expression there is normal. The test
    asks whether two groups have the same share and mean. It adds the column ``chi2``,
    and takes no covariates. For the parameters, see :class:`~skde.DifferentialExpression`.

    Parameters
    ----------
    variance : {"common", "separate"}
        ``"separate"`` also tests the variance, as Seurat does. That part takes the detected values
        to be normal, which small counts are not, and so it calls genes when nothing differs.

    Examples
    --------
    >>> import numpy as np
    >>> from skde import Bimod
    >>> counts = np.random.default_rng(0).poisson(1, (200, 50))
    >>> counts[100:, 0] *= 3
    >>> de = Bimod().fit(counts, ["a"] * 100 + ["b"] * 100)
    >>> de.results_.nlargest(1, "z")["gene"].tolist()
    ['x0']
    """

    variance: str = "common"

    _support = Support(cells_only=True)
    _rules: ClassVar[dict[str, Any]] = DifferentialExpression._rules | {
        "variance": ("common", "separate")
    }

    def _test(self, data: Profiles, design: Design) -> list[Statistics]:
        moments = data.log_moments()

        def test(contrast: Contrast) -> Statistics:
            low, high = moments.of(contrast.reference), moments.of(contrast.test)
            n_low, n_high = side_sizes(design, contrast)
            both = low.merge(high)
            separate, common = self.variance == "separate", _variance(both)
            apart = sum(
                _log_likelihood(side, n, _variance(side) if separate else common)
                for side, n in ((low, n_low), (high, n_high))
            )
            chi2 = np.maximum(2 * (apart - _log_likelihood(both, n_low + n_high, common)), 0)
            change = data.log_fold_change(contrast)
            constant = both.with_zeros(n_low + n_high).scatter == 0
            return Statistics(
                change,
                z_from_chi2(chi2, 2 + separate, change),
                columns={"chi2": chi2},
                untested={"constant": constant},
            )

        return thread_map(test, design.contrasts)


def _variance(detected: Moments) -> np.ndarray:
    """Return the unbiased variance, or 1 without two different values to estimate it from."""
    return np.where(detected.scatter > 0, detected.scatter / np.maximum(detected.n - 1, 1), 1)


def _log_likelihood(detected: Moments, n_cells: int, variance: np.ndarray) -> np.ndarray:
    """Evaluate the model at the sample's own rate and mean."""
    n, scatter = detected.n, detected.scatter
    rate = np.clip(n / n_cells, _LEAST_RATE, 1 - _LEAST_RATE)
    normal = -(n * np.log(2 * np.pi * variance) + scatter / variance) / 2
    return (n_cells - n) * np.log1p(-rate) + n * np.log(rate) + normal
