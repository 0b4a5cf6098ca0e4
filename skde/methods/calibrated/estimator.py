"""The CalibratedTest estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skde.base import DifferentialExpression
from skde.data.design import Design
from skde.data.profiles import Profiles
from skde.data.support import Support
from skde.methods.calibrated.pooling import (
    UnmoderatedFit,
    log_expression,
    pool_fits,
    replicate_model,
    with_rare_genes,
)
from skde.methods.calibrated.replicates import ReplicateFit
from skde.methods.limma import Limma
from skde.results import Pooled, Statistics
from skde.stats.reference import settle_reference

MIN_GENES = 20  # fewer in a cell type cannot serve as each other's reference


@dataclass(kw_only=True, repr=False, eq=False)
class CalibratedTest(DifferentialExpression[UnmoderatedFit | list[Statistics]]):
    """A moderated t-test made for real donors. It is the default evidence of the MRF.

    Log expression is centred on the genes that do not change, replicates are weighted by their
    depth, and each gene's variance draws on the other cell types. A cell type with fewer than 20
    genes to test gets the result of :class:`~skde.Limma`. For the parameters, see
    :class:`~skde.DifferentialExpression`.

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

    _support = Support(covariates=True, joint_tests=False)

    def _test(self, data: Profiles, design: Design) -> UnmoderatedFit | list[Statistics]:
        if len(data.genes) < MIN_GENES:
            return Limma().stages().test(data, design)
        return fit_replicates(data, design)

    def _pool(self, fits: dict[Any, Any]) -> Pooled:
        unmoderated = {name: fit for name, fit in fits.items() if isinstance(fit, UnmoderatedFit)}
        return Pooled(fits | pool_fits(unmoderated))


def fit_replicates(data: Profiles, design: Design) -> UnmoderatedFit:
    """Fit log expression against the genes that do not change."""
    genes, values = with_rare_genes(data, mean_count=1)  # they still inform their neighbours
    response = log_expression(data, values)
    noise = np.ones(len(response)) if data.scale == "log" else 1 / data.depths
    model = replicate_model(design, response, noise)

    def test(reference: np.ndarray) -> tuple[ReplicateFit, np.ndarray]:
        fit = model.fit(response, reference)
        return fit, fit.screen()

    tol = max(5, len(genes) // 100)
    fit, *_ = settle_reference(test, np.ones(len(genes), bool), alpha=0.05, max_iter=5, tol=tol)
    tested = genes.searchsorted(data.genes)
    return UnmoderatedFit(fit, genes, tested, design.replicates, [0.0] * len(design.contrasts))
