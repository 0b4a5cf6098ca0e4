"""Precision-weighted linear mixed models for repeated measures."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import stdtr, stdtrit

from skde.base import DifferentialExpression
from skde.data.design import Design
from skde.data.formula import quote
from skde.data.labels import Labels
from skde.data.profiles import Profiles
from skde.data.replication import check_samples_as_blocks
from skde.data.support import Support
from skde.methods.dream.mixed_model import MixedModel
from skde.methods.limma import Limma, level_logs
from skde.results import Statistics
from skde.stats.linear import LinearModel
from skde.stats.shrinkage import shrink_variances
from skde.stats.voom import trend_weights, voom, voom_response
from skde.validation.limits import refuse_above

_FEW_SAMPLES = 20
_MOST_ROWS = 1000  # the correction holds a matrix of rows by rows for each gene


@dataclass(kw_only=True, repr=False, eq=False)
class Dream(DifferentialExpression):
    """The mixed model of Hoffman and Roussos (2021), for several samples of one donor.

    The design takes one random intercept. By default it is ``"~ condition + (1|donor)"`` if the
    labels have a donor column, and ``"~ condition + (1|sample)"`` with ``unit="cell"``.
    Without a random term, or where no donor repeats, the result is that of :class:`~skde.Limma`.

    It adds the columns ``t`` (``F`` for a joint test), ``df``, ``donor_variance`` and
    ``residual_variance``. For the parameters that every method takes, see
    :class:`~skde.DifferentialExpression`.

    Parameters
    ----------
    weights : {"voom", "mixed"}
        The fit whose mean-variance trend gives the precision weights: the fixed effects alone, or
        the mixed model. Input that is not counts has no weights, and a trend in the prior.
    moderate : "auto" or bool
        True shrinks variances across genes, as published, and False gives lmerTest's test. Both
        call too much when a few donors are compared with a few others. There ``"auto"`` shrinks
        nothing and allows only the df between donors; elsewhere it is the published test.
    ddf : {"auto", "satterthwaite", "kenward-roger"}
        How a contrast's df are found. Kenward and Roger also widen its standard error. ``"auto"``
        takes their way for under 20 samples, as variancePartition does.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from skde import Dream
    >>> rng = np.random.default_rng(0)
    >>> donor, treated = np.repeat(range(8), 3), np.tile([False, True, True], 8)
    >>> labels = pd.DataFrame({"sample": range(24), "donor": donor, "condition": treated})
    >>> counts = rng.poisson(100 * rng.lognormal(0, 0.2, (8, 50))[donor])
    >>> counts[treated, 0] *= 4
    >>> Dream().fit(counts, labels).results_.query("significant")["gene"].tolist()
    ['x0']
    """

    weights: str = "voom"
    moderate: bool | str = "auto"
    ddf: str = "auto"

    _support = Support(covariates=True, random_intercept=True)
    _rules: ClassVar[dict[str, Any]] = DifferentialExpression._rules | {
        "weights": ("voom", "mixed"),
        "moderate": ("auto", True, False),
        "ddf": ("auto", "satterthwaite", "kenward-roger"),
    }

    def _formula(self, labels: Labels) -> str | None:
        if self.design is not None:
            return self.design
        if self.unit == "cell" and labels.sample is not None:
            check_samples_as_blocks(labels)
            return f"~ {quote(labels.condition)} + (1|{quote(labels.sample)})"
        if labels.donor is not None:
            return f"~ {quote(labels.condition)} + (1|{quote(labels.donor)})"
        return None

    def _test(self, data: Profiles, design: Design) -> list[Statistics]:
        contrasts = [contrast.weights for contrast in design.contrasts]
        limma = Limma(unit=self.unit, correct_depth=self.correct_depth)
        if design.blocks is None:
            return limma.stages().test(data, design)
        model = MixedModel(design.matrix, design.blocks, contrasts)
        if not model.is_identified:
            return limma.stages().test(data, design)

        response, weights = self._response(data, design, model)
        is_few = self.ddf == "auto" and len(response) < _FEW_SAMPLES
        if self.ddf == "kenward-roger":
            refuse_above(_MOST_ROWS, len(response), "rows for Kenward-Roger", "Set ddf='auto'.")
        fit = model.fit(response, weights, kenward_roger=is_few or self.ddf == "kenward-roger")
        residual_df = np.where(fit.converged, fit.df, 0)
        shrunk, prior_df = fit.variance, 0.0
        if self.moderate:
            trend = response.mean(axis=0) if weights is None else None
            shrunk, _, prior_df = shrink_variances(fit.variance, residual_df, trend)
        found = []
        for estimate, own_df, share in zip(
            fit.estimates, fit.contrast_df, fit.block_share, strict=True
        ):
            df = own_df + min(prior_df, residual_df.sum())  # a prior is worth no more than its data
            variance, parts = shrunk, (part[fit.converged] for part in (own_df, df, share))
            if self.moderate == "auto" and _is_liberal(*parts):
                variance, df = fit.variance, np.minimum(own_df, model.between_df)
            columns = estimate.statistic(variance) | {
                "df": df,
                "donor_variance": fit.block_variance,
                "residual_variance": fit.variance,
            }
            untested = {"no variation within donors": ~fit.converged}
            z, error = estimate.z(variance, df), estimate.standard_error(variance)
            found.append(Statistics(estimate.effect, z, None, columns, untested, error, df))
        return found

    def _response(
        self, data: Profiles, design: Design, model: MixedModel
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return log expression, and for counts its precision weights, of mean 1 in each gene."""
        # Most of a cell's counts are zero, and voom's log of a zero is only the cell's depth.
        if data.scale != "counts" or (
            self.weights == "voom" and self._by_cell and self.correct_depth
        ):
            return level_logs(data, self.correct_depth and not self._by_cell), None
        if self.weights == "voom":
            response, weights = voom(data.values, data.depths, LinearModel(design.matrix))
        else:
            response = voom_response(data.values, data.depths)
            fit = model.fit(response, reml=False)
            weights = trend_weights(response, fit.fitted, fit.variance, data.depths)
        return response, weights / weights.mean(axis=0)


def _is_liberal(own_df: np.ndarray, total_df: np.ndarray, donor_share: np.ndarray) -> bool:
    """Tell if the prior's df would add half to the size of a test at 0.001 between donors.

    The prior describes variance within donors, yet the published test adds its df to any contrast.
    """
    if not own_df.size:
        return False
    own, total, share = np.median([own_df, total_df, donor_share], axis=1)
    return bool(share > 0.25 and stdtr(own, stdtrit(total, 0.0005)) > 1.5 * 0.0005)
