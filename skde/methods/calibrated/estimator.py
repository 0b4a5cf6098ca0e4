"""The CalibratedTest estimator."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from skde.base import DifferentialExpression
from skde.data.design import Design
from skde.data.profiles import Profiles
from skde.data.support import Support
from skde.methods.calibrated.pooling import MIN_GENES, ContrastFit, fit_contrasts, pool_fits
from skde.methods.calibrated.response import AllGenes
from skde.methods.calibrated.sites import adjust_alone
from skde.methods.limma import Limma
from skde.results import Adjusted, Block, Pooled, Statistics


@dataclass(kw_only=True, repr=False, eq=False)
class CalibratedTest(DifferentialExpression[list[ContrastFit] | list[Statistics]]):
    """A moderated t-test made for real donors. It is the default evidence of the MRF.

    It tests all but the rarest genes, on a scale that is unbiased at any depth, and takes out what
    hidden factors put into an effect by chance. ``padj`` is a q-value. A cell type with fewer than
    20 genes to test gets the statistics of :class:`~skde.Limma`. For the parameters, see
    :class:`~skde.DifferentialExpression`; ``n_factors`` is ``"auto"`` by default.

    Examples
    --------
    >>> import numpy as np
    >>> from skde import CalibratedTest
    >>> counts = np.random.default_rng(0).negative_binomial(50, 0.3, (8, 50))
    >>> counts[4:, 0] *= 4
    >>> de = CalibratedTest().fit(counts, list("aaaabbbb"))
    >>> de.results_.query("significant")["gene"].tolist()
    ['x0']
    """

    n_factors: int | str = "auto"

    _support = Support(covariates=True, joint_tests=False, own_factors=True)
    _samples = AllGenes

    def _test(self, data: Profiles, design: Design) -> list[ContrastFit] | list[Statistics]:
        if len(data.genes) < MIN_GENES:
            return Limma().stages().test(data, design)
        return fit_contrasts(data, design, self.n_factors)

    def _pool(self, fits: dict[Any, Any]) -> Pooled:
        unmoderated = {name: own for name, own in fits.items() if isinstance(own[0], ContrastFit)}
        return Pooled(fits | pool_fits(unmoderated))

    def _combine(self, blocks: list[Block], genes: pd.Index) -> Adjusted:
        return Adjusted(adjust_alone(self._families(blocks)))
